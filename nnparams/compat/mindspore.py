"""`mindspore.common.initializer`, as of MindSpore 2.10, with a `Variable` where that has a `Tensor`.

from nnparams.compat.mindspore import Normal, initializer
"""

import math
import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from nnparams import arguments, devices, dtypes
from nnparams import init as natives
from nnparams.arguments import ShapeLike
from nnparams.autodiff import Variable, input, new_parameter
from nnparams.compat import dialect
from nnparams.compat.dialect import spelling
from nnparams.devices import Array
from nnparams.dtypes import DTypeLike
from nnparams.init import gains, setups
from nnparams.init.block import Block
from nnparams.init.registry import Function
from nnparams.random import RngLike
from nnparams.random.launch import Writer

__all__ = [
    "Constant",
    "Dirac",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "Normal",
    "One",
    "Orthogonal",
    "Sparse",
    "TruncatedNormal",
    "Uniform",
    "VarianceScaling",
    "XavierNormal",
    "XavierUniform",
    "Zero",
    "initializer",
]

_nonlinearity = arguments.one_of(gains.NAMES)
_mode = arguments.one_of(("fan_in", "fan_out", "fan_avg"))
_distribution = arguments.one_of(("truncated_normal", "untruncated_normal", "uniform"))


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
        if not self._is_custom:
            return self._built_in()

        def on_host(array: Array) -> None:
            host = devices.to_device(array, devices.CPU)
            self._initialize(host)
            if host is not array:
                array[...] = devices.to_device(host, devices.device_of(array))

        on_host.__name__ = type(self).__name__
        vars(on_host)["widens_halves"] = self.widens_halves
        return Function(on_host)


class _Repeated(Initializer):
    def _value(self) -> Any:
        raise NotImplementedError

    def _built_in(self) -> natives.Initializer:
        return dialect.repeated(self._value())

    def _whole_numbers(self) -> Any:
        return None if self._is_custom else self._value()


@spelling
class Zero(_Repeated):
    """0 throughout."""

    def _value(self) -> int:
        return 0


@spelling
class One(_Repeated):
    """1 throughout."""

    def _value(self) -> int:
        return 1


@spelling
class Constant(_Repeated):
    """`value` throughout: a number, or an array that broadcasts."""

    value: Any

    def _value(self) -> Any:
        return self.value


@spelling
class Uniform(Initializer):
    """Uniform on `[−scale, scale)`."""

    scale: float = 0.07

    def _built_in(self) -> natives.Initializer:
        return dialect.centred_uniform("scale", self.scale)


@spelling
class Normal(Initializer):
    """N(mean, sigma²)."""

    sigma: float = 0.01
    mean: float = 0.0

    def _built_in(self) -> natives.Initializer:
        return dialect.normal(natives.Normal, "sigma", self.sigma, arguments.real("mean", self.mean))


@spelling
class TruncatedNormal(Initializer):
    """N(mean, sigma²), cut to `[a, b]`, which are absolute. They default to 0, −2 and 2.

    With none of the three, the cut is at ±2 `sigma`, as it was in MindSpore before it had them.
    """

    sigma: float = 0.01
    mean: float | None = None
    a: float | None = None
    b: float | None = None

    def _built_in(self) -> natives.Initializer:
        if self.mean is self.a is self.b is None:
            return dialect.normal(natives.TruncatedNormal, "sigma", self.sigma)
        mean, a, b = (
            default if given is None else arguments.real(name, given, finite=name == "mean")
            for name, given, default in (("mean", self.mean, 0.0), ("a", self.a, -2.0), ("b", self.b, 2.0))
        )
        if a >= b:
            raise ValueError(f"a={a!r} must be below b={b!r}; swap or separate them")
        if not (sigma := arguments.non_negative("sigma", self.sigma)):
            return dialect.repeated(min(max(mean, a), b))
        cutoff = (a - mean) / sigma, (b - mean) / sigma
        return dialect.normal(natives.TruncatedNormal, "sigma", sigma, mean, cutoff=cutoff)


@spelling
class _He(Initializer):
    negative_slope: float = 0
    mode: str = "fan_in"
    nonlinearity: str = "leaky_relu"

    _kind: ClassVar[dialect.Kind]

    def _built_in(self) -> natives.Initializer:
        name, slope = _nonlinearity("nonlinearity", self.nonlinearity), None
        if name == "leaky_relu" and self.negative_slope is not None:
            slope = arguments.real("negative_slope", self.negative_slope)
        gain = gains.gain(name, slope) / math.sqrt(2)  # ours includes ReLU's
        return dialect.laid_out(type(self)._kind, gain=gain, mode=dialect.fan_mode("mode", self.mode))


