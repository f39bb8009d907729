"""However the work is cut up, and wherever it goes in memory, the bits are the same."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnparams import Key, init, normal, threads, truncated_normal, uniform
from nnparams.random.grid import Grid
from tests import reference
from tests.support import DTYPES, assert_same_bits, traced_memory


@pytest.mark.parametrize("count", [2, 3, 7])
def test_any_number_of_threads_gives_the_same_bits(count):
    with threads.limit(1):
        expected = normal(1201, 1103, rng=1).data
    with threads.limit(count):
        assert_same_bits(normal(1201, 1103, rng=1).data, expected)
        assert_same_bits(init.Normal()(np.empty((1103, 1201), "f").T, rng=1), expected)
        window = np.s_[3:, 5:-1]
        assert_same_bits(init.Normal().generate((1201, 1103), rng=1, window=window), expected[window])


@settings(max_examples=300)
@given(
    rows=st.integers(1, 700),
    width=st.sampled_from([1, 2, 3, 4, 8, 63, 64, 65, 512, 1020, 1024, 2045, 2047, 2048, 2049, 4096, 4099]),
    before=st.integers(0, 5),
    after=st.integers(0, 5),
    dtype=st.sampled_from(DTYPES),
)
def test_windows_around_the_batch_size(rows, width, before, after, dtype):
    shape, window = (min(rows, 30_000 // width), before + width + after), np.s_[:, before : before + width]
    expected = init.Normal().generate(shape, dtype=dtype, rng=2)[window]
    assert_same_bits(init.Normal().generate(shape, dtype=dtype, rng=2, window=window), expected)


@settings(max_examples=100)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 3), st.sampled_from(DTYPES))
def test_a_transposed_array_gets_the_same_bits_and_its_margin_none(rows, columns, margin, dtype):
    expected = init.Uniform(low=1, high=2).generate((rows, columns), dtype=dtype, rng=6)
    memory = np.zeros((columns, rows + margin), expected.dtype)
    assert_same_bits(init.Uniform(low=1, high=2)(memory.T[:rows], rng=6), expected)
    assert not memory[:, rows:].any()


def test_a_window_with_more_axes_than_a_kernel_takes():
    shape, window = (3,) * 11, (slice(1, 3),) * 11
    expected = init.Uniform().generate(shape, rng=3)[window]
    assert_same_bits(init.Uniform().generate(shape, rng=3, window=window), expected)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 50))
def test_pieces_cover_a_grid_once(shape, most):
    whole = [size + 1 for size in shape]
    grid = Grid.of(whole, [1] * len(shape), shape, np.empty(whole, "b").strides)
    pieces = list(grid.pieces(most))
    indices = [
        piece.first_index + np.dot(position, [axis.index_step for axis in piece.axes])
        for piece in pieces
        for position in np.ndindex(*(axis.extent for axis in piece.axes))
    ]
    assert max(piece.size for piece in pieces) <= most
    assert (
        sorted(indices)
        == np.arange(math.prod(whole)).reshape(whole)[(slice(1, None),) * len(shape)].ravel().tolist()
    )


@pytest.mark.parametrize("size", [1, 63, 64, 5000])
def test_an_unaligned_array_is_filled_and_its_neighbours_are_not(size):
    memory = np.zeros(4 * size + 200, np.uint8)
    assert_same_bits(init.Normal()(memory[101:-99].view("f"), rng=4), normal(size, rng=4).data)
    assert not memory[:101].any() and not memory[-99:].any()


def test_more_than_two_to_the_31_elements_are_right_to_the_last():
    size = 2**31 + 5
    values, stream = uniform(size, dtype="float16", rng=5).data, reference.Stream(Key(5).digest, "float16")
    indices = [*range(0, size, 2**24 + 1), *range(size - 9, size)]
    assert_same_bits(values[indices], np.array([stream.uniform(index, 0, 1) for index in indices]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("constructor", [uniform, normal, truncated_normal])
def test_memory_is_the_output_and_under_a_megabyte(constructor, dtype):
    constructor(10**6, dtype=dtype)
    with traced_memory() as memory:
        size = constructor(10**7, dtype=dtype).data.nbytes
    assert size <= memory.peak < size + 2**20


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"),
    [("1", "8", 1), ("", "1,4", 1), (" 3", "1", 3), ("", "junk", 8), ("99", "", 8)],
)
def test_the_environment_caps_the_threads(monkeypatch, ours, openmp, expected):
    monkeypatch.setattr(threads, "_cores", lambda: 8)
    monkeypatch.setenv("NNPARAMS_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert threads.count() == expected


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("NNPARAMS_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="NNPARAMS_NUM_THREADS='many'"):
        normal(10**6)
