"""Scaling, `map`, `Blocks` and `Icnr`."""

import functools
import json
import math
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from nnparams import Key, devices, init, nn
from nnparams.init import pieces
from nnparams.init.fans import Axes
from tests.init.test_objects import Signs, windows
from tests.support import DTYPES, assert_same_bits

POLE = 8624424  # where the uniform draw of the seed 1 is exactly 0
LEAVES = [
    init.Normal(mean=0.5),
    init.Uniform(low=-1),
    init.TruncatedNormal(cutoff=1.5),
    init.HeUniform(mode="fan_out"),
    init.VarianceScaling(distribution="truncated_normal"),
    init.Orthogonal(),
    init.DeltaOrthogonal(),
    init.Dirac(),
    init.Bilinear(),
    init.Zeros(),
    init.Constant(-1.5),
    init.Normal(std=0),
    Signs(),
]


@init.register
def squashed(x):
    return x / (1 + abs(x))


def laplace(u):
    return -np.sign(u - 0.5) * np.log1p(-2 * abs(u - 0.5))


@st.composite
def compositions(draw, shape, depth=3):
    """An initializer that takes `shape`, of rank 3."""
    kind = draw(st.sampled_from(["leaf", "scaled", "mapped", "blocks", "icnr"])) if depth else "leaf"
    if kind == "scaled":
        return draw(st.sampled_from([0.3, -2, 0])) * draw(compositions(shape, depth - 1))
    if kind == "mapped":
        return draw(compositions(shape, depth - 1)).map(draw(st.sampled_from([np.negative, squashed])))
    if kind == "blocks":
        axis = draw(st.integers(-3, 2))
        count = draw(st.sampled_from([n for n in (1, 2, 3) if shape[axis] % n == 0]))
        share = tuple(size // count if at == axis % 3 else size for at, size in enumerate(shape))
        return init.Blocks(*(draw(compositions(share, depth - 1)) for _ in range(count)), axis=axis)
    if kind == "icnr" and shape[0] % 2 == 0:
        return init.Icnr(draw(compositions((shape[0] // 2, *shape[1:]), depth - 1)))
    return draw(st.sampled_from(LEAVES))


def assert_composes(data, device, dtypes):
    shape = data.draw(st.tuples(st.sampled_from([4, 12]), st.sampled_from([1, 6]), st.sampled_from([2, 3])))
    initializer, dtype = data.draw(compositions(shape)), data.draw(st.sampled_from(dtypes))
    whole, window = initializer.generate(shape, dtype=dtype, device=device, rng=1), data.draw(windows(shape))
    assert_same_bits(
        initializer.generate(shape, dtype=dtype, device=device, rng=1, window=window), whole[window]
    )
    memory = devices.to_device(np.full((*shape[::-1], 2), 77, whole.dtype), device)
    assert_same_bits(initializer(memory[::-1, ..., 0].T, rng=1), whole)
    assert (devices.to_device(memory, "cpu")[..., 1] == 77).all()
    return initializer, whole


@settings(max_examples=120)
@given(st.data(), st.sampled_from([64, 1 << 21]))
def test_any_composition_has_windows_fills_in_place_and_a_config(data, piece_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "_BYTES_ON_CPU", piece_bytes)
        initializer, whole = assert_composes(data, "cpu", [*DTYPES, "complex64"])
    loaded = init.get(json.loads(json.dumps(initializer.to_config(), allow_nan=False)))
    for twin in loaded, pickle.loads(pickle.dumps(initializer)):
        assert twin == initializer and repr(twin) == repr(initializer)
        assert_same_bits(twin.generate(whole.shape, dtype=whole.dtype, rng=1), whole)


@pytest.mark.gpu
@given(st.data())
def test_any_composition_works_on_a_gpu(data):
    device = f"cuda:{devices.module_for(devices.resolve('cuda')).cuda.runtime.getDeviceCount() - 1}"
    initializer, whole = assert_composes(data, device, ["float32", "bfloat16"])
    expected = initializer.generate(whole.shape, dtype=whole.dtype, rng=1).astype(float)
    np.testing.assert_allclose(whole.get().astype(float), expected, 1e-2 * (whole.itemsize == 2), 1e-5)


@pytest.mark.parametrize("leaf", LEAVES, ids=repr)
def test_scaling_multiplies_and_rounds_once(leaf):
    shape = 60, 50, 3
    plain = leaf.generate(shape, rng=1)
    np.testing.assert_array_equal((-0.5 * leaf).generate(shape, rng=1), plain / -2)
    for scaled in leaf / 30, leaf * (1 / 30), np.float64(1 / 30) * leaf, -(leaf / -15) / 2:
        np.testing.assert_allclose(scaled.generate(shape, rng=1), plain / 30, rtol=3e-7, atol=1e-8)
    for dtype in "float16", "bfloat16":
        expected = (leaf / 30).generate(shape, rng=1).astype(dtype)
        assert_same_bits((leaf / 30).generate(shape, dtype=dtype, rng=1), expected)
    assert 1 * leaf is leaf and 2 * (leaf / 2) is leaf
    assert_same_bits((0 * leaf).generate(shape), np.zeros(shape, "f"))


def test_a_scaled_standard_normal_is_the_normal_of_that_deviation():
    assert_same_bits((0.02 * init.Normal()).generate(99, rng=1), init.Normal(std=0.02).generate(99, rng=1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_map_applies_the_function_across_pieces(dtype):
    base, shape = init.Uniform(low=-7, high=-2), (3, 300_001)
    wide = base.generate(shape, dtype="float64" if dtype == "float64" else "float32", rng=1)
    assert_same_bits(base.map(np.exp).generate(shape, dtype=dtype, rng=1), np.exp(wide).astype(dtype))


def test_a_law_by_inversion_costs_only_its_own_memory():
    initializer = init.Uniform().map(laplace)
    initializer.generate(1)
    tracemalloc.start()
    initializer.generate((4096, 4096), window=np.s_[:4], rng=1)
    for_rows = tracemalloc.get_traced_memory()[1]
    values = initializer.generate(10**7, rng=1)
    for_all = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert for_rows < 2**20 and for_all < values.nbytes + 16e6
    assert stats.kstest(values[::50], stats.laplace.cdf).pvalue > 1e-3


@pytest.mark.parametrize("function", [laplace, special.ndtri, special.logit, lambda u: np.log(u)])
@pytest.mark.filterwarnings("error")
def test_a_quantile_function_is_never_given_its_pole(function):
    at = {"rng": 1, "window": np.s_[POLE - 1 : POLE + 2]}
    uniform = init.Uniform().generate(2**40, **at)
    values = init.Uniform().map(function).generate(2**40, **at)
    assert uniform[1] == 0 and values[1] == function(np.float32(2**-25))
    assert_same_bits(values[::2], function(uniform[::2]))


def test_blocks_are_weights_of_their_own():
    assert init.Blocks(0, 1, 0, 0).generate(8).tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    assert not init.Blocks(0, "ones").random
    parts = init.HeNormal(), init.Zeros(), init.HeNormal(), init.Orthogonal()
    expected = np.hstack([part.generate((5, 3), rng=Key(1)[n]) for n, part in enumerate(parts)])
    assert_same_bits(init.Blocks(*parts, axis=-1).generate((5, 12), rng=1), expected)


@pytest.mark.parametrize(
    ("axes", "axis", "shape", "fan_out"),
    [
        (Axes("oi", 4), 0, (32, 5), 8),
        (Axes("...io", 4), 1, (5, 32), 8),
        (Axes("oi...", 8), 0, (32, 2, 3), 12),
        (Axes("oi...", 8), 1, (32, 2, 3), 12),
        (Axes("oi", fans=(7, 7)), 0, (32, 5), 7),
    ],
)
def test_a_part_learns_the_layers_axes(axes, axis, shape, fan_out):
    def composed(leaf):
        return (2 * init.Blocks(leaf, leaf.map(np.negative), axis=axis)).for_layer(axes)

    expected = composed(init.Normal(std=math.sqrt(2 / fan_out))).generate(shape, rng=1)
    assert_same_bits(composed(init.HeNormal(mode="fan_out")).generate(shape, rng=1), expected)


def test_a_composite_says_whether_it_needs_the_axes():
    assert init.Blocks(0, 2 * init.Normal()).axes is None
    assert init.Blocks(init.HeNormal(layout="io"), 2 * init.HeNormal()).axes == Axes()
    assert (
        init.Blocks("he_normal", layout="io").axes == init.Icnr(init.HeNormal(layout="io")).axes == Axes("io")
    )


@pytest.mark.parametrize("scale", [2, 3])
def test_icnr_makes_a_pixel_shuffle_upsample_by_nearest_neighbours(scale):
    layer = nn.Conv2d(5, 4 * scale**2, 3, weight_init=init.Icnr("he_normal", scale), rng=1)
    x = torch.randn(1, 5, 6, 6, generator=torch.Generator().manual_seed(0))
    small = torch.from_numpy(init.HeNormal().generate((4, 5, 3, 3), rng=Key(1)["weight"]))
    functional = torch.nn.functional
    shuffled = functional.pixel_shuffle(functional.conv2d(x, torch.from_numpy(layer.weight.data)), scale)
    torch.testing.assert_close(
        shuffled, functional.interpolate(functional.conv2d(x, small), scale_factor=scale)
    )


def test_icnr_repeats_along_the_outputs_of_any_layout():
    small = init.HeNormal(layout="...io").generate((3, 3, 5, 2), rng=1)
    for icnr in init.Icnr(init.HeNormal(layout="...io")), init.Icnr("he_normal").for_layer(Axes("...io")):
        assert_same_bits(icnr.generate((3, 3, 5, 8), rng=1), small.repeat(4, axis=-1))


def test_a_window_of_a_huge_composition_is_cheap():
    initializer = init.Blocks(init.Icnr(init.HeNormal() / 3), init.Uniform().map(np.exp), axis=1)
    assert initializer.generate((10**6, 10**6, 3, 3), window=np.s_[-5:, 499_998:500_002]).all()


def test_compositions_print_as_they_are_written():
    for text in (
        "0.5 * HeNormal(gain=2.0)",
        "(2.0 * Uniform()).map(exp)",
        "Blocks(Zeros(), 3.0 * Normal().map(exp), axis=1)",
        "Icnr(HeNormal(), scale=3)",
    ):
        assert repr(eval(text, vars(init) | {"exp": np.exp})) == text


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: init.Blocks(0, 1, 0, 0), ValueError, "size 6, which 4 blocks do not divide"),
        (lambda: init.Blocks(0, axis=2), ValueError, "axis=2 is not an axis"),
        (lambda: functools.reduce(init.Blocks, range(99)), ValueError, "limit is 64 levels"),
        (lambda: init.Blocks(), ValueError, "no blocks"),
        (lambda: init.Blocks(0, "nromal"), ValueError, "did you mean 'Normal'"),
        (lambda: init.Blocks(0, init.Normal(std=1e5)), ValueError, "float16 ends"),
        (lambda: init.Icnr("normal"), ValueError, "4 pixels for scale=2 do not divide"),
        (lambda: init.Icnr("normal", 0), ValueError, "scale=0"),
        (lambda: init.Normal().map(np.sum), ValueError, "gave a float32 for an array"),
        (lambda: init.Normal().map(lambda x: x[x > 0]), ValueError, "gave shape .* the same shape"),
        (lambda: init.Normal().map(lambda x: None), ValueError, "gave a NoneType"),
        (lambda: init.Normal().map(lambda x: x / x.std()), ValueError, "each element alone"),
        (lambda: init.Normal().map(lambda x: x + np.random.rand(x.size)), ValueError, "each element alone"),
        (lambda: init.Normal().map(lambda x: 1j * x), TypeError, "complex values"),
        (lambda: init.Normal().map("exp"), TypeError, "function='exp'"),
        (lambda: 1e5 * init.Normal(), ValueError, r"100000.0 \* Normal\(\) can reach"),
        (lambda: 1e-30 * init.Normal(), ValueError, "too small"),
        (lambda: init.Normal() / 0, ValueError, "divided by 0"),
        (lambda: init.Normal() * math.nan, ValueError, "factor=nan"),
        (lambda: init.Normal() * init.Normal(), TypeError, r"factor=Normal\(\)"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(make, error, message):
    array = np.ones((6, 6), "float16")
    for attempt in lambda: make()(array), lambda: make().check(array.shape, array.dtype):
        with pytest.raises(error, match=message):
            attempt()
    assert (array == 1).all()


def test_a_config_names_only_registered_functions_and_ufuncs():
    with pytest.raises(ValueError, match="laplace has no config"):
        init.Uniform().map(laplace).to_config()
    config = init.Uniform().map(np.exp).to_config()
    config["arguments"]["function"] = {"ufunc": "load"}
    with pytest.raises(ValueError, match="malformed"):
        init.get(config)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("inner", "shape"),
    [
        (init.Zeros(), (8, 4)),
        (init.Identity(gain=3), (8, 4)),
        (init.Dirac(groups=2), (8, 4, 3)),
        (init.Bilinear(), (4, 4, 4)),
        (init.Blocks("he_normal", 0, "identity", 1), (8, 4)),
        (init.Icnr("he_normal"), (8, 4)),
    ],
    ids=repr,
)
def test_scaling_a_structure_takes_no_second_pass(inner, shape, dtype, monkeypatch):
    expected = (-0.25 * inner.generate(shape, dtype=dtype, rng=0) + 0).astype(dtype)
    monkeypatch.delattr(pieces, "writer")
    assert_same_bits((-0.25 * inner).generate(shape, dtype=dtype, rng=0), expected)
    assert_same_bits((-0.25 * inner)(np.ones(shape, dtype), rng=0), expected)
    assert_same_bits(inner.generate(shape, dtype=dtype, rng=0), (-4 * expected + 0).astype(dtype))


@pytest.mark.parametrize("inner", [init.Dirac(), init.Bilinear(), init.Blocks(1, 0)], ids=repr)
def test_a_scaled_structure_must_fit_the_dtype(inner):
    with pytest.raises(ValueError, match="float16 ends at"):
        (1e6 * inner).check((2, 2, 3), "float16")


def test_blocks_may_come_as_one_list():
    assert init.Blocks([0, 1, "normal"]) == init.Blocks(0, 1, "normal")
