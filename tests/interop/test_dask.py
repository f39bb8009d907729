import numpy as np
import pytest
from distributed import Client, LocalCluster

import nnparams
from nnparams import init, threads
from nnparams.interop.dask import array
from tests.support import DTYPES, assert_same_bits, traced_memory


@pytest.mark.parametrize("dtype", [*DTYPES, "complex64", "complex128"])
@pytest.mark.parametrize("chunks", ["auto", 7, (5, -1), [[1, 19], [13, 0, 17]], {1: 4}, "1 KiB"])
def test_chunks_do_not_change_the_values(chunks, dtype):
    lazy = array("he_normal", [20, np.int64(30)], dtype=dtype, chunks=chunks, rng=3)
    expected = init.HeNormal().generate((20, 30), dtype=dtype, rng=3)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_same_bits(lazy.compute(), expected)
    assert_same_bits(lazy[3:17:2, ::-1].compute(), expected[3:17:2, ::-1])


@pytest.mark.parametrize("shape", [(), (0, 3), 5, (3, 4, 5)])
def test_any_rank(shape):
    computed = np.asarray(array(init.Uniform(), shape, chunks=2, rng=1).compute())
    assert_same_bits(computed, init.Uniform().generate(shape, rng=1))


def test_the_draw_is_taken_once_when_the_array_is_made():
    first, second = (array("normal", (4, 4), chunks=2) for _ in range(2))
    assert_same_bits(first.compute(), first.compute())
    assert (first != second).all().compute()


def test_a_constant_or_an_error_takes_no_draw():
    rng = nnparams.Generator(0)
    assert array(2, (3, 3), chunks=2, rng=rng).sum().compute() == 18
    with pytest.raises(ValueError, match="no fans"):
        array("he_normal", 5, rng=rng)
    assert rng.state == nnparams.Generator(0).state


def test_only_equal_arrays_share_a_name():
    same = {"initializer": "normal", "shape": (4, 4), "chunks": 2, "rng": 0}
    changes = [{"rng": 1}, {"chunks": 4}, {"dtype": "float16"}, {"initializer": init.Normal(std=2)}]
    assert len({array(**same | change).name for change in [{}, {}, *changes]}) == 5


def test_a_block_of_a_huge_array_takes_only_its_own_memory():
    shape, window = (10**6, 10**6), np.s_[999_000:, 5000:6000]
    expected = init.Normal().generate(shape, rng=5, window=window)
    with traced_memory() as memory:
        block = array("normal", shape, chunks=1000, rng=5)[window].compute()
    assert_same_bits(block, expected)
    assert memory.peak < 3 * block.nbytes


def test_each_task_uses_one_thread():
    with threads.limit(4):
        counts = array(lambda out: out.fill(threads.count()), 4, chunks=2).compute(scheduler="sync")
    assert counts.tolist() == [1] * 4


def test_a_local_cluster_gives_the_plain_result():
    lazy = array(init.TruncatedNormal(), (50, 40), dtype="bfloat16", chunks=(16, 15), rng=9)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster, Client(cluster) as client:
        computed = client.compute(lazy).result(timeout=120)
    assert_same_bits(computed, init.TruncatedNormal().generate((50, 40), dtype="bfloat16", rng=9))
