"""The four floating-point types that a parameter can have."""

import functools
from typing import Any

import numpy as np

DType = np.dtype[Any]
DTypeLike = Any

NAMES = ("float16", "bfloat16", "float32", "float64")
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def resolve(dtype: DTypeLike) -> DType:
    """The NumPy dtype for a name in any case, a scalar type or a dtype. `None` is float32."""
    try:
        return _resolve(dtype)
    except TypeError:
        raise TypeError(
            f"dtype={dtype!r} is not a parameter's type; use one of {', '.join(NAMES)}. "
            "Integers have no gradient: wrap them with input()."
        ) from None


@functools.cache
def _resolve(dtype: DTypeLike) -> DType:
    if dtype is None:
        return FLOAT32
    if isinstance(dtype, str):
        dtype = dtype.strip().lower()
        if dtype == "bfloat16":
            from ml_dtypes import bfloat16 as dtype  # slow to import, so only when asked for
    resolved = np.dtype(dtype)
    if resolved.name not in NAMES or not resolved.isnative:
        raise TypeError
    return resolved


@functools.cache
def name(dtype: DType) -> str:
    """`dtype.name`, which NumPy takes a microsecond to work out on every access."""
    return dtype.name


def is_float(dtype: DType) -> bool:
    return name(dtype) in NAMES


def is_half(dtype: DType) -> bool:
    return name(dtype) in ("float16", "bfloat16")


def working(dtype: DType) -> DType:
    """The type to compute and accumulate in: float32 for the half types, else `dtype` itself."""
    return FLOAT32 if is_half(dtype) else dtype
