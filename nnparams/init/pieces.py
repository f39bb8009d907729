"""Array arithmetic on a block's values, a piece at a time, on our threads."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from nnparams import devices, dtypes, threads
from nnparams.arguments import Shape, Window
from nnparams.devices import Array
from nnparams.init.block import Block, write_nothing
from nnparams.random import bounds
from nnparams.random.launch import Writer

Values = Callable[[bytes], Array]
"""Computes a piece's values, as a flat array, from a key's digest."""

_BYTES_ON_CPU, _BYTES_ON_GPU = 1 << 21, 1 << 26
_STRIP_BYTES = 1 << 18
_MOST_THREADS = 4  # more would wait for the GIL, each holding a piece and its temporaries


def drawer(piece: Block, write: Writer) -> Values:
    """What `write` puts in a fresh array."""
    allocate = piece.allocator()

    def draw(digest: bytes) -> Array:
        values = allocate()
        write(values, digest)
        return values.reshape(-1)

    return draw


def strips(values: Array) -> list[slice]:
    """Where to cut a piece's flat values for arithmetic that makes temporaries.

    Those then stay in the cache. And beside the piece they are small, so `malloc` reuses their memory;
    at a piece's own size it would give them back to the system each time, and fault them in again.
    """
    step = len(values) if devices.is_cuda_array(values) else _STRIP_BYTES // values.itemsize
    return [slice(begin, begin + step) for begin in range(0, len(values), step)]


def cuts(shape: Shape, most: int) -> Iterator[Window]:
    """Windows of at most `most` elements that cover an array of more, in row-major order."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    steps = *[1] * axis, most // math.prod(shape[axis + 1 :]), *shape[axis + 1 :]
    spans = (
        [slice(begin, min(begin + step, size)) for begin in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    )
    return itertools.product(*spans)


def writer(owner: object, block: Block, prepare: Callable[[Block], Values], cut: bool = True) -> Writer:
    """A writer of `prepare(piece)`'s values, computed in the working type and rounded once."""
    work, on_cpu = block.fresh(dtypes.working(block.dtype)), block.device == devices.CPU
    most = (_BYTES_ON_CPU if on_cpu else _BYTES_ON_GPU) // work.dtype.itemsize

    def put(out: Array, values: Array) -> None:
        store(owner, out, values.reshape(out.shape))

    if not cut or math.prod(block.shape) <= most:
        compute = prepare(work)
        if 0 in block.shape:
            return write_nothing
        return devices.bind(block.device, lambda out, digest: put(out, compute(digest)))

    prepare(work.inner(next(cuts(block.shape, most))))  # it refuses now what it would refuse later

    def write(out: Array, digest: bytes) -> None:
        def write_piece(window: Window) -> None:
            put(out[window], prepare(work.inner(window))(digest))

        # CuPy's current stream belongs to the calling thread.
        with threads.limit(min(threads.count(), _MOST_THREADS) if on_cpu else 1):
            threads.for_each(write_piece, cuts(block.shape, most))

    return devices.bind(block.device, write)


def store(owner: object, out: Array, values: Array) -> None:
    """Round `values` into `out`. A finite one must stay finite."""
    if values.dtype != out.dtype:
        name = dtypes.name(out.dtype)
        if not max(float(values.max()), -float(values.min())) <= bounds.PRECISIONS[name].largest:
            finite = values[np.isfinite(values)]
            bounds.check_range(repr(owner), name, float(abs(finite).max()) if finite.size else 0)
    out[...] = values
