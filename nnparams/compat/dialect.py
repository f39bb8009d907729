"""The base of initializers that go by another library's names."""

import functools
from collections.abc import Callable
from typing import Any

from nnparams import arguments, init
from nnparams.init.block import Block
from nnparams.init.fans import DEFAULT_LAYOUT
from nnparams.random.launch import Writer

Kind = Callable[..., init.Initializer]


class Dialect(init.Initializer):
    """Stands for one of `nnparams.init`'s initializers, its native.

    Unlike those it is mutable, since Chainer's links assign to their initializers' attributes.
    """

    def _translate(self) -> init.Initializer:
        """Check the attributes, under their own names, and return the native that they describe."""
        raise NotImplementedError

    @functools.cached_property
    def _native(self) -> init.Initializer:
        return self._translate()

    def _adopt(self, **given: Any) -> None:
        """Store a constructor's arguments, and refuse bad ones now."""
        self._settle(**given)
        self._settle(_native=self._translate())

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        for derived in "_native", "_memo":
            vars(self).pop(derived, None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_native"}

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self._native.random

    @property
    def _starts_from_zeros(self) -> bool:  # type: ignore[override]
        return self._native._starts_from_zeros

    def writer(self, block: Block) -> Writer:
        native = self._native
        try:
            return native._prepared(type(native).writer, block)
        except ValueError as error:  # it speaks of the native's keywords, which the user never typed
            raise ValueError(f"{self!r}: {error}") from None

    def to_config(self) -> dict[str, Any]:
        """The config of the `nnparams.init` initializer that gives the same values."""
        return self._native.to_config()


# Ported code builds a new initializer for every layer. Equal ones share a native, and so its set-up.
@functools.lru_cache(1024)
def shared(kind: Kind, **keywords: Any) -> init.Initializer:
    return kind(**keywords)


def centred_uniform(name: str, bound: Any) -> init.Initializer:
    size = abs(arguments.real(name, bound))
    return shared(init.Uniform, low=-size, high=size) if size else shared(init.Zeros)


def centred_normal(kind: Kind, name: str, std: Any) -> init.Initializer:
    size = arguments.non_negative(name, std)
    return shared(kind, std=size) if size else shared(init.Zeros)


def gained(kind: Kind, name: str, gain: Any, **keywords: Any) -> init.Initializer:
    """A symmetric law that depends on the axes. Chainer and MindSpore always read `(out, in, ...)`."""
    size = abs(arguments.real(name, gain))
    return shared(kind, gain=size, layout=DEFAULT_LAYOUT, **keywords) if size else shared(init.Zeros)


def repeated(value: Any) -> init.Initializer:
    return shared(init.Constant, value=value) if isinstance(value, (int, float)) else init.Constant(value)


def fan_mode(name: str, value: Any) -> str:
    modes = "fan_in", "fan_out"
    return value if isinstance(value, str) and value in modes else arguments.choice(name, value, modes)
