"""Bringing lists, scalars and host arrays to the type and device of the arrays that they meet."""

from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.autodiff.arrays import as_array, checked_array
from nnparams.autodiff.dispatch import is_tracked, leaves, raw

WEAK = frozenset({float, int, bool, type(None)})
"""The types that NumPy lets promote nothing."""


def operands(*values: Any, keep_scalars: bool = False) -> list[Any]:
    """Make arrays of the lists and scalars among `values`, of the others' dtype and on their device.

    With `keep_scalars`, scalars become Python numbers instead.
    """
    like = next((raw(value) for value in values if is_tracked(value)), None)
    return [_operand(value, like, keep_scalars) for value in values]


def _operand(value: Any, like: Any, keep_scalars: bool) -> Any:
    if is_tracked(value) or devices.is_cuda_array(value) or (keep_scalars and type(value) in WEAK):
        return value
    if isinstance(value, list | tuple) and any(map(is_tracked, leaves(value))):
        return np.stack(operands(*value))
    array = np.asarray(value) if isinstance(value, complex) else checked_array(raw(value))
    if like is None:
        return array
    if array.dtype.kind != "c" and not isinstance(value, np.ndarray):
        if keep_scalars and array.ndim == 0:
            return float(array) if dtypes.is_float(array.dtype) else array.item()
        if dtypes.is_float(as_array(like).dtype):
            array = array.astype(as_array(like).dtype)
    return devices.to_device(array, devices.device_of(like))
