"""Initializers that repeat a value."""

import math
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.arguments import Shape
from nnparams.devices import Array
from nnparams.dtypes import DType
from nnparams.init.base import Initializer
from nnparams.init.block import Block, write_nothing
from nnparams.init.recipes import checked, recipe
from nnparams.random import bounds, laws
from nnparams.random.launch import Writer
from nnparams.random.laws import Law


def rounded(name: str, value: float, dtype: DType) -> np.ndarray:
    """`value` as a 0-d array of `dtype`. A finite value must stay finite."""
    with np.errstate(over="ignore"):
        result = np.array(value).astype(dtype)
    if math.isfinite(value) and not np.isfinite(result):
        bounds.check_range(name, dtypes.name(dtype), abs(value))
    return result


def on_host(value: Any) -> np.ndarray:
    """A copy of a number's, an array's or a Variable's values."""
    return np.array(devices.to_device(value.data if hasattr(value, "overwrite") else value, devices.CPU))


def broadcaster(block: Block, values: np.ndarray) -> Writer:
    try:
        wanted = np.broadcast_to(values, block.whole)[block.view]
    except ValueError:
        raise ValueError(
            f"value has shape {values.shape}, which does not broadcast to shape={block.whole}; "
            "match its last axes, or give them size 1"
        ) from None
    unrepeated = devices.unrepeated(wanted)

    def write(out: Array, digest: bytes) -> None:
        out[...] = devices.to_device(unrepeated.astype(block.dtype, copy=False), block.device)

    return devices.bind(block.device, write)


def _value(name: str, given: Any) -> float | complex | np.ndarray:
    value = on_host(given)
    if value.dtype.kind not in "biufc" and not dtypes.is_float(value.dtype):
        raise TypeError(f"{name}={given!r} is not real or complex; pass a number or an array of numbers")
    value.flags.writeable = False
    return value if value.ndim else complex(value) if value.dtype.kind == "c" else float(value) + 0.0


@recipe
class Constant(Initializer):
    """`value` throughout: a number, or an array that broadcasts to the shape, which is copied."""

    value: Any = checked(_value, kw_only=False)

    random = False

    @property
    def _starts_from_zeros(self) -> bool:  # type: ignore[override]
        return isinstance(self.value, float) and self.value == 0

    def _law(self, shape: Shape, dtype: str) -> Law | None:
        is_plain = isinstance(self.value, float) and math.isfinite(self.value)
        return laws.constant(self.value, dtype) if is_plain else None

    def writer(self, block: Block) -> Writer:
        if self._starts_from_zeros:
            return write_nothing
        if isinstance(self.value, float):
            return block.repeater(rounded("value", self.value, block.dtype))
        self._set_up(Constant._check_fits, block.dtype)
        return broadcaster(block, np.asarray(self.value))

    def _check_fits(self, dtype: DType) -> bool:
        values = np.asarray(self.value)
        if np.iscomplexobj(values) and dtype.kind != "c":
            raise TypeError(f"{self!r} is not real, so it cannot fill {dtype}; use a complex dtype")
        for part in (values.real, values.imag) if np.iscomplexobj(values) else (values,):
            finite = part[np.isfinite(part)]
            rounded("value", max(float(finite.max(initial=0)), -float(finite.min(initial=0))), dtype)
        return True


@recipe
class Zeros(Initializer):
    """0 throughout."""

    random = False
    _starts_from_zeros = True

    def _times(self, factor: float) -> Initializer:
        return self

    def writer(self, block: Block) -> Writer:
        return write_nothing


@recipe
class Ones(Initializer):
    """1 throughout."""

    random = False

    def _law(self, shape: Shape, dtype: str) -> Law:
        return laws.constant(1.0, dtype)
