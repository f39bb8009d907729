"""Small helpers for arrays of either device."""

import contextlib
import math
from typing import Any

import numpy as np

from nnparams import buffers, devices, dtypes
from nnparams.devices import Array

_ON_HOST = contextlib.nullcontext()
# Below this many elements, filling an array takes less time than `numpy.broadcast_to` takes to view one.
_SMALL = 4096


def on_device_of(array: Any) -> contextlib.AbstractContextManager[Any]:
    """A block in which CuPy computes on the GPU that holds `array`, be it the current one or not."""
    return array.device if type(array) is not np.ndarray and devices.is_cuda_array(array) else _ON_HOST


def as_array(value: Any) -> Array:
    """NumPy's scalars become 0-d arrays, which unlike them can be viewed and written."""
    return np.asarray(value) if isinstance(value, np.generic) or not devices.is_cuda_array(value) else value


def checked_array(data: Any, name: str = "data") -> Array:
    """`data` as an array of real numbers."""
    if type(data) is not np.ndarray and isinstance(data, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; pass its .filled()")
    array = data if type(data) is np.ndarray else as_array(data)
    if array.dtype.kind not in "fiub" and not dtypes.is_float(array.dtype):
        raise TypeError(
            f"{name}={data!r:.60} has dtype {array.dtype}; pass real numbers, as an array, a list or a scalar"
        )
    return array


def beside(value: Any, like: Array) -> Any:
    """A list or an array as CuPy needs it, to combine it with `like` as NumPy would."""
    if devices.is_cuda_array(like) and (isinstance(value, list | tuple | range) or devices.is_array(value)):
        return devices.to_device(value, devices.device_of(like))
    return value


def snapshot(value: Any) -> Any:
    """A copy of the arrays in `value`, and of the lists, tuples and dicts around them."""
    if type(value) is np.ndarray and 0 not in value.strides:
        return value.copy("K")
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value))
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if not devices.is_array(value):
        return value
    if not devices.is_broadcast(value):
        return devices.copy_of(value, "K")
    return np.broadcast_to(devices.copy_of(devices.unrepeated(value), "K"), value.shape)


def zeros(shape: tuple[int, ...], dtype: dtypes.DType, like: Array) -> Array:
    if type(like) is np.ndarray:
        return buffers.zeros(shape, dtype)
    with on_device_of(like):
        return devices.array_module(like).zeros(shape, dtype)


def cast(x: Any, dtype: dtypes.DType) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def widen(x: Any) -> Any:
    """Half precision as float32, to be summed; any other type as it is."""
    return cast(x, dtypes.working(x.dtype)) if x.dtype.itemsize == 2 else x


def spread(g: Any, shape: tuple[int, ...]) -> Any:
    """`g` broadcast to `shape`."""
    if isinstance(g, (np.ndarray, np.generic)) and math.prod(shape) < _SMALL:
        filled = np.empty(shape, g.dtype)
        filled[...] = g
        return filled
    return np.broadcast_to(g, shape)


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
