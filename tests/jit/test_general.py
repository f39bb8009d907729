"""Kernels that write their own loops."""

import numpy as np
import pytest

from nnparams import jit
from tests.jit import formulas
from tests.support import assert_same_bits


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (1, 2), (3, 1)])
def test_windows_are_gathered_and_added_back(put, stride, padding, order):
    x = np.array(np.arange(1, 301, dtype="f").reshape(3, 100), order=order)
    padded = np.pad(x, ((0, 0), (padding, padding)))
    expected = np.lib.stride_tricks.sliding_window_view(padded, 4, 1)[:, ::stride].transpose(0, 2, 1)
    patches, folded = put(np.full(expected.shape, np.nan, "f")), put(np.zeros_like(x))
    formulas.unfold(put(x), out=patches, stride=stride, padding=padding)
    assert_same_bits(patches, expected)
    formulas.fold(patches, out=folded, stride=stride, padding=padding)
    assert_same_bits(
        folded, x * np.bincount(expected.astype(int).flat, minlength=301)[1:].reshape(3, 100).astype("f")
    )


def test_a_store_outside_the_lanes_happens_once(put):
    x, sums = np.arange(600.0).reshape(4, 150), put(np.ones(4))
    formulas.add_row_sums(put(x), out=sums)
    assert_same_bits(sums, x.sum(1) + 1)


def test_lanes_may_not_all_write_one_element():
    @jit.kernel
    def clash(x):
        for _ in jit.parallel(1):
            for i in jit.lanes(x.shape[0]):
                x[0] = x[i]

    with pytest.raises(TypeError, match="same element"):
        clash(out=np.ones(3))
