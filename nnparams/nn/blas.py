"""The layers' matrix products, written to the step's buffers."""

import math
from typing import Any

import numpy as np

from nnparams.buffers import FEWEST_BYTES, empty

_TINY, _FEWEST_FOR_BLAS_THREADS, _MOST_FOR_ONE_THREAD = FEWEST_BYTES // 8, 1 << 19, 1 << 22  # multiplications


def product(a: Any, b: Any) -> Any:
    """`a @ b`, for matrices of any kind, or equal stacks of them."""
    work = a.size * b.shape[-1]
    if work < _TINY or not (type(a) is type(b) is np.ndarray and a.dtype == b.dtype and a.dtype.char in "fd"):
        return a @ b
    shape = (*a.shape[:-1], b.shape[-1])
    if a.ndim == 2 and _FEWEST_FOR_BLAS_THREADS <= work <= _MOST_FOR_ONE_THREAD:
        return _in_quiet_pieces(a, b, empty(shape, a.dtype), work)
    if math.prod(shape) * a.itemsize < FEWEST_BYTES:
        return a @ b
    return np.matmul(a, b, out=empty(shape, a.dtype))


def _in_quiet_pieces(a: np.ndarray, b: np.ndarray, out: np.ndarray, work: int) -> np.ndarray:
    """Once woken, OpenBLAS's threads spin for a long while, on the cores that our kernels want next.

    A small product, such as a classifier's last, gains less from them than that costs.
    """
    by_rows = len(a) >= b.shape[1]
    length = max(out.shape)
    step = max((_FEWEST_FOR_BLAS_THREADS - 1) * length // work, 1)
    for start in range(0, length, step):
        part = slice(start, start + step)
        np.matmul(*((a[part], b, out[part]) if by_rows else (a, b[:, part], out[:, part])))
    return out
