"""`chainer.initializers`, as of Chainer 7.8.1. They work as `initialW=` in Chainer's own links.

from nnparams.compat import chainer as initializers
"""

import math
import numbers
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from nnparams import arguments, devices, dtypes, init
from nnparams.arguments import Shape, ShapeLike, Window
from nnparams.compat import dialect
from nnparams.devices import Array
from nnparams.dtypes import DTypeLike
from nnparams.init.base import Maker
from nnparams.init.block import Block
from nnparams.random import RngLike
from nnparams.random.launch import Writer

__all__ = [
    "Constant",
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
    "Zero",
    "generate_array",
    "get_initializer",
]


class DTypeMismatchError(ValueError, AssertionError):
    """An array is not of its initializer's dtype. Chainer asserts this, so its users catch that."""


class _Typed(dialect.Dialect):
    dtype: DTypeLike

    def __init__(self, dtype: DTypeLike, **given: Any) -> None:
        self._adopt(**given, dtype=None if dtype is None else dtypes.resolve(dtype))

    def writer(self, block: Block) -> Writer:
        if self.dtype is not None and dtypes.resolve(self.dtype) != block.dtype:
            raise DTypeMismatchError(
                f"{self!r} cannot fill an array of {block.dtype}; match the dtypes, or pass dtype=None"
            )
        return super().writer(block)

    def arguments(self) -> dict[str, Any]:
        given = {name: value for name, value in super().arguments().items() if value is not None}
        return given if self.dtype is None else given | {"dtype": dtypes.resolve(self.dtype).name}


class _Random(_Typed):
    """Draws from its own `rng`, unless the call brings one."""

    scale: float
    rng: RngLike

    def __init__(self, scale: float = 1.0, dtype: DTypeLike = None, *, rng: RngLike = None) -> None:
        super().__init__(dtype, scale=scale, rng=rng)

    def maker(
        self, shape: ShapeLike, dtype: DTypeLike, device: str | None, window: Window | None = None
    ) -> Maker:
        make = super().maker(shape, dtype, device, window)
        return lambda rng: make(self._source(rng))

    def fill_window(
        self, array: Any, shape: ShapeLike | None, window: Window | None, *, rng: RngLike = None
    ) -> Any:
        return super().fill_window(array, shape, window, rng=self._source(rng))

    def _source(self, rng: RngLike) -> RngLike:
        if rng is not None:
            return rng
        own: Any = self.rng
        if hasattr(own, "rand") and not isinstance(own, np.random.RandomState):  # CuPy's, or numpy.random
            return int.from_bytes(bytes(own.randint(0, 256, 16).tolist()))
        return own


class Normal(_Random):
    """N(0, scale²)."""

    def __init__(self, scale: float = 0.05, dtype: DTypeLike = None, *, rng: RngLike = None) -> None:
        super().__init__(scale, dtype, rng=rng)

    def _translate(self) -> init.Initializer:
        return dialect.centred_normal(init.Normal, "scale", self.scale)


class Uniform(_Random):
    """Uniform on `[−scale, scale)`."""

    def __init__(self, scale: float = 0.05, dtype: DTypeLike = None, *, rng: RngLike = None) -> None:
        super().__init__(scale, dtype, rng=rng)

    def _translate(self) -> init.Initializer:
        return dialect.centred_uniform("scale", self.scale)


class LeCunNormal(_Random):
    """Normal with variance `scale² / fan_in`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.LecunNormal, "scale", arguments.non_negative("scale", self.scale))


class GlorotNormal(_Random):
    """Normal with variance `2 scale² / (fan_in + fan_out)`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.GlorotNormal, "scale", arguments.non_negative("scale", self.scale))


class HeNormal(_Random):
    """Normal with variance `2 scale² / fan`. `fan_option` is `"fan_in"` or `"fan_out"`."""

    fan_option: str

    def __init__(
        self, scale: float = 1.0, dtype: DTypeLike = None, fan_option: str = "fan_in", *, rng: RngLike = None
    ) -> None:
        _Typed.__init__(self, dtype, scale=scale, fan_option=fan_option, rng=rng)

    def _translate(self) -> init.Initializer:
        mode = dialect.fan_mode("fan_option", self.fan_option)
        return dialect.gained(init.HeNormal, "scale", arguments.non_negative("scale", self.scale), mode=mode)


