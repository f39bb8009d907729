"""Operations that change an array's shape, order or place, and keep its elements."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnparams import devices
from nnparams.autodiff.arrays import checked_array
from nnparams.autodiff.dispatch import UnsupportedArgument, implements, is_tracked
from nnparams.autodiff.indices import as_python
from nnparams.autodiff.methods import ArrayMethods
from nnparams.autodiff.operands import operands
from nnparams.autodiff.operation import operation
from nnparams.autodiff.variable import Variable


def _inverse(axes: tuple[int, ...]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def _outline(a: Any) -> np.ndarray:
    """An array of the same shape that takes no memory, on which NumPy works out a new shape."""
    return np.empty(a.shape, dtype=[])


_reshape = operation(
    "reshape", lambda x, shape: x.reshape(shape), lambda g, z, x, _: g.reshape(x.shape), reads=""
)
_reverse_axes = operation("transpose", lambda x: x.T, lambda g, z, x: g.T, reads="")
_permute = operation(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, z, x, axes: g.transpose(_inverse(axes)),
    reads="",
)
_broadcast_to = operation("broadcast_to", np.broadcast_to, lambda g, *_: g, reads="")
_copy = operation("copy", lambda x, order: x.copy(order), lambda g, *_: g, reads="")
_same = operation("identity", lambda x: x, lambda g, *_: g, reads="")
_to_device: Callable[..., Any] = operation(
    "to",
    lambda x, source, target: devices.to_device(x, target),
    lambda g, z, x, source, target: _to_device(g, target, source),
    reads="",
)
implements(devices.to_device)(lambda x, device: _to_device(x, x.device, device))


def as_value(x: Any) -> Any:
    """A plain array, or a tracked value with a Variable's methods, from those or a list or a number."""
    if type(x) is Variable or type(x) is np.ndarray or isinstance(x, ArrayMethods):
        return x
    return _same(x) if is_tracked(x) else checked_array(x)


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str | None = "C") -> Any:
    if order in ("C", None):
        return _reshape(a, shape if type(shape) is tuple else as_python(shape))
    if order == "F":
        return _reshape(a.T, tuple(np.atleast_1d(shape)[::-1].tolist())).T
    raise UnsupportedArgument(f"order={order!r}")


@implements(np.ravel)
def ravel(a: Any, order: str | None = "C") -> Any:
    return reshape(a, -1, order)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    return _reverse_axes(a) if axes is None else _permute(a, normalize_axis_tuple(axes, a.ndim, "axes"))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    first, second = normalize_axis_tuple((axis1, axis2), a.ndim, allow_duplicate=True)
    axes = list(range(a.ndim))
    axes[first], axes[second] = second, first
    return _permute(a, tuple(axes))


@implements(np.matrix_transpose)
def matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    # On an empty array whose axis i has length i, the new shape is the permutation.
    return _permute(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    return _reshape(a, np.expand_dims(_outline(a), axis).shape)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    return _reshape(a, _outline(a).squeeze(axis).shape)


def _implement_at_least(function: Any) -> None:
    @implements(function)
    def at_least(*arrays: Any) -> Any:
        results = tuple(_reshape(a, function(_outline(a)).shape) for a in operands(*arrays))
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _implement_at_least(_function)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    return _broadcast_to(array, as_python(shape))


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Any:
    return _copy(a, order)
