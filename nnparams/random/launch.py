"""The two launchers: each writes a law's values over a grid."""

import functools
import math
from collections.abc import Callable

import numpy as np

from nnparams import devices, threads
from nnparams.devices import Array
from nnparams.random import loading
from nnparams.random.grid import Grid
from nnparams.random.keys import DIGEST_SIZE
from nnparams.random.laws import Law

Writer = Callable[[Array, bytes], None]
"""Fills an array, of the shape and strides that it was made for, from a key's digest."""

_FEWEST_PER_THREAD = 300_000  # elements; fewer take less time than waking a thread
_MOST_PER_CALL = 1 << 21  # elements; Ctrl-C is seen between calls
_STRIP_WIDTH = 64

_TEAM = 256  # GPU threads per block
_MOST_TEAMS = 1 << 14  # enough for any GPU; beyond, each thread loops, and shares its set-up


def writer(law: Law, grid: Grid, device: str) -> Writer:
    kernel = loading.kernel(law.sampler, law.dtype, device)
    return (
        _on_cpu(kernel, law.pack(), grid)
        if device == devices.CPU
        else _on_cuda(kernel, law.pack(), grid, device)
    )


def _on_cpu(kernel: loading.Kernel, law: bytes, grid: Grid) -> Writer:
    size = grid.size

    @functools.cache
    def jobs(workers: int) -> list[bytes]:
        calls = workers * math.ceil(size / (workers * _MOST_PER_CALL))  # as many for each thread
        share = max(math.ceil(size / calls), _FEWEST_PER_THREAD)
        return [piece.pack() + law for strip in grid.strips(_STRIP_WIDTH) for piece in strip.pieces(share)]

    def write(out: Array, digest: bytes) -> None:
        threads.for_each(lambda job: kernel(job, out, digest), jobs(threads.count()))

    if size < 2 * _FEWEST_PER_THREAD and len(grid.axes) <= 2:
        return functools.partial(kernel, grid.pack() + law)
    return write


def _on_cuda(kernel: loading.Kernel, law: bytes, grid: Grid, device: str) -> Writer:
    size = grid.size
    jobs = [piece.pack() + law for piece in grid.pieces(size)]
    blocks = size // min(grid.axes[0].extent, 4)
    teams = min(blocks // _TEAM + 1, _MOST_TEAMS)
    record = np.dtype([("bytes", np.uint8, DIGEST_SIZE + len(jobs[0]))])

    def write(out: Array, digest: bytes) -> None:
        for job in jobs:  # CuPy passes a NumPy array of size one by value
            kernel((teams,), (_TEAM,), (out, np.frombuffer(digest + job, record)))

    return devices.bind(device, write)
