import numpy as np
import pytest

from nnparams import dtypes
from nnparams.jit.fills import filler
from tests.support import DTYPES, assert_same_bits


@pytest.mark.parametrize("dtype", [*map(dtypes.resolve, DTYPES), "complex64", "complex128"], ids=str)
@pytest.mark.parametrize("shape", [(5, 7), (601, 403)])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:, 3:-2], np.s_[::-1, ::2]], ids=str)
def test_a_view_is_filled_and_nothing_else(view, shape, dtype):
    actual, expected = np.zeros(shape, dtype), np.zeros(shape, dtype)
    expected[view] = value = np.array(-0.3, dtype)
    filler(value, actual[view].size, "cpu")(actual[view].T)
    assert_same_bits(actual.view("u2"), expected.view("u2"))


@pytest.mark.parametrize("step", [1, 2])
def test_an_array_larger_than_the_caches_is_filled_to_its_end(step):
    memory = np.zeros(step * (2**22 + 5))
    filler(np.array(2.0), 2**22 + 5, "cpu")(memory[::step])
    assert memory[::step].min() == 2 and np.count_nonzero(memory) == 2**22 + 5
