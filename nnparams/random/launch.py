"""The two launchers: each writes a law's values over a grid."""

import functools
from collections.abc import Callable

from nnparams import devices, threads
from nnparams.devices import Array
from nnparams.jit import loading, pool
from nnparams.jit.loading import SERIAL
from nnparams.random.grid import Grid
from nnparams.random.laws import Law

Writer = Callable[[Array, bytes], None]
"""Fills an array, of the shape and strides that it was made for, from a key's digest."""

_FEWEST_PER_TASK, _FEWEST_TASKS = 1 << 13, 8  # elements; less takes no longer than sharing it out
_MOST_PER_CALL = 1 << 22  # elements for each thread; Ctrl-C is seen between calls
_STRIP_WIDTH = 64
_FEWEST_FOR_STRIPS = 10_000  # elements; fewer are written before strips are worked out
_TEAM = 256  # GPU threads


def writer(law: Law, grid: Grid, device: str) -> Writer:
    on_device = _on_cpu if device == devices.CPU else _on_cuda
    return on_device(_kernel(law.sampler, law.dtype, device), law.pack(), grid)


@functools.cache
def _kernel(sampler: str, dtype: str, device: str) -> Callable[..., None]:
    from nnparams.random import kernels

    return loading.load(kernels.program(sampler, dtype), device)


def _on_cpu(kernel: Callable[..., None], law: bytes, grid: Grid) -> Writer:
    size = grid.size
    if size < _FEWEST_FOR_STRIPS and len(grid.axes) <= 2:
        return functools.partial(kernel, SERIAL, grid.pack() + law)

    @functools.cache
    def jobs(workers: int) -> list[tuple[int, bytes]]:
        pieces = (
            piece for strip in grid.strips(_STRIP_WIDTH) for piece in strip.pieces(workers * _MOST_PER_CALL)
        )
        return [(piece.size // _FEWEST_PER_TASK, piece.pack() + law) for piece in pieces]

    def write(out: Array, digest: bytes) -> None:
        for tasks, job in jobs(threads.count() if size > _MOST_PER_CALL else 1):
            kernel(pool.schedule(tasks) if tasks >= _FEWEST_TASKS else SERIAL, job, out, digest)

    return write


def _on_cuda(kernel: Callable[..., None], law: bytes, grid: Grid) -> Writer:
    size = grid.size
    jobs = [piece.pack() + law for piece in grid.pieces(size)]
    teams = size // min(grid.axes[0].extent, 4) // _TEAM + 1

    def write(out: Array, digest: bytes) -> None:
        for job in jobs:
            kernel((teams, _TEAM), job, out, digest)

    return write
