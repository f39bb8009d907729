"""The four floating-point types that a parameter can have, and the others that a plain array can."""

import functools
from typing import Any

import numpy as np

DType = np.dtype[Any]
DTypeLike = str | type | DType | None

NAMES = ("float16", "bfloat16", "float32", "float64")
COMPLEX_NAMES = ("complex64", "complex128")
INEXACT_NAMES = NAMES + COMPLEX_NAMES
INTEGER_NAMES = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
WORKING = FLOAT32, FLOAT64


def resolve(dtype: DTypeLike, names: tuple[str, ...] = NAMES) -> DType:
    """The dtype, one of `names`, for a name in any case, a scalar type or a dtype. `None` is float32."""
    try:
        resolved, found = _resolve(dtype)
    except TypeError:
        found = ""
    if found in names:
        return resolved
    hint = ""
    if found in INTEGER_NAMES:
        hint = " Integers have no gradient: wrap them with input()."
    elif found in COMPLEX_NAMES:
        hint = " Variables are real; an initializer's generate() makes complex arrays."
    raise TypeError(
        f"dtype={dtype!r} is not a parameter's type; use one of {', '.join(map(repr, names))}.{hint}"
    )


@functools.cache
def _resolve(dtype: Any) -> tuple[DType, str]:
    if dtype is None:
        dtype = FLOAT32
    if isinstance(dtype, str):
        dtype = dtype.strip().lower()
        if dtype == "bfloat16":
            from ml_dtypes import bfloat16 as dtype  # slow to import, so only when asked for
    resolved = np.dtype(dtype)
    return resolved, resolved.name if resolved.isnative else ""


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


def component(dtype: DType) -> DType:
    """The type of a complex number's two parts, or a real `dtype` itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
