"""Notices when a backward pass is about to read memory that has changed since the forward pass.

Steps and writes take their times from one clock. Writes are filed under the array that owns the
memory, so every view of it, and every Variable on it, is covered.
"""

import functools
import itertools
import weakref
from collections.abc import Iterable
from typing import Any

from nnparams.devices import Array, is_array
from nnparams.scopes import fork_safe_lock

tick = itertools.count(1).__next__
latest = 0
"""The time of the last write. Steps that are newer, as nearly all are, need no check."""

_written_at: dict[int, int] = {}
_watchers: dict[int, Any] = {}
_lock = fork_safe_lock()


def owner_of(array: Array) -> Array:
    """The array whose memory `array` views, or `array` itself."""
    owner, link = array, array.base
    while link is not None:
        if is_array(link):  # `as_strided` puts an object of its own in the chain
            owner = link
        link = getattr(link, "base", None)
    return owner


def _forget(key: int, _: object) -> None:
    del _written_at[key], _watchers[key]


def record(array: Array) -> None:
    global latest
    owner = array if array.base is None else owner_of(array)
    key = id(owner)
    with _lock:
        if key not in _written_at:
            _watchers[key] = weakref.ref(owner, functools.partial(_forget, key))
        _written_at[key] = latest = tick()


def check_unchanged(name: str, time: int, values: Iterable[Any]) -> None:
    for value in values:
        if is_array(value) and _written_at.get(id(owner_of(value)), 0) > time:
            raise RuntimeError(
                f"the gradient of {name} needs an array of shape {value.shape} that has been overwritten "
                "since the forward pass; call backward() before the update, or run the forward pass again"
            )
