"""Matrix products, against NumPy's. Small integers add up exactly in any order."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nnparams import threads
from nnparams.autodiff.arrays import on_device_of
from nnparams.jit import loading, products
from nnparams.jit.products import product
from tests.support import assert_same_bits, run_python

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.mT.copy().mT,
    "apart": lambda x: x.repeat(2, -1)[..., ::2],
    "reversed": lambda x: x[..., ::-1, :].copy()[..., ::-1, :],
}
with_kernel = pytest.mark.skipif(not loading.fma_bytes(), reason="needs an x86 CPU that fuses")


def integers(*shape, dtype="f"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.fixture(scope="module", autouse=True)
def at_every_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_FEWEST_MULTIPLICATIONS", 1)
        yield


@pytest.mark.parametrize(
    ("left", "right", "stack", "dtype"),
    [
        ("rows", "rows", (), "f"),
        ("rows", "columns", (), "f"),
        ("columns", "reversed", (2, 3), "f"),
        ("apart", "apart", (), "d"),
        ("reversed", "columns", (2,), "d"),
    ],
)
@given(rows=st.integers(0, 30), depth=st.integers(0, 40) | st.integers(250, 530), columns=st.integers(0, 140))
@example(rows=1031, depth=257, columns=65)
def test_any_size_and_layout(left, right, stack, dtype, rows, depth, columns):
    a, b = integers(*stack, rows, depth, dtype=dtype), integers(*stack, depth, columns, dtype=dtype)
    np.testing.assert_array_equal(product(LAYOUTS[left](a), LAYOUTS[right](b)), a @ b, strict=True)


@pytest.mark.parametrize("rows", [2, 5, 13])
def test_a_bias_or_a_total_is_added_once_and_nothing_else_is_written(put, rows):
    a, b, bias = integers(rows, 600), integers(600, 70), integers(70)
    frame, expected = put(np.ones((rows + 2, 72), "f")), np.ones((rows + 2, 72), "f")
    inside = frame[1:-1, 1:-1]
    with on_device_of(frame):
        assert product(put(a), put(b), put(bias), out=inside) is inside
        assert product(put(a), put(b), inside, out=inside) is inside
    expected[1:-1, 1:-1] = 2 * a @ b + bias
    assert_same_bits(frame, expected)


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_infinities_and_nan_reach_only_their_own_rows_and_columns(layout):
    a, b = abs(integers(9, 21)) + 1, abs(integers(21, 70)) + 1
    a[8, 20], a[0, 0], b[20, 69] = np.inf, np.nan, -np.inf
    np.testing.assert_array_equal(product(a, LAYOUTS[layout](b)), (a[..., None] * b).sum(1))


def test_what_broadcasts_or_misfits_is_left_to_numpy():
    a, b, column = integers(3, 9, 20), integers(20, 16), integers(9, 1)
    np.testing.assert_array_equal(product(a, b[None]), a @ b)
    np.testing.assert_array_equal(product(a[0], b, column), a[0] @ b + column)
    np.testing.assert_array_equal(product(a[0], b.astype("d")), a[0] @ b.astype("d"), strict=True)
    for misfit in (a[0], b[1:]), (a[0], b, integers(15)), (a, np.stack([b, b])):
        with pytest.raises(ValueError, match=r"mismatch|broadcast"):
            product(*misfit)


def test_a_long_sum_stays_accurate():
    a, b = np.random.default_rng(0).random((2, 8, 200_000), "f")
    np.testing.assert_allclose(product(a, b.T), a.astype("d") @ b.T, rtol=3e-6)


@with_kernel
def test_no_bit_depends_on_the_threads():
    a, b = np.random.default_rng(0).standard_normal((2, 700, 700), "f")
    with threads.limit(1):
        expected = product(a, b)
    with threads.limit(5):
        assert_same_bits(product(a, b), expected)


@with_kernel
def test_no_bit_depends_on_the_width_of_a_register():
    code = """
        import hashlib, numpy as np
        from nnparams.jit.products import product
        a, b = np.random.default_rng(0).standard_normal((2, 301, 301), "f")
        print(hashlib.sha256(product(a, b.T, b[0]).tobytes() + product(a.T, b).tobytes()).hexdigest())
    """
    assert run_python(code, NUMBA_CPU_NAME="haswell") == run_python(code)
