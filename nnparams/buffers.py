"""Host memory that a training step takes over from the one before.

Freed, a step's temporaries go back to the system, and the next step faults every page in again. So while an
optimizer is in use, large arrays are cut from slabs that are kept. An idle slab is let go whenever a new one
is needed, so together they stay close to the most that was in use at once.
"""

import functools
import math
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from nnparams import devices
from nnparams.arguments import Shape

FEWEST_BYTES = 1 << 17  # the C library keeps smaller blocks by itself
_LINE = 64  # bytes, to which arrays are aligned
_MOST_PINNED = 16  # an array that the user holds on to keeps at most so many times its size alive
_MOST_GAPS = 512  # bounds a search


class _Span(NamedTuple):
    slab: memoryview
    start: int
    size: int


_gaps: list[_Span] = []
_returned: list[_Span] = []  # an array may die at any moment, so its span waits here
_watchers: dict[int, "weakref.ref[np.ndarray]"] = {}
_users: set["weakref.ref[Any]"] = set()
_lock = threading.Lock()


def keep_for(user: object) -> None:
    """Keep memory for as long as `user` lives."""
    if weakref.ref(user) not in _users:
        _users.add(weakref.ref(user, _leave))


def _leave(user: "weakref.ref[Any]") -> None:
    _users.discard(user)
    if not _users:
        release()


def release() -> None:
    """Let go of all that is idle."""
    global _gaps, _returned
    _gaps, _returned = [], []


def aligned(shape: Shape, dtype: np.dtype[Any]) -> np.ndarray:
    """An empty array in fresh memory, which starts on a cache line."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE)


def empty(shape: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """`numpy.empty`."""
    count = math.prod(shape)
    # Never wait: the holder may be the very code that a signal handler or a fork has interrupted.
    if not _users or count * dtype.itemsize < FEWEST_BYTES or not _lock.acquire(blocking=False):
        return np.empty(shape, dtype)
    try:
        span = _take(_gaps, _returned, -(-count * dtype.itemsize // _LINE) * _LINE)
    finally:
        _lock.release()
    # NumPy makes this the base of every view, since its own base is no array. So it dies last.
    flat = np.frombuffer(span.slab, dtype, count, span.start)
    watcher = weakref.ref(flat, functools.partial(_give_back, span))
    _watchers[id(watcher)] = watcher
    return flat.reshape(shape)


def _give_back(span: _Span, watcher: "weakref.ref[np.ndarray]") -> None:
    del _watchers[id(watcher)]
    if _users:
        _returned.append(span)


def _join(gaps: list[_Span], span: _Span) -> None:
    slab, start, size = span
    for place in reversed(range(len(gaps))):
        gap = gaps[place]
        if gap.slab is slab and (gap.start + gap.size == start or start + size == gap.start):
            del gaps[place]
            start, size = min(start, gap.start), size + gap.size
    gaps.append(_Span(slab, start, size))
    del gaps[:-_MOST_GAPS]


def _take(gaps: list[_Span], returned: list[_Span], size: int) -> _Span:
    """The start of the tightest gap, and of equals the newest, which may still be in the cache."""
    while returned:
        _join(gaps, returned.pop(0))
    fits = [
        (gap.size, -place)
        for place, gap in enumerate(gaps)
        if size <= gap.size and len(gap.slab) <= _MOST_PINNED * size
    ]
    if not fits:
        _drop_idle_slabs(gaps, size)
        return _Span(aligned((size,), np.dtype(np.uint8)).data, 0, size)
    gap = gaps.pop(-min(fits)[1])
    if gap.size > size:
        gaps.append(_Span(gap.slab, gap.start + size, gap.size - size))
    return _Span(gap.slab, gap.start, size)


def _drop_idle_slabs(gaps: list[_Span], size: int) -> None:
    for place in reversed(range(len(gaps))):
        if size > 0 and gaps[place].size == len(gaps[place].slab):
            size -= gaps.pop(place).size


def zeros(shape: Shape, dtype: np.dtype[Any]) -> np.ndarray:
    """`numpy.zeros`."""
    if not _users or math.prod(shape) * dtype.itemsize < FEWEST_BYTES:
        return np.zeros(shape, dtype)
    array = empty(shape, dtype)
    array.fill(0)
    return array


def empty_beside(like: devices.Array, shape: Shape, dtype: np.dtype[Any] | None = None) -> devices.Array:
    """An empty array on the device of `like`, and by default of its dtype."""
    make = empty if type(like) is np.ndarray else devices.array_module(like).empty
    return make(shape, dtype or like.dtype)


def empty_like(like: devices.Array, shape: Shape | None = None) -> devices.Array:
    """`empty_beside`, with the axes in the memory order of `like`."""
    order = sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis]))
    stored = empty_beside(like, tuple((shape or like.shape)[axis] for axis in order))
    return stored.transpose([order.index(axis) for axis in range(like.ndim)])
