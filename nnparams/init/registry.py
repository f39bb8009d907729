"""Turning whatever a user has for an initializer into one, and adding new ones by name."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from nnparams import arguments
from nnparams.devices import Array
from nnparams.init import config, custom, setups
from nnparams.init.base import Initializer
from nnparams.init.constants import Constant
from nnparams.init.laid_out import LaidOut
from nnparams.init.orthogonal import DeltaOrthogonal, Orthogonal
from nnparams.init.plan import Keep
from nnparams.init.recipes import checked, recipe
from nnparams.random import Key


class SupportsShape(Protocol):
    """An array of any library, or a Variable."""

    @property
    def shape(self) -> Any: ...


InitializerLike = (
    Initializer
    | str
    | complex
    | SupportsShape
    | Sequence[Any]
    | dict[str, Any]
    | Callable[..., Any]
    | Keep
    | None
)
"""What `get` takes; or in a rule `KEEP`, and in a layer `None` for its default."""
Registered = TypeVar("Registered", bound=Callable[..., Any])


@recipe
class Function(Initializer):
    """A callable that fills an array. If it has a parameter `rng`, that gets the draw's `Key`."""

    function: Callable[..., Any] = checked(arguments.unchecked, kw_only=False)

    @property
    def widens_halves(self) -> bool:  # type: ignore[override]
        return getattr(self.function, "widens_halves", True)

    def fill(self, array: Array, key: Key) -> None:
        try:
            custom.keyed(self.function)(array, key)
        except Exception as error:
            error.add_note(f"As an initializer, {self!r} is called with an array to fill in place.")
            raise

    def to_config(self) -> dict[str, Any]:
        return config.encode(self.function, {})

    def __repr__(self) -> str:
        return config.name_of(self.function)


def _is_class(maker: object) -> bool:
    return isinstance(maker, type) and issubclass(maker, Initializer)


def _origin(maker: object) -> tuple[str, str]:
    return getattr(maker, "__module__", ""), getattr(maker, "__qualname__", "")


def register(maker: Registered) -> Registered:
    """Make an `Initializer` subclass, a function that fills an array, or one for `map`, known by its name."""
    name = getattr(maker, "__name__", "")
    if not name.isidentifier() or not (
        _is_class(maker) or inspect.isfunction(maker) or isinstance(maker, np.ufunc)
    ):
        raise TypeError(f"{maker!r} cannot be registered; pass a subclass of Initializer or a named function")
    for known_name, known in config.registered.items():
        if arguments.squeezed(known_name) == arguments.squeezed(name) and _origin(known) != _origin(maker):
            raise ValueError(
                f"the name {name!r} is taken by {_origin(known)[0]}.{known_name}; choose another"
            )
    config.registered[name] = maker
    setups.shared.clear()  # the name may have stood for an earlier definition
    return maker


def _build(maker: Callable[..., Any], keywords: dict[str, Any]) -> Initializer:
    signature = inspect.signature(maker) if _is_class(maker) else inspect.Signature()
    named, starred = dict(keywords), ()
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL and isinstance(named.get(name), tuple):
            starred = named.pop(name)
    try:
        signature.bind(*starred, **named)
    except TypeError as error:
        raise ValueError(
            f"{config.name_of(maker)} cannot be built from the arguments {keywords}: {error}; "
            f"it takes {', '.join(signature.parameters) or 'none'}"
        ) from None
    return maker(*starred, **named) if _is_class(maker) else Function(maker)


def _build_stored(maker: Callable[..., Any], keywords: dict[str, Any]) -> Initializer:
    """As `_build`, but a config of 0.1.0 keeps its meaning in a layer. Those always have a layout."""
    built = _build(maker, keywords)
    if isinstance(built, LaidOut) and "layout" in keywords:
        if built.layout is None and built.groups == 1:  # that was the default, and left it to the layer
            return built._with(groups=None)
        if isinstance(built, (Orthogonal, DeltaOrthogonal)) and keywords.keys() & {"gain", "groups"} == {
            "gain"
        }:
            return built._with(groups=1, _unstated=("groups",))
    return built


def _by_name(name: str) -> Initializer:
    return _build(config.lookup(name), {})


def get(spec: InitializerLike) -> Initializer:
    """The initializer that `spec` stands for.

    `spec` is an initializer or its class, a name (any case, with or without underscores), a number,
    an array, a callable that fills an array, or a dict from `to_config()`.
    """
    if isinstance(spec, Initializer):
        spec._check_takes_keys()
        return spec
    if inspect.isfunction(spec) and spec.__module__ == "nnparams.constructors":
        spec = spec.__name__  # it makes Variables, and fills nothing, but can mean only its twin
    if isinstance(spec, str):
        return setups.shared.fetch((_by_name, spec), _by_name, spec)
    if isinstance(spec, dict):
        return config.decode(arguments.nested("config", spec), _build_stored)
    if callable(spec):
        return _build(spec, {})
    if isinstance(spec, (numbers.Complex, list, tuple)) or hasattr(spec, "shape"):
        return Constant(spec)
    raise TypeError(
        f"{spec!r} is not an initializer; pass one, or a name such as 'he_normal', a number, an array, "
        "a callable that fills an array, or a config"
    )
