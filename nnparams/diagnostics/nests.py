"""The tensors inside a model's inputs and outputs, which may be dicts, tuples, lists and dataclasses."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def _items(nest: Any) -> dict[Any, Any]:
    if isinstance(nest, Mapping):
        return dict(nest)
    if isinstance(nest, tuple) or (
        isinstance(nest, list) and nest and not isinstance(nest[0], numbers.Number)
    ):
        return dict(enumerate(nest))
    if dataclasses.is_dataclass(type(nest)):
        return {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return {}


def leaves(nest: Any, key: Any = None) -> Iterator[tuple[Any, Any]]:
    """Each innermost value, with its own key."""
    items = _items(nest)
    if not items:
        yield key, nest
    for inner, item in items.items():
        yield from leaves(item, inner)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with `function` applied to its leaves. Only the containers that change are copied."""
    items = _items(nest)
    if not items:
        return function(nest)
    changes = {key: new for key, item in items.items() if (new := mapped(function, item)) is not item}
    if not changes:
        return nest
    if isinstance(nest, tuple | list):
        return getattr(nest, "_make", type(nest))((items | changes).values())
    twin = copy.copy(nest)
    for key, value in changes.items():
        (type(twin).__setitem__ if isinstance(nest, Mapping) else object.__setattr__)(twin, key, value)
    return twin
