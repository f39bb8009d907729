"""Small helpers for arrays of either device."""

import contextlib
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.devices import Array

_ON_HOST = contextlib.nullcontext()


def on_device_of(array: Any) -> contextlib.AbstractContextManager[Any]:
    """A block in which CuPy computes on the GPU that holds `array`, be it the current one or not."""
    return array.device if devices.is_cuda_array(array) else _ON_HOST


def as_array(value: Any) -> Array:
    """NumPy's scalars become 0-d arrays, which unlike them can be viewed and written."""
    return value if devices.is_cuda_array(value) else np.asarray(value)


def zeros(shape: tuple[int, ...], dtype: dtypes.DType, like: Array) -> Array:
    with on_device_of(like):
        return devices.array_module(like).zeros(shape, dtype)


def cast(x: Any, dtype: dtypes.DType) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def widen(x: Any) -> Any:
    """Half precision as float32, to be summed; any other type as it is."""
    return cast(x, dtypes.working(x.dtype)) if x.dtype.itemsize == 2 else x


def unbroadcast(name: str, g: Any, shape: tuple[int, ...]) -> Any:
    """Sum the gradient `g` over the axes along which an argument of this shape was broadcast."""
    extra = g.ndim - len(shape)
    axes = list(range(extra))
    fits = extra >= 0
    for axis, (size, wanted) in enumerate(zip(g.shape[extra:], shape, strict=False), extra):
        if size != wanted:
            axes.append(axis)
            fits = fits and wanted == 1
    if not fits:
        raise ValueError(
            f"the rule of {name} gave a gradient of shape {g.shape} for an argument of shape {shape}"
        )
    total = g.sum(axis=tuple(axes), dtype=dtypes.working(g.dtype) if g.dtype.itemsize == 2 else None)
    return total if total.shape == shape else total.reshape(shape)
