"""The base of initializers that go by another library's names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from nnparams import arguments, dtypes, init
from nnparams.init import constants
from nnparams.init.block import Block
from nnparams.init.fans import DEFAULT_LAYOUT, Axes
from nnparams.init.setups import shared_instance as shared
from nnparams.random.launch import Writer

Kind = Callable[..., init.Initializer]
Class = TypeVar("Class", bound=type)

ANY_DTYPE = dtypes.INEXACT_NAMES + dtypes.INTEGER_NAMES


@dataclass_transform(field_specifiers=(field,))
def spelling(kind: Class) -> Class:
    """Give a dialect's class an `__init__` of its own, which takes its annotated attributes."""
    dataclass(eq=False, repr=False)(kind)
    return kind


class Dialect(init.Initializer):
    """Stands for one of `nnparams.init`'s initializers, its native.

    Unlike those it is mutable, since Chainer's links assign to their initializers' attributes.
    """

    _translation: init.Initializer | None = None

    def _translate(self) -> init.Initializer:
        """Check the attributes, under their own names, and return the native that they describe."""
        raise NotImplementedError

    def _whole_numbers(self) -> Any:
        """What it would put in an array of integers, if it is a constant."""
        return None

    def __post_init__(self) -> None:
        self._settle(_translation=self._translate())  # bad arguments are refused at once

    @property
    def _native(self) -> init.Initializer:
        if (native := self._translation) is None:
            self._settle(_translation=(native := self._translate()))
        return native

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if self._translation or self._set_ups:
            self._settle(_translation=None, _set_ups=None)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_translation": None}

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self._native.random

    @property
    def _starts_from_zeros(self) -> bool:  # type: ignore[override]
        return self._native._starts_from_zeros

    @property
    def _computes_whole(self) -> bool:  # type: ignore[override]
        return not self._native.is_local

    @property
    def _dtypes(self) -> tuple[str, ...]:  # type: ignore[override]
        return dtypes.INEXACT_NAMES if self._overrides or self._whole_numbers() is None else ANY_DTYPE

    def for_layer(self, axes: Axes) -> init.Initializer:
        """Chainer and MindSpore read every weight as `(out, in, ...)`."""
        return self

    def writer(self, block: Block) -> Writer:
        native = self._native
        try:
            if block.dtype.kind in "biu":
                return _integer_writer(block, constants.on_host(self._whole_numbers()))
            return native._set_up(type(native)._writer if native._overrides else type(native).writer, block)
        except ValueError as error:  # it speaks of the native's keywords, which the user never typed
            raise ValueError(f"{self!r}: {error}") from None

    def to_config(self) -> dict[str, Any]:
        """The config of the `nnparams.init` initializer that gives the same values."""
        return super().to_config() if self._overrides or self._native._overrides else self._native.to_config()


def _integer_writer(block: Block, values: np.ndarray) -> Writer:
    with np.errstate(invalid="ignore"):
        exact = values.real.astype(block.dtype)
    if not np.array_equal(exact, values):
        raise ValueError(f"{block.dtype} cannot hold its value exactly; use another value or another dtype")
    return constants.broadcaster(block, exact)


def centred_uniform(name: str, bound: Any) -> init.Initializer:
    size = abs(arguments.real(name, bound))
    return shared(init.Uniform, low=-size, high=size) if size else shared(init.Zeros)


def normal(kind: Kind, name: str, std: Any, mean: float = 0.0, **keywords: Any) -> init.Initializer:
    size = arguments.non_negative(name, std)
    return shared(kind, mean=mean, std=size, **keywords) if size else repeated(mean)


def laid_out(kind: Kind, groups: int = 1, **keywords: Any) -> init.Initializer:
    return shared(kind, layout=DEFAULT_LAYOUT, groups=groups, **keywords)


def gained(kind: Kind, name: str, gain: Any, **keywords: Any) -> init.Initializer:
    """A symmetric law that depends on the axes."""
    size = abs(arguments.real(name, gain))
    return laid_out(kind, gain=size, **keywords) if size else shared(init.Zeros)


def repeated(value: Any) -> init.Initializer:
    return shared(init.Constant, value=value) if isinstance(value, (int, float)) else init.Constant(value)


fan_mode = arguments.one_of(("fan_in", "fan_out"))
