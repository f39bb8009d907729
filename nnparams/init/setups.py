"""The cache of set-ups: checking arguments and planning a fill cost more than a small fill does."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

SetUp = TypeVar("SetUp")

SCALARS = frozenset({type(None), bool, int, float, str, np.int64, np.float32, np.float64})
_NESTED = SCALARS | {tuple, list}


class SetUps(dict[object, Any]):
    """Results by key. It takes no lock: two threads may both prepare one, and either will do."""

    MOST = 1024

    def fetch(self, key: object, prepare: Callable[..., SetUp], *arguments: Any) -> SetUp:
        """`prepare(*arguments)`, or what that gave for `key` before. The key `None` is not remembered."""
        found = self.get(key)
        if found is None:
            found = prepare(*arguments)
            if key is not None:
                if len(self) >= self.MOST:
                    self.clear()
                self[key] = found
        return found


shared = SetUps()
"""What depends on plain values alone. All else is in an initializer's own `SetUps`, and goes with it."""


def key_of(values: tuple[Any, ...] | list[Any]) -> Hashable:
    """A key in which 3.0 does not pass for 3, or `None` if a value might hold something else next time."""
    kinds = tuple(map(type, values))
    if SCALARS.issuperset(kinds):
        return *values, kinds
    if not _NESTED.issuperset(kinds):
        return None
    keys = tuple(key_of(value if isinstance(value, (tuple, list)) else (value,)) for value in values)
    return None if None in keys else (keys, kinds)


def shared_instance(kind: Callable[..., SetUp], /, **keywords: Hashable) -> SetUp:
    """`kind(**keywords)`, built once. The keywords must be in their standard form already."""
    return shared.fetch((kind, *keywords.items()), lambda: kind(**keywords))
