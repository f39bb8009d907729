"""Indices that mean the same on every device, and that their caller cannot change afterwards."""

import operator
from typing import Any

import numpy as np

from nnparams import devices
from nnparams.autodiff.arrays import as_array, on_device_of
from nnparams.autodiff.dispatch import raw_nested
from nnparams.devices import Array

Index = tuple[Any, ...]

_FIXED = frozenset({int, type(None), type(...)})
BASIC = _FIXED | {slice}


def along(axis: int, part: Any) -> Index:
    """The index that applies `part` to one axis, counted from the front."""
    return (*(slice(None),) * axis, part)


def coordinates(xp: Any, shape: tuple[int, ...], axis: int) -> Array:
    """Each element's index along one axis, counted from the front, in a form that broadcasts to `shape`."""
    return xp.arange(shape[axis]).reshape((shape[axis],) + (1,) * (len(shape) - 1 - axis))


def as_python(counts: Any) -> Any:
    """Sizes, axes or counts as a copy in Python's own types, which alone CuPy takes everywhere."""
    if type(counts) in (list, tuple):
        return tuple(map(as_python, counts))
    return counts.tolist() if hasattr(counts, "tolist") else counts


def own_index(index: Any, array: Array) -> Index:
    """A private copy of an index into `array`, on its device."""
    parts = index if isinstance(index, tuple) else (index,)
    for part in parts:
        if not _is_fixed(part):
            parts = tuple(own_part(part, array) for part in parts)
            break
    if type(array) is not np.ndarray:
        _check_bounds(parts, array)
    return parts


def _is_fixed(part: Any) -> bool:
    if type(part) is slice:
        return type(part.start) in _FIXED and type(part.stop) in _FIXED and type(part.step) in _FIXED
    return type(part) in _FIXED


def own_part(part: Any, like: Array) -> Any:
    if _is_fixed(part):
        return part
    if type(part) is slice:
        bounds = as_python((part.start, part.stop, part.step))
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(part, int | np.integer) and type(part) is not bool:
        return int(part)
    array = as_array(raw_nested(part))
    if array.size == 0 and isinstance(part, list | tuple | range):
        array = array.astype(np.intp)
    if array.dtype.kind not in "iub":
        raise IndexError(f"an index of dtype {array.dtype} picks nothing; use integers or booleans")
    with on_device_of(like):
        return devices.to_device(array, devices.device_of(like)).astype(
            bool if array.dtype == bool else np.intp
        )


def _check_bounds(parts: Index, array: Array) -> None:
    """CuPy wraps an array of indices around, where NumPy refuses it."""
    is_mask = [devices.is_array(part) and part.dtype == bool for part in parts]
    spans = [
        p.ndim if mask else int(p is not None and p is not ...)
        for p, mask in zip(parts, is_mask, strict=True)
    ]
    if sum(spans) > array.ndim:
        raise IndexError(f"{sum(spans)} indices are too many for an array of shape {array.shape}")
    axis = 0
    for part, mask, span in zip(parts, is_mask, spans, strict=True):
        if devices.is_array(part) and not mask and part.size:
            size = array.shape[axis]
            with on_device_of(part):
                outside = (part < -size) | (part >= size)
                if outside.any():
                    raise IndexError(
                        f"index {int(part[outside][0])} is out of bounds for axis {axis} with size {size}"
                    )
        axis += array.ndim - sum(spans) if part is ... else span
