"""Configs: an initializer as plain JSON data, and the table of names that they may use.

A config is `{"name": ..., "arguments": {...}}`. Loading one only looks names up, in the table
and among NumPy's ufuncs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import arguments

registered: dict[str, Callable[..., Any]] = {}


def lookup(name: Any) -> Callable[..., Any]:
    return registered[arguments.choice("initializer", name, registered)]


def _ufuncs() -> dict[str, np.ufunc]:
    return {name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)}


def name_of(maker: Callable[..., Any]) -> str:
    return getattr(maker, "__name__", None) or repr(maker)


def _registered_name(maker: Callable[..., Any]) -> str:
    name = name_of(maker)
    if registered.get(name) is not maker:
        raise ValueError(f"{name} has no config, as it is not registered; decorate it with @init.register")
    return name


def encode(maker: Callable[..., Any], keywords: dict[str, Any]) -> dict[str, Any]:
    encoded = {key: _encode(key, value) for key, value in keywords.items()}
    return arguments.nested("config", {"name": _registered_name(maker), "arguments": encoded})


def _encode(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        values = value.astype(complex if value.dtype.kind == "c" else float).ravel().tolist()
        return {"array": _encode(name, values), "shape": list(value.shape)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, (tuple, list)):
        return [_encode(name, item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):  # strict JSON has no such numbers
        return {"float": repr(value)}
    if isinstance(value, complex):
        return {"complex": _encode(name, (value.real, value.imag))}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if hasattr(value, "to_config"):
        return {"initializer": value.to_config()}
    if isinstance(value, np.ufunc) and value in _ufuncs().values():
        return {"ufunc": value.__name__}
    if callable(value):
        return {"function": _registered_name(value)}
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
                numbers = value_of(values)
                return np.array(numbers, complex if np.iscomplexobj(numbers) else float).reshape(shape)
            case {"complex": [real, imaginary]}:
                return complex(value_of(real), value_of(imaginary))
            case {"ufunc": str(name)} if name in _ufuncs():
                return _ufuncs()[name]
            case {"function": str(name)}:
                return lookup(name)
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
