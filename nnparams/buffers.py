"""Host arrays that a training step takes over from the one before.

Freed, a step's temporaries go back to the system, and the next step faults every page in again. So while an
optimizer is in use, large ones are kept. Together they never exceed the most that were in use at once.
"""

import math
import sys
import weakref
from typing import Any

import numpy as np

from nnparams import devices
from nnparams.arguments import Shape
from nnparams.scopes import fork_safe_lock

FEWEST_BYTES = 1 << 17  # the C library keeps smaller blocks by itself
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
    _users.discard(user)
    if not _users:
        _kept.clear()


def empty(shape: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """`numpy.empty`."""
    global _kept
    size = math.prod(shape)
    if not _users or size * dtype.itemsize < FEWEST_BYTES:
        return np.empty(shape, dtype)
    with _lock:
        kept, _kept = _kept, []  # out of reach of a signal handler or the collector, which may run meanwhile
        kept.append(flat := _take(kept, size, dtype))
        del kept[:-_MOST_KEPT]
        if _users:
            _kept = kept
    return flat.reshape(shape)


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


def empty_beside(like: devices.Array, shape: Shape, dtype: np.dtype[Any] | None = None) -> devices.Array:
    """An empty array on the device of `like`, and by default of its dtype."""
    make = empty if type(like) is np.ndarray else devices.array_module(like).empty
    return make(shape, dtype or like.dtype)
