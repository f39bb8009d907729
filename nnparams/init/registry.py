"""Turning whatever a user has for an initializer into one, and adding new ones by name."""

import functools
import inspect
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from nnparams import arguments
from nnparams.devices import Array
from nnparams.init import config
from nnparams.init.base import Initializer
from nnparams.init.constants import Constant
from nnparams.random import Key

InitializerLike = Any
Registered = TypeVar("Registered", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False, repr=False)
class Function(Initializer):
    """A callable that fills an array. If it has a parameter `rng`, that gets the draw's `Key`."""

    function: Callable[..., Any]

    def fill(self, array: Array, key: Key) -> None:
        keywords = {"rng": key} if "rng" in inspect.signature(self.function).parameters else {}
        try:
            self.function(array, **keywords)
        except Exception as error:
            error.add_note(f"As an initializer, {self!r} is called with an array to fill in place.")
            raise

    def to_config(self) -> dict[str, Any]:
        return config.encode(self.function, {})

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


def _is_class(maker: object) -> bool:
    return isinstance(maker, type) and issubclass(maker, Initializer)


def register(maker: Registered) -> Registered:
    """Make an `Initializer` subclass, or a function that fills an array, known by its name."""
    name = getattr(maker, "__name__", "")
    if not name.isidentifier() or not (_is_class(maker) or inspect.isfunction(maker)):
        raise TypeError(f"{maker!r} cannot be registered; pass a subclass of Initializer or a named function")
    for known_name, known in config.registered.items():
        redefined = (known.__module__, known.__qualname__) == (maker.__module__, maker.__qualname__)
        if arguments.squeezed(known_name) == arguments.squeezed(name) and not redefined:
            raise ValueError(f"the name {name!r} is taken by {known.__module__}.{known_name}; choose another")
    config.registered[name] = maker
    _by_name.cache_clear()
    return maker


def _build(maker: Callable[..., Any], keywords: dict[str, Any]) -> Initializer:
    signature = inspect.signature(maker) if _is_class(maker) else inspect.Signature()
    try:
        signature.bind(**keywords)
    except TypeError as error:
        raise ValueError(
            f"{maker.__name__} cannot be built from the arguments {keywords}: {error}; "
            f"it takes {', '.join(signature.parameters) or 'none'}"
        ) from None
    return maker(**keywords) if _is_class(maker) else Function(maker)


@functools.lru_cache(256)  # a name then keeps one initializer, and its set-up
def _by_name(name: str) -> Initializer:
    return _build(config.lookup(name), {})


def get(spec: InitializerLike) -> Initializer:
    """The initializer that `spec` stands for.

    `spec` is an initializer or its class, a name (any case, with or without underscores), a number,
    an array, a callable that fills an array, or a dict from `to_config()`.
    """
    if isinstance(spec, Initializer):
        return spec
    if inspect.isfunction(spec) and spec.__module__ == "nnparams.constructors":
        spec = spec.__name__  # it makes Variables, and fills nothing, but can mean only its twin
    if isinstance(spec, str):
        return _by_name(spec)
    if isinstance(spec, dict):
        return config.decode(arguments.nested("config", spec), _build)
    if callable(spec):
        return _build(spec, {})
    if isinstance(spec, (numbers.Real, list, tuple)) or hasattr(spec, "shape"):
        return Constant(spec)
    raise TypeError(
        f"{spec!r} is not an initializer; pass one, or a name such as 'he_normal', a number, an array, "
        "a callable that fills an array, or a config"
    )
