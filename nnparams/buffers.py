"""Host arrays that a training step takes over from the one before.

Freed, a step's temporaries go back to the system, and the next step faults every page in again. So while an
optimizer is in use, large ones are kept. Together they never exceed the most that were in use at once.
"""

import math
import sys
import weakref
from typing import Any

import numpy as np

from nnparams.scopes import fork_safe_lock

FEWEST_BYTES = 1 << 17  # the C library keeps smaller blocks by itself
_FEWEST_FOR_BLAS_THREADS, _MOST_FOR_ONE_THREAD = 1 << 19, 1 << 22  # multiplications
_MOST_KEPT = 512  # bounds a search, however many results the user holds on to

_kept: list[np.ndarray] = []  # flat, and the most recently lent last
_users: set["weakref.ref[Any]"] = set()
_lock = fork_safe_lock()


def _references(arrays: list[np.ndarray], place: int) -> int:
    return sys.getrefcount(arrays[place])


_UNUSED = _references([np.empty(0)], 0)  # every view adds one


def keep_for(user: object) -> None:
    """Keep arrays for as long as `user` lives."""
    if weakref.ref(user) not in _users:
        _users.add(weakref.ref(user, _leave))


def _leave(user: "weakref.ref[Any]") -> None:
    global _kept
    _users.discard(user)
    if not _users:
        _kept = []  # not cleared, as the collector may call this in the middle of a search


def empty(shape: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """`numpy.empty`."""
    size = math.prod(shape)
    if not _users or size * dtype.itemsize < FEWEST_BYTES:
        return np.empty(shape, dtype)
    with _lock:
        kept = _kept
        kept.append(_take(kept, size, dtype))
        del kept[:-_MOST_KEPT]
        return kept[-1].reshape(shape)


def _take(kept: list[np.ndarray], size: int, dtype: np.dtype[Any]) -> np.ndarray:
    """Remove an unused array that fits, or else make room for a new one."""
    for place in reversed(range(len(kept))):
        if kept[place].size == size and kept[place].dtype == dtype and _references(kept, place) == _UNUSED:
            return kept.pop(place)
    needed = size * dtype.itemsize
    for place in reversed(range(len(kept))):
        if needed > 0 and _references(kept, place) == _UNUSED:
            needed -= kept.pop(place).nbytes
    return np.empty(size, dtype)


def product(a: Any, b: Any) -> Any:
    """`a @ b`, for matrices of any kind, or equal stacks of them."""
    if not (type(a) is type(b) is np.ndarray and a.dtype == b.dtype and a.dtype.char in "fd"):
        return a @ b
    shape = (*a.shape[:-1], b.shape[-1])
    work = a.size * shape[-1]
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
