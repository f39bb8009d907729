"""Configs: an initializer as plain JSON data, and the table of names that they may use.

A config is `{"name": ..., "arguments": {...}}`. Loading one only looks its name up in the table.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import arguments

registered: dict[str, Callable[..., Any]] = {}


def lookup(name: Any) -> Callable[..., Any]:
    return registered[arguments.choice("initializer", name, registered)]


def encode(maker: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    name = getattr(maker, "__name__", repr(maker))
    if registered.get(name) is not maker:
        raise ValueError(f"{name} has no config, as it is not registered; decorate it with @init.register")
    return {"name": name, "arguments": {key: _encode(key, value) for key, value in keywords.items()}}


def _encode(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": _encode(name, value.astype(float).ravel().tolist()), "shape": list(value.shape)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, (tuple, list)):
        return [_encode(name, item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):  # strict JSON has no such numbers
        return {"float": repr(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if hasattr(value, "to_config"):
        return {"initializer": value.to_config()}
    raise TypeError(f"{name}={value!r} cannot go in a config; use numbers, strings, tuples or arrays")


def decode(config: Any, build: Callable[..., Any]) -> Any:
    """`build(maker, keywords)`, for what a config names."""

    def value_of(item: Any) -> Any:
        match item:
            case list():
                return tuple(map(value_of, item))
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"array": list(values), "shape": list(shape)} if len(values) == math.prod(
                arguments.shape(shape)
            ):
                return np.array(value_of(values), float).reshape(shape)
            case {"initializer": inner}:
                return decode(inner, build)
            case dict():
                raise ValueError(
                    f"the config has the malformed value {item!r}; take configs from to_config()"
                )
        return item

    match config:
        case {"name": str(name), **rest} if rest.keys() <= {"arguments"}:
            keywords = rest.get("arguments", {})
            if isinstance(keywords, dict):
                return build(lookup(name), {key: value_of(item) for key, item in keywords.items()})
    raise ValueError(
        f"config={config!r} is malformed; write it as to_config() does, "
        "like {'name': 'Normal', 'arguments': {'std': 0.02}}"
    )