class LeCunUniform(_Random):
    """Uniform with variance `scale² / fan_in`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.LecunUniform, "scale", self.scale)


class GlorotUniform(_Random):
    """Uniform with variance `2 scale² / (fan_in + fan_out)`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.GlorotUniform, "scale", self.scale)


class HeUniform(_Random):
    """Uniform with variance `2 scale² / fan_in`."""

    def _translate(self) -> init.Initializer:
        return dialect.gained(init.HeUniform, "scale", self.scale)


class Orthogonal(_Random):
    """`scale` × an orthogonal matrix. A vector counts as one column.

    `mode` limits the shape: an `"embedding"` has no more inputs than outputs, a `"projection"` no
    fewer, and a `"basis"` as many. `"auto"` takes any.
    """

    mode: str

    _MODES: ClassVar[dict[str, Callable[[int, int], bool]]] = {
        "auto": lambda outputs, inputs: True,
        "embedding": lambda outputs, inputs: inputs <= outputs,
        "projection": lambda outputs, inputs: inputs >= outputs,
        "basis": lambda outputs, inputs: inputs == outputs,
    }

    def __init__(
        self, scale: float = 1.1, dtype: DTypeLike = None, mode: str = "auto", *, rng: RngLike = None
    ) -> None:
        _Typed.__init__(self, dtype, scale=scale, mode=mode, rng=rng)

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


class Identity(_Typed):
    """`scale` on the diagonal of a square matrix."""

    scale: float

    def __init__(self, scale: float = 1.0, dtype: DTypeLike = None) -> None:
        super().__init__(dtype, scale=scale)

    def _translate(self) -> init.Initializer:
        return dialect.shared(init.Identity, gain=arguments.real("scale", self.scale))

    def writer(self, block: Block) -> Writer:
        if len(block.whole) != 2 or block.whole[0] != block.whole[1]:
            raise ValueError(
                f"shape={block.whole} is not a square matrix, which Chainer's Identity needs; "
                "nnparams.init.Identity takes any matrix"
            )
        return super().writer(block)


def _is_fill_value(value: object) -> bool:
    return isinstance(value, (numbers.Real, np.bool_)) or devices.is_array(value)


class _Filled(_Typed):
    fill_value: Any

    def __init__(self, dtype: DTypeLike = None) -> None:
        super().__init__(dtype)

    def _translate(self) -> init.Initializer:
        if not _is_fill_value(self.fill_value):
            raise ValueError(
                f"fill_value={self.fill_value!r} is not a real number or an array; "
                "for a list, pass numpy.array(fill_value)"
            )
        return dialect.repeated(self.fill_value)


class Constant(_Filled):
    """`fill_value` throughout: a number, or an array that broadcasts."""

    def __init__(self, fill_value: Any, dtype: DTypeLike = None) -> None:
        _Typed.__init__(self, dtype, fill_value=fill_value)


class Zero(_Filled):
    """0 throughout."""

    fill_value = 0.0


class One(_Filled):
    """1 throughout."""

    fill_value = 1.0


class NaN(_Filled):
    """NaN throughout."""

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


def generate_array(initializer: Any, shape: ShapeLike, xp: ModuleType, dtype: DTypeLike = None) -> Array:
    """A new array of the module `xp`, NumPy or CuPy. It is float32 unless a dtype is given either way."""
    if xp not in (np, sys.modules.get("cupy", np)):
        raise TypeError(f"xp={xp!r} is not an array module; pass numpy or cupy")
    fill = get_initializer(initializer)
    wanted = getattr(fill, "dtype", None) if dtype is None else dtype
    array = xp.empty(arguments.shape(shape), dtypes.resolve(wanted))
    fill(array)
    return array
