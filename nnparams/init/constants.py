"""Initializers that repeat a value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.devices import Array
from nnparams.dtypes import DType
from nnparams.init.base import Initializer
from nnparams.init.block import Block, write_nothing
from nnparams.random import bounds
from nnparams.random.launch import Writer


def rounded(name: str, value: float, dtype: DType) -> np.ndarray:
    """`value` as a 0-d array of `dtype`. A finite value must stay finite."""
    with np.errstate(over="ignore"):
        result = np.array(value).astype(dtype)
    if math.isfinite(value) and not math.isfinite(result):
        bounds.check_range(name, dtypes.name(dtype), abs(value))
    return result


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Initializer):
    """`value` throughout: a number, or an array that broadcasts to the shape, which is copied."""

    value: Any

    random = False
    _reach = 0.0  # the largest finite magnitude in `value`

    def __post_init__(self) -> None:
        given = self.value.data if hasattr(self.value, "overwrite") else self.value  # a Variable's values
        value = np.array(devices.to_device(given, devices.CPU))
        if value.dtype.kind not in "biuf" and not dtypes.is_float(value.dtype):
            raise TypeError(f"value={self.value!r} is not real; pass a number or an array of numbers")
        value.flags.writeable = False
        finite = value[np.isfinite(value)]
        reach = max(float(finite.max(initial=0)), -float(finite.min(initial=0)))
        self._settle(value=value if value.ndim else float(value) + 0.0, _reach=reach)

    @property
    def _starts_from_zeros(self) -> bool:  # type: ignore[override]
        return isinstance(self.value, float) and self.value == 0

    def writer(self, block: Block) -> Writer:
        if self._starts_from_zeros:
            return write_nothing
        value = self.value
        if isinstance(value, float):
            return block.repeater(rounded("value", value, block.dtype))
        rounded("value", self._reach, block.dtype)
        try:
            part = np.broadcast_to(value, block.whole)[block.window]
        except ValueError:
            raise ValueError(
                f"value has shape {value.shape}, which does not broadcast to shape={block.whole}; "
                "match its last axes, or give them size 1"
            ) from None
        unrepeated = part[tuple(slice(None if stride else 1) for stride in part.strides)]

        def write(out: Array, digest: bytes) -> None:
            out[...] = devices.to_device(unrepeated.astype(block.dtype, copy=False), block.device)

        return devices.bind(block.device, write)


@dataclass(frozen=True, eq=False, repr=False)
class Zeros(Initializer):
    """0 throughout."""

    random = False
    _starts_from_zeros = True

    def writer(self, block: Block) -> Writer:
        return write_nothing


@dataclass(frozen=True, eq=False, repr=False)
class Ones(Initializer):
    """1 throughout."""

    random = False

    def writer(self, block: Block) -> Writer:
        return block.repeater(np.ones((), block.dtype))
