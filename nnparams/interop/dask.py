"""Lazy Dask arrays, whose chunks are windows of one draw."""

import functools
from typing import Any

import numpy as np

from nnparams import arguments, devices, dtypes, init, threads
from nnparams.arguments import Shape, ShapeLike, Window
from nnparams.dtypes import DType, DTypeLike
from nnparams.init.registry import InitializerLike
from nnparams.interop import extras
from nnparams.random import Key, RngLike

with extras.required("dask"):
    import dask.array
    from dask.base import tokenize
    from dask.layers import ArraySliceDep

__all__ = ["array"]


def array(
    initializer: InitializerLike,
    shape: ShapeLike,
    *,
    dtype: DTypeLike = "float32",
    chunks: Any = "auto",
    rng: RngLike = None,
) -> dask.array.Array:
    """A lazy array equal to `initializer.generate(shape, dtype=dtype, rng=rng)`, whatever its `chunks`.

    The draw is taken now, so the array has the same values each time it is computed.
    """
    initializer, shape = init.get(initializer), arguments.shape(shape)
    dtype = dtypes.resolve(dtype, dtypes.INEXACT_NAMES)
    initializer.check(shape, dtype)
    chunks = dask.array.core.normalize_chunks(chunks, shape, dtype=dtype)
    recipe = initializer, shape, dtype, Key(rng if initializer.random else 0)
    axes = tuple(range(len(shape)))
    # Unlike `block_info`, an ArraySliceDep works out a chunk's window only if that chunk is wanted.
    return dask.array.blockwise(
        functools.partial(_chunk, *recipe),
        axes,
        ArraySliceDep(chunks),
        axes,
        new_axes=dict(enumerate(chunks)),
        align_arrays=False,
        name=f"nnparams-{tokenize(recipe, chunks)}",
        meta=np.empty((0,) * len(shape), dtype),
    )


def _chunk(initializer: init.Initializer, shape: Shape, dtype: DType, key: Key, window: Window) -> np.ndarray:
    with threads.limit(1):  # Dask already runs one task on each core
        return initializer.generate(shape, dtype=dtype, device=devices.CPU, rng=key, window=window)
