"""Bringing what users pass to a layer or a loss to the right type, precision and device."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.autodiff import Variable, as_value, is_tracked, raw
from nnparams.autodiff.arrays import cast, on_device_of, widen
from nnparams.devices import Array


class InputError(ValueError):
    """A layer cannot take its input. The modules that it passes through add which layer that is."""

    layer: Any = None
    name = ""

    def __str__(self) -> str:
        if self.layer is None:
            return super().__str__()
        where = f"layer {self.name!r}, " if self.name else ""
        return f"{where}{self.layer.describe()}: {super().__str__()}"


class OutOfRangeError(InputError, IndexError):
    """A label or an index picks nothing."""


def like(x: Any, other: Any) -> Any:
    """`x` in the dtype and on the device of `other`. Its gradient finds the way back."""
    data = x._data if type(x) is Variable else raw(x := as_value(x))
    wanted = other._data if type(other) is Variable else raw(other)
    if type(data) is type(wanted) is np.ndarray:
        return x if data.dtype is wanted.dtype else cast(x, wanted.dtype)
    with on_device_of(wanted):
        return cast(moved(x, devices.device_of(wanted)), wanted.dtype)


def moved(x: Any, device: str) -> Any:
    """`x` on `device`, in its own dtype."""
    x = as_value(x)
    if devices.device_of(raw(x)) == device:
        return x
    return x.to(device) if is_tracked(x) else devices.to_device(x, device)


def in_working_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run `function` on its first argument's device, with half precision widened and rounded once."""

    @functools.wraps(function)
    def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        data = x._data if type(x) is Variable else raw(x := as_value(x))
        if type(data) is np.ndarray and data.dtype in dtypes.WORKING:
            return function(x, *args, **kwargs)
        dtype = data.dtype.newbyteorder("=") if data.dtype.kind == "f" else data.dtype
        dtype = dtype if dtypes.is_float(dtype) else dtypes.FLOAT32
        with on_device_of(data):
            wide = [widen(arg) if is_tracked(arg) else arg for arg in args]
            return cast(function(cast(x, dtypes.working(dtype)), *wide, **kwargs), dtype)

    return call


def checked_indices(name: str, given: Any, count: int, device: str, ignored: int | None = None) -> Array:
    """A private copy of `given` on `device`, in which each is in `range(count)` or is `ignored`."""
    indices = raw(as_value(given))
    if indices.dtype.kind not in "iub" and indices.size:
        raise InputError(f"{name} has dtype {indices.dtype}; pass integers, as with .astype(int)")
    with on_device_of(indices):
        indices = indices.astype(np.intp)
        outside = indices.view(np.uintp) >= count  # unsigned, a negative number is a large one
        if ignored is not None:
            outside &= indices != ignored
        if outside.any():
            raise OutOfRangeError(
                f"{name} holds {int(indices[outside][0])}, which is out of range; use 0 to {count - 1}"
            )
    return devices.to_device(indices, device)