@spelling
class HeUniform(_He):
    """Uniform with variance `gain² / fan`, with the gain of `nonlinearity`."""

    _kind = natives.HeUniform


@spelling
class HeNormal(_He):
    """Normal with variance `gain² / fan`, with the gain of `nonlinearity`."""

    _kind = natives.HeNormal


@spelling
class XavierUniform(Initializer):
    """Uniform with variance `2 gain² / (fan_in + fan_out)`."""

    gain: float = 1

    def _built_in(self) -> natives.Initializer:
        return dialect.gained(natives.GlorotUniform, "gain", self.gain)


@spelling
class XavierNormal(Initializer):
    """Normal with variance `2 gain² / (fan_in + fan_out)`."""

    gain: float = 1

    def _built_in(self) -> natives.Initializer:
        return dialect.gained(natives.GlorotNormal, "gain", arguments.non_negative("gain", self.gain))


@spelling
class VarianceScaling(Initializer):
    """Variance `scale / fan`. `distribution` is `truncated_normal`, `untruncated_normal` or `uniform`."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"

    def _built_in(self) -> natives.Initializer:
        return dialect.laid_out(
            natives.VarianceScaling,
            scale=arguments.positive("scale", self.scale),
            mode=_mode("mode", self.mode),
            distribution=_distribution("distribution", self.distribution).removeprefix("untruncated_"),
        )


@spelling
class Identity(Initializer):
    """1 on a matrix's main diagonal, and 0 elsewhere."""

    def _built_in(self) -> natives.Initializer:
        return dialect.shared(natives.Identity)


@spelling
class Sparse(Initializer):
    """N(0, sigma²), with `ceil(sparsity × rows)` zeros in each column."""

    sparsity: float
    sigma: float = 0.01

    def _built_in(self) -> natives.Initializer:
        sparsity = arguments.fraction("sparsity", self.sparsity)
        return dialect.shared(
            natives.Sparse, sparsity=sparsity, std=arguments.non_negative("sigma", self.sigma)
        )


@spelling
class Dirac(Initializer):
    """A convolution that passes its input through, in each of `groups`. It has 3, 4 or 5 axes."""

    groups: int = 1

    def _built_in(self) -> natives.Initializer:
        return dialect.laid_out(natives.Dirac, arguments.count("groups", self.groups))

    def writer(self, block: Block) -> Writer:
        if not 3 <= len(block.whole) <= 5:
            raise ValueError(f"shape={block.whole} does not have 3, 4 or 5 axes; for a matrix, use Identity")
        return super().writer(block)


@spelling
class Orthogonal(Initializer):
    """`gain` × an orthogonal matrix, whose rows are the first axis."""

    gain: float = 1.0

    def _built_in(self) -> natives.Initializer:
        return dialect.gained(natives.Orthogonal, "gain", self.gain)


# Constant and Sparse have no name, since neither can be built without an argument.
_BY_NAME: dict[str, Callable[[], Initializer]] = {
    name.lower(): globals()[name]
    for name in __all__
    if name not in ("Constant", "Sparse", "Initializer", "initializer")
} | {"zeros": Zero, "ones": One}


def _named(name: str) -> Initializer:
    return _BY_NAME[arguments.choice("init", name, _BY_NAME)]()


def _resolved(init: object) -> Initializer:
    if isinstance(init, str):
        return setups.shared.fetch((_named, init), _named, init)
    if isinstance(init, Initializer):
        return init
    if isinstance(init, numbers.Real):
        return setups.shared.fetch((Constant, init, type(init)), Constant, init)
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

    A Variable is returned as it is, if it has that shape. A constant may have an integer dtype, and is
    then not trainable.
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
    if isinstance(recipe, _Repeated) and dtypes.resolve(dtype, dialect.ANY_DTYPE).kind in "biu":
        return input(recipe.generate(shape, dtype=dtype, device=device))
    remembered = recipe if recipe is init else recipe._native  # the one behind a name is shared, and mutable
    return new_parameter(recipe.maker(shape, dtype, device)(rng), True, remembered)
