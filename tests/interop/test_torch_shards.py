import itertools
import socket

import pytest
import torch
from torch.distributed.tensor.placement_types import Replicate, Shard, _StridedShard

from nnparams.interop.torch.shards import window_of
from tests.support import start_python


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_ranks_gather_to_the_one_process_result(size, tmp_path):
    ranks = [
        start_python(
            f"from tests.interop import ranks; ranks.main({rank}, {size}, {str(tmp_path / 'store')!r})",
            GLOO_SOCKET_IFNAME=socket.if_indextoname(1),  # loopback
        )
        for rank in range(size)
    ]
    try:
        # One rank's failure brings down the rest, so the cause may be in any of their logs.
        logs = [rank.communicate(timeout=240)[1] for rank in ranks]
        assert [rank.returncode for rank in ranks] == [0] * size, "\n".join(logs)
    finally:
        for rank in ranks:
            rank.kill()


def chunk(rows, count, index):
    return [*torch.chunk(rows, count), *[rows[:0]] * count][index]


@pytest.mark.parametrize("size", [1, 5, 9, 24])
def test_fsdp_cuts_what_tensor_parallelism_has_left(size):
    mesh = 2, 4, 2, 3
    placements = Replicate(), _StridedShard(0, split_factor=6), Shard(0), Shard(-2)
    rows = torch.arange(size)
    for coordinate in itertools.product(*map(range, mesh)):
        _, data, expert, tensor = coordinate
        span, columns = window_of("tensor", (size, 3), placements, mesh, coordinate)
        assert torch.equal(rows[span], chunk(chunk(chunk(rows, 2, expert), 3, tensor), 4, data))
        assert columns == slice(0, 3)


def test_a_shard_of_scattered_rows_is_refused():
    with pytest.raises(ValueError, match="does not hold one block"):
        window_of("tensor", (8,), [_StridedShard(0, split_factor=2)], (2,), (0,))
