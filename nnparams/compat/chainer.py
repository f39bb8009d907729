"""`chainer.initializers`, as of Chainer 7.8.1. They work as `initialW=` in Chainer's own links.

from nnparams.compat import chainer as initializers
"""

import math
import numbers
import sys
from collections.abc import Callable
from dataclasses import field
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from nnparams import arguments, devices, dtypes, init
from nnparams.arguments import Shape, ShapeLike
from nnparams.compat import dialect
from nnparams.compat.dialect import spelling
from nnparams.devices import Array
from nnparams.dtypes import DType, DTypeLike
from nnparams.init.block import Block
from nnparams.init.fans import DEFAULT_LAYOUT
from nnparams.random.keys import RngLike, draw
from nnparams.random.launch import Writer

__all__ = [
    "Constant",
    "DownsamplingConvFilter",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "LeCunNormal",
    "LeCunUniform",
    "NaN",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "UpsamplingDeconvFilter",
    "Zero",
    "generate_array",
    "get_initializer",
]


class DTypeMismatchError(ValueError, AssertionError):
    """An array is not of its initializer's dtype. Chainer asserts this, so its users catch that."""


class FilterShapeError(ValueError, AssertionError):
    """A shape does not suit a sampling filter. Chainer raises the one error or the other."""


def _resolved(dtype: DTypeLike) -> DType:
    return dtypes.resolve(dtype, dialect.ANY_DTYPE)


class _Typed(dialect.Dialect):
    dtype: DTypeLike = None

    def __post_init__(self) -> None:
        self._settle(dtype=None if self.dtype is None else _resolved(self.dtype))
        super().__post_init__()

    @property
    def widens_halves(self) -> bool:  # type: ignore[override]
        return self.dtype is None  # a subclass's `__call__` may expect its own dtype

    def writer(self, block: Block) -> Writer:
        if self.dtype is not None and _resolved(self.dtype) != block.dtype:
            raise DTypeMismatchError(
                f"{self!r} cannot fill an array of {block.dtype}; match the dtypes, or pass dtype=None"
            )
        return super().writer(block)

    def arguments(self) -> dict[str, Any]:
        given = {name: value for name, value in super().arguments().items() if value is not None}
        return given if self.dtype is None else given | {"dtype": _resolved(self.dtype).name}


@spelling
class _Random(_Typed):
    """Draws from its own `rng`, unless the call brings one."""

    scale: float = 1.0
    dtype: DTypeLike = None
    rng: RngLike = field(default=None, kw_only=True)

    def _draw(self, rng: RngLike) -> bytes:
        own: Any = self.rng if rng is None else rng
        is_foreign = rng is None and hasattr(own, "rand") and not isinstance(own, np.random.RandomState)
        if is_foreign:  # CuPy's, or numpy.random itself
            own = int.from_bytes(bytes(own.randint(0, 256, 16).tolist()))
        return draw(own)

    def _check_takes_keys(self) -> None:
        if self.rng is not None:
            raise ValueError(
                f"{self!r} has its own rng=, which a layer, a rule or a composite would not use, since each "
                "brings a key; leave it out here, and pass rng= to the layer or the call"
            )


@spelling
class Normal(_Random):
    """N(0, scale²)."""

    scale: float = 0.05

    def _translate(self) -> init.Initializer:
        return dialect.normal(init.Normal, "scale", self.scale)


@spelling
class Uniform(_Random):
    """Uniform on `[−scale, scale)`."""

    scale: float = 0.05

    def _translate(self) -> init.Initializer:
        return dialect.centred_uniform("scale", self.scale)


@spelling
class LeCunNormal(_Random):
    """Normal with variance `scale² / fan_in`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.LecunNormal, "scale", arguments.non_negative("scale", self.scale))


@spelling
class GlorotNormal(_Random):
    """Normal with variance `2 scale² / (fan_in + fan_out)`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.GlorotNormal, "scale", arguments.non_negative("scale", self.scale))


