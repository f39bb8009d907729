"""The two launchers: each writes a law's values over a grid."""

import functools
import math
from collections.abc import Callable

from nnparams import devices, threads
from nnparams.devices import Array
from nnparams.jit import loading
from nnparams.jit.loading import SERIAL
from nnparams.random.grid import Grid
from nnparams.random.laws import Law

Writer = Callable[[Array, bytes], None]
"""Fills an array, of the shape and strides that it was made for, from a key's digest."""

_FEWEST_PER_THREAD = 300_000  # elements; fewer take less time than waking a thread
_MOST_PER_CALL = 1 << 21  # elements; Ctrl-C is seen between calls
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

    @functools.cache
    def jobs(workers: int) -> list[bytes]:
        calls = workers * math.ceil(size / (workers * _MOST_PER_CALL))  # as many for each thread
        share = max(math.ceil(size / calls), _FEWEST_PER_THREAD)
        return [piece.pack() + law for strip in grid.strips(_STRIP_WIDTH) for piece in strip.pieces(share)]

    def write(out: Array, digest: bytes) -> None:
        threads.for_each(lambda job: kernel(SERIAL, job, out, digest), jobs(threads.count()))

    def write_alone(out: Array, digest: bytes) -> None:
        for job in strips:
            kernel(SERIAL, job, out, digest)

    if size >= 2 * _FEWEST_PER_THREAD or len(grid.axes) > 2:
        return write
    if size < _FEWEST_FOR_STRIPS:
        return functools.partial(kernel, SERIAL, grid.pack() + law)
    strips = [strip.pack() + law for strip in grid.strips(_STRIP_WIDTH)]
    return write_alone


def _on_cuda(kernel: Callable[..., None], law: bytes, grid: Grid) -> Writer:
    size = grid.size
    jobs = [piece.pack() + law for piece in grid.pieces(size)]
    teams = size // min(grid.axes[0].extent, 4) // _TEAM + 1

    def write(out: Array, digest: bytes) -> None:
        for job in jobs:
            kernel((teams, _TEAM), job, out, digest)

    return write
