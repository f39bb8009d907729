"""A scalar formula over arrays of any layout."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from nnparams import Key, devices, dtypes, init, jit
from tests.jit import formulas
from tests.support import DTYPES, assert_same_bits

VIEWS = {
    "dense": lambda x: x,
    "permuted": lambda x: x.transpose(2, 0, 1),
    "stepped": lambda x: x[:, 1::2, ::3],
    "reversed": lambda x: x[::-1, :, ::-1],
    "empty": lambda x: x[:, :0],
    "no axes": lambda x: x[1, 2, 3, ...],
}


def normal(*shape, dtype="float32", rng=0):
    return init.Normal().generate(shape, dtype=dtype, rng=rng)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_layout_is_computed_in_the_working_type_and_rounded_once(put, view, dtype):
    x, y = normal(3, 5, 37, dtype=dtype), normal(3, 5, 37, dtype=dtype, rng=1)
    wide = dtypes.working(x.dtype)
    expected = np.asarray(0.3 * view(x).astype(wide) + view(y).astype(wide)).astype(x.dtype)
    assert_same_bits(formulas.axpy(0.3, view(put(x)), view(put(y))), expected)


@given(arrays.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=19, max_dims=3), st.booleans())
def test_arrays_broadcast(shapes, transposed):
    a, x, y = (normal(*shape, rng=number) for number, shape in enumerate(shapes.input_shapes))
    x = np.array(x, order="F" if transposed else "C")
    assert_same_bits(formulas.axpy(a, x, y), np.asarray(a * x + y))


def test_a_result_lies_in_memory_as_its_inputs_do():
    x = normal(4, 5, 6, 7).transpose(3, 0, 1, 2)
    assert formulas.axpy(2.0, normal(4, 1, 1), x).strides == x.strides


@pytest.mark.parametrize("size", [1, 15, 16, 17, 4095, 4096, 9000])
@pytest.mark.parametrize("start", [0, 1, 16, 61])
def test_only_the_output_is_written(size, start):
    memory, x = np.zeros(4 * size + 200, np.uint8), normal(size)
    out = memory[start : start + 4 * size].view("f")
    assert formulas.copy(x, out=out) is out
    assert_same_bits(out, x)
    assert not memory[:start].any() and not memory[start + 4 * size :].any()


def test_a_mixed_precision_step_works_in_place(put):
    master, g, m, v = normal(70), normal(70, dtype="bfloat16", rng=1), normal(70, rng=2), normal(70) ** 2
    m[0], v[0], g[0] = 1e-39, 1e-39, 0
    state = tuple(put(x.copy()) for x in (g, master, m, v))
    formulas.adam(state[1], put(g), *state[2:], 0.01, 0.9, 0.999, 1e-8, out=state)
    wide = g.astype("f")
    m, v = 0.9 * m + (1 - 0.9) * wide, 0.999 * v + (1 - 0.999) * wide * wide
    m[0] = v[0] = 0
    master = master - 0.01 * m / (np.sqrt(v) + 1e-8)
    for actual, expected in zip(state, (master.astype(g.dtype), master, m, v), strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("view", [*VIEWS.values(), lambda x: x[..., 1:]], ids=[*VIEWS, "odd rows"])
def test_fused_dropout_keeps_the_streams_mask(put, view):
    x = normal(3, 5, 1030)
    expected = np.where(init.Uniform().generate(view(x).shape, rng=Key(3)) >= 0.3, view(x) * (1 / 0.7), 0)
    assert_same_bits(formulas.dropout(view(put(x)), formulas.POSITION, Key(3).digest, 0.3), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_load_exactly_and_round_to_even(put, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtypes.resolve(dtype))
    with np.errstate(all="ignore"):
        wide = every.astype("f")
        ties = wide[:-1] + np.diff(wide) / 2
        edges = np.array([0x7FFFFFFF, 0x7F7FFFFF, 0x477FF000, 0x477FEFFF], np.uint32).view("f")
        values = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), edges])
        pairs = [(every, wide), (values, values.astype(every.dtype))]
        for source, expected in pairs:
            actual = devices.to_device(formulas.copy(put(source), dtype=expected.dtype), "cpu")
            numbers = expected == expected
            assert_same_bits(actual[numbers], expected[numbers])
            assert np.isnan(actual[~numbers]).all()


def test_integers_and_truth_values_follow_numpy(put):
    @jit.elementwise
    def several(a, b, flag, shift):
        return a // b, a % b, (a < b) & ~flag, abs(a) + shift

    a, b, flag = np.arange(-20, 20), np.tile(np.int8([3, -3, 7, 1]), 10), np.arange(40) % 3 == 0
    results = several(put(a), put(b), put(flag), -(2**40))
    for actual, expected in zip(results, (a // b, a % b, (a < b) & ~flag, abs(a) - 2**40), strict=True):
        assert_same_bits(actual, expected)


def test_a_plan_serves_only_arguments_like_its_own():
    x = normal(6, 6)
    for a in 2, 2.5, np.float32(3), np.float64(0.1), True, x, x.T, x[0], x.astype("d"), x.view(np.matrix):
        for _ in range(2):
            assert_same_bits(formulas.axpy(a, x, x), np.asarray(np.multiply(a, x) + x))


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((np.ones(3, complex),), {}, TypeError, "complex128"),
        ((np.ones(3, ">f4"),), {}, TypeError, ">f4"),
        (([1.0],), {}, TypeError, r"\[1.0\]"),
        ((np.ones(3),), {"out": np.ones(4)}, ValueError, "broadcast"),
        ((np.ones((2, 3)),), {"out": np.ones(3)}, ValueError, "out has shapes"),
        ((np.ones(3),), {"out": np.broadcast_to(np.ones(3), 3)}, ValueError, "read-only"),
        ((np.ones(3),), {"out": 1.0}, TypeError, "out"),
        ((np.ones(3),), {"dtype": complex}, TypeError, "complex128"),
    ],
)
def test_bad_arguments_are_named(arguments, options, error, message):
    formulas.copy(np.ones(3), out=np.ones(3))
    with pytest.raises(error, match=message):
        formulas.copy(*arguments, **options)


def test_a_python_branch_on_a_value_is_refused():
    with pytest.raises(TypeError, match="where"):
        jit.elementwise(lambda x: x if x > 0 else 0)(np.ones(3))


def test_arrays_must_share_a_device(cuda):
    x = np.ones(3)
    on_gpu = devices.to_device(x, cuda)
    assert_same_bits(formulas.axpy(np.float64(2), on_gpu, on_gpu), 3 * x)
    for arguments, out in ((2.0, x, on_gpu), ()), ((2.0, on_gpu[0], on_gpu[0]), np.ones(())):
        with pytest.raises(ValueError, match=f"cpu and {cuda}"):
            formulas.axpy(*arguments, out=out)