@spelling
class HeNormal(_Random):
    """Normal with variance `2 scale² / fan`. `fan_option` is `"fan_in"` or `"fan_out"`."""

    fan_option: str = "fan_in"

    def _translate(self) -> init.Initializer:
        mode = dialect.fan_mode("fan_option", self.fan_option)
        return dialect.gained(init.HeNormal, "scale", arguments.non_negative("scale", self.scale), mode=mode)


@spelling
class LeCunUniform(_Random):
    """Uniform with variance `scale² / fan_in`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.LecunUniform, "scale", self.scale)


@spelling
class GlorotUniform(_Random):
    """Uniform with variance `2 scale² / (fan_in + fan_out)`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.GlorotUniform, "scale", self.scale)


@spelling
class HeUniform(_Random):
    """Uniform with variance `2 scale² / fan_in`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.HeUniform, "scale", self.scale)


@spelling
class Orthogonal(_Random):
    """`scale` × an orthogonal matrix. A vector counts as one column.

    `mode` limits the shape: an `"embedding"` has no more inputs than outputs, a `"projection"` no
    fewer, and a `"basis"` as many. `"auto"` takes any.
    """

    scale: float = 1.1
    mode: str = "auto"

    _MODES: ClassVar[dict[str, Callable[[int, int], bool]]] = {
        "auto": lambda outputs, inputs: True,
        "embedding": lambda outputs, inputs: inputs <= outputs,
        "projection": lambda outputs, inputs: inputs >= outputs,
        "basis": lambda outputs, inputs: inputs == outputs,
    }

    def _translate(self) -> init.Initializer:
        self._settle(mode=arguments.choice("mode", self.mode, self._MODES))
        return dialect.gained(init.Orthogonal, "scale", self.scale)

    def writer(self, block: Block) -> Writer:
        missing = max(2 - len(block.whole), 0)
        matrix = block._replace(
            whole=block.whole + (1,) * missing,
            start=block.start + (0,) * missing,
            shape=block.shape + (1,) * missing,
            strides=block.strides + (block.dtype.itemsize,) * missing,
        )
        write = super().writer(matrix)
        self._check_shape(block.whole)
        as_matrix = (..., *[None] * missing)
        return (lambda out, digest: write(out[as_matrix], digest)) if missing else write

    def _check_shape(self, shape: Shape) -> None:
        if 0 in shape:
            raise ValueError(f"shape={shape} is empty, which Orthogonal refuses; give sizes of 1 or more")
        outputs, inputs = math.prod(shape[:1]), math.prod(shape[1:])
        if not self._MODES[self.mode](outputs, inputs):
            raise ValueError(
                f"mode={self.mode!r} does not suit shape={shape}, of {inputs} inputs and {outputs} outputs; "
                "pass mode='auto'"
            )


@spelling
class Identity(_Typed):
    """`scale` on the diagonal of a square matrix."""

    scale: float = 1.0
    dtype: DTypeLike = None

    def _translate(self) -> init.Initializer:
        return dialect.shared(init.Identity, gain=arguments.real("scale", self.scale))

    def writer(self, block: Block) -> Writer:
        if len(block.whole) != 2 or block.whole[0] != block.whole[1]:
            raise ValueError(
                f"shape={block.whole} is not a square matrix, which Chainer's Identity needs; "
                "nnparams.init.Identity takes any matrix"
            )
        return super().writer(block)


@spelling
class _SamplingFilter(_Typed):
    interpolation: str = "linear"
    dtype: DTypeLike = None

    _downsample: ClassVar[bool]

    def _translate(self) -> init.Initializer:
        arguments.choice("interpolation", self.interpolation, ["linear"])
        return dialect.shared(init.Bilinear, layout=DEFAULT_LAYOUT, downsample=self._downsample)

    def writer(self, block: Block) -> Writer:
        write, shape = super().writer(block), block.whole
        if shape[1] not in (shape[0], 1) or len(set(shape[2:])) != 1:
            raise FilterShapeError(
                f"shape={shape} does not suit {self!r}; give it (channels, channels or 1), "
                "and then kernel axes of one size"
            )
        return write


@spelling
class UpsamplingDeconvFilter(_SamplingFilter):
    """Linear upsampling of each channel, for a deconvolution of stride `(size + 1) // 2`."""

    _downsample = False


@spelling
class DownsamplingConvFilter(_SamplingFilter):
    """Linear downsampling of each channel, for a convolution of stride `(size + 1) // 2`."""

    _downsample = True


def _is_fill_value(value: object) -> bool:
    return isinstance(value, (numbers.Complex, np.bool_)) or devices.is_array(value)


class _Filled(_Typed):
    fill_value: Any

    def _translate(self) -> init.Initializer:
        if not _is_fill_value(self.fill_value):
            raise ValueError(
                f"fill_value={self.fill_value!r} is not a number or an array; "
                "for a list, pass numpy.array(fill_value)"
            )
        return dialect.repeated(self.fill_value)

    def _whole_numbers(self) -> Any:
        return self.fill_value


@spelling
class Constant(_Filled):
    """`fill_value` throughout: a number, or an array that broadcasts."""

    fill_value: Any
    dtype: DTypeLike = None


@spelling
class Zero(_Filled):
    """0 throughout."""

    dtype: DTypeLike = None

    fill_value = 0.0


@spelling
class One(_Filled):
    """1 throughout."""

    dtype: DTypeLike = None

    fill_value = 1.0


@spelling
class NaN(_Filled):
    """NaN throughout."""

    dtype: DTypeLike = None

    fill_value = math.nan


def get_initializer(initializer: Any) -> Callable[[Array], Any]:
    """`LeCunNormal()` for `None`, a `Constant` for a number or an array, and a callable as it is."""
    if initializer is None:
        return LeCunNormal()
    if _is_fill_value(initializer):
        return Constant(initializer)
    if not callable(initializer):
        raise TypeError(
            f"initializer={initializer!r} is not an initializer; pass one, or a number, an array, "
            "a callable that fills an array, or None"
        )
    return initializer


_get_initializer = get_initializer  # the name by which custom links call it


def _device_name(device: Any) -> str:
    """Our name for a device, from ours, Chainer's or CuPy's. To Chainer, a negative number is the CPU."""
    if isinstance(device, tuple):  # (cupy, 0)
        device = device[-1]
    device = getattr(device, "id", device)
    if isinstance(device, numbers.Integral):
        device = devices.CPU if device < 0 else f"cuda:{device}"
    name = getattr(device, "__name__", None) or getattr(device, "name", device)
    return devices.resolve(str(name).removeprefix("@").replace("numpy", "cpu").replace("cupy", "cuda"))


def generate_array(
    initializer: Any, shape: ShapeLike, xp: ModuleType, dtype: DTypeLike = None, device: Any = None
) -> Array:
    """A new array of the module `xp`, NumPy or CuPy. With no dtype given either way, it has Chainer's.

    `device` is named as in Chainer (`"@cupy:1"`, `1`, a device object) or as here (`"cuda:1"`).
    """
    if xp not in (np, sys.modules.get("cupy", np)):
        raise TypeError(f"xp={xp!r} is not an array module; pass numpy or cupy")
    place = _device_name(xp if device is None else device)
    if devices.module_for(place) is not xp:
        raise ValueError(f"device={device!r} does not hold the arrays of xp={xp.__name__}; match them")
    fill = get_initializer(initializer)
    wanted = getattr(fill, "dtype", None) if dtype is None else dtype
    if wanted is None and "chainer" in sys.modules:  # only then can its default have been changed
        wanted = sys.modules["chainer"].get_dtype()
    with devices.activate(place):
        array = xp.empty(arguments.shape(shape), _resolved(wanted))
        fill(array)
    return array
