"""`mindspore.common.initializer`, with a `Variable` where MindSpore has a `Tensor`.

from nnparams.compat.mindspore import Normal, initializer
"""

import functools
import numbers
from typing import Any

import numpy as np

from nnparams import arguments, devices
from nnparams import init as natives
from nnparams.arguments import ShapeLike
from nnparams.autodiff import Variable, new_parameter
from nnparams.compat import dialect
from nnparams.devices import Array
from nnparams.dtypes import DTypeLike
from nnparams.init.registry import Function
from nnparams.random import RngLike

__all__ = [
    "Constant",
    "HeUniform",
    "Initializer",
    "Normal",
    "One",
    "TruncatedNormal",
    "Uniform",
    "XavierUniform",
    "Zero",
    "initializer",
]


class Initializer(dialect.Dialect):
    """Subclass it and write `_initialize(arr)`, which fills a NumPy array in place.

    class Halves(Initializer):
        def _initialize(self, arr):
            arr[...] = 0.5
    """

    def __init__(self, **kwargs: Any) -> None:
        self._settle(_kwargs=kwargs)

    def _initialize(self, arr: np.ndarray) -> None:
        self._built_in()(arr)

    def _built_in(self) -> natives.Initializer:
        raise NotImplementedError(f"{type(self).__name__} must define _initialize(self, arr)")

    @property
    def _is_custom(self) -> bool:
        return type(self)._initialize is not Initializer._initialize

    def _translate(self) -> natives.Initializer:
        return Function(self._initialize_on_host) if self._is_custom else self._built_in()

    def _initialize_on_host(self, array: Array) -> None:
        host = devices.to_device(array, devices.CPU)
        self._initialize(host)
        if host is not array:
            array[...] = devices.to_device(host, devices.device_of(array))

    def to_config(self) -> dict[str, Any]:
        return natives.Initializer.to_config(self) if self._is_custom else super().to_config()


class Zero(Initializer):
    """0 throughout."""

    def _built_in(self) -> natives.Initializer:
        return dialect.shared(natives.Zeros)


class One(Initializer):
    """1 throughout."""

    def _built_in(self) -> natives.Initializer:
        return dialect.shared(natives.Ones)


class Constant(Initializer):
    """`value` throughout: a number, or an array that broadcasts."""

    value: Any

    def __init__(self, value: Any) -> None:
        self._adopt(value=value)

    def _built_in(self) -> natives.Initializer:
        return dialect.repeated(self.value)


class Uniform(Initializer):
    """Uniform on `[−scale, scale)`."""

    scale: float

    def __init__(self, scale: float = 0.07) -> None:
        self._adopt(scale=scale)

    def _built_in(self) -> natives.Initializer:
        return dialect.centred_uniform("scale", self.scale)


class Normal(Initializer):
    """N(0, sigma²)."""

    sigma: float

    def __init__(self, sigma: float = 0.01) -> None:
        self._adopt(sigma=sigma)

    def _built_in(self) -> natives.Initializer:
        return dialect.centred_normal(natives.Normal, "sigma", self.sigma)


class TruncatedNormal(Initializer):
    """N(0, sigma²), cut at ±2 `sigma`."""

    sigma: float

    def __init__(self, sigma: float = 0.01) -> None:
        self._adopt(sigma=sigma)

    def _built_in(self) -> natives.Initializer:
        return dialect.centred_normal(natives.TruncatedNormal, "sigma", self.sigma)


class HeUniform(Initializer):
    """Uniform with variance `2 / fan_in`."""

    def __init__(self) -> None:
        self._adopt()

    def _built_in(self) -> natives.Initializer:
        return dialect.gained(natives.HeUniform, "gain", 1.0)


class XavierUniform(Initializer):
    """Uniform with variance `2 gain² / (fan_in + fan_out)`."""

    gain: float

    def __init__(self, gain: float = 1) -> None:
        self._adopt(gain=gain)

    def _built_in(self) -> natives.Initializer:
        return dialect.gained(natives.GlorotUniform, "gain", self.gain)


_BY_NAME: dict[str, type[Initializer]] = {
    "zero": Zero,
    "zeros": Zero,
    "one": One,
    "ones": One,
    "uniform": Uniform,
    "normal": Normal,
    "truncatednormal": TruncatedNormal,
    "he_uniform": HeUniform,
    "xavier_uniform": XavierUniform,
}


@functools.lru_cache(256)
def _named(name: str) -> natives.Initializer:
    return _BY_NAME[arguments.choice("init", name, _BY_NAME)]()._native


def _resolved(init: object) -> natives.Initializer:
    if isinstance(init, Initializer):
        return init
    if isinstance(init, str):
        return _named(init)
    if isinstance(init, numbers.Real):
        return dialect.repeated(init)
    raise TypeError(
        f"init={init!r} is not supported; pass an Initializer of this module, a name such as 'normal', "
        "a number, or a Variable: nnparams.parameter(array) makes one"
    )


def initializer(
    init: Initializer | Variable | str | float,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = np.float32,
    *,
    device: str | None = None,
    rng: RngLike = None,
) -> Variable:
    """A trainable Variable of `shape`, from an `Initializer`, its name in any case, or a number.

    A Variable is returned as it is, if it has that shape.
    """
    if isinstance(init, Variable):
        if shape is not None and arguments.shape(shape) != init.shape:
            raise ValueError(
                f"init has shape {init.shape}, not shape={shape!r}; match them, or leave shape out"
            )
        return init
    recipe = _resolved(init)
    if shape is None:
        raise ValueError(f"shape=None gives init={init!r} nothing to fill; pass one, such as [out, in]")
    return new_parameter(recipe.generate(shape, dtype=dtype, device=device, rng=rng), True, recipe)
