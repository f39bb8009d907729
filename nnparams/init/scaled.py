"""Initializers whose variance follows the weight's fans."""

import math
from dataclasses import dataclass
from typing import ClassVar

from nnparams import arguments, dtypes
from nnparams.init.block import Block
from nnparams.init.fans import check_fans, fans
from nnparams.init.laid_out import LaidOut
from nnparams.random import laws
from nnparams.random.launch import Writer

_FAN_BY_MODE = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}
_DISTRIBUTIONS = ("normal", "truncated_normal", "uniform")
_STD_AFTER_CUT = 0.8796256610342398  # of the standard normal, cut at ±2


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FanScaled(LaidOut):
    groups: int = 1
    fans: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(groups=arguments.integer("groups", self.groups, 1), fans=check_fans(self.fans))

    def _scaled_writer(self, block: Block, gain: float, scale: float, mode: str, distribution: str) -> Writer:
        # The order of these operations is part of the stream.
        fan = _FAN_BY_MODE[mode](*(self.fans or fans(block.whole, self.layout, self.groups)))
        variance, dtype = scale / (fan or 1), dtypes.name(block.dtype)  # an empty weight has no fan
        try:
            if distribution == "uniform":
                bound = gain * math.sqrt(3 * variance)
                law = laws.uniform(-bound, bound, dtype)
            elif distribution == "normal":
                law = laws.normal(0.0, gain * math.sqrt(variance), dtype)
            else:
                law = laws.truncated_normal(
                    0.0, gain * math.sqrt(variance) / _STD_AFTER_CUT, -2.0, 2.0, dtype
                )
        except ValueError as error:
            raise ValueError(f"{self!r} on shape={block.whole} is out of range: {error}") from None
        return block.sampler(law)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class VarianceScaling(FanScaled):
    """Mean 0 and variance `scale / fan`.

    `mode` picks the fan: `fan_in`, `fan_out`, `fan_avg` or `fan_geo_avg`. `distribution` is `normal`,
    `uniform`, or `truncated_normal`, which cuts at 2 σ and restores the variance.
    """

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "normal"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(
            scale=arguments.positive("scale", self.scale),
            mode=arguments.choice("mode", self.mode, _FAN_BY_MODE),
            distribution=arguments.choice("distribution", self.distribution, _DISTRIBUTIONS),
        )

    def writer(self, block: Block) -> Writer:
        return self._scaled_writer(block, 1.0, self.scale, self.mode, self.distribution)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Preset(FanScaled):
    gain: float = 1.0

    _scaling: ClassVar[tuple[float, str, str]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(gain=arguments.positive("gain", self.gain))

    def writer(self, block: Block) -> Writer:
        return self._scaled_writer(block, self.gain, *self._scaling)


class LecunUniform(_Preset):
    """Uniform with variance `gain² / fan_in` (LeCun et al., 1998)."""

    _scaling = 1.0, "fan_in", "uniform"


class LecunNormal(_Preset):
    """Normal, not truncated, with variance `gain² / fan_in` (LeCun et al., 1998)."""

    _scaling = 1.0, "fan_in", "normal"


class GlorotUniform(_Preset):
    """Uniform with variance `2 gain² / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""

    _scaling = 1.0, "fan_avg", "uniform"


class GlorotNormal(_Preset):
    """Normal, not truncated, with variance `2 gain² / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""

    _scaling = 1.0, "fan_avg", "normal"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _He(_Preset):
    mode: str = "fan_in"

    _distribution: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(mode=arguments.choice("mode", self.mode, _FAN_BY_MODE))

    def writer(self, block: Block) -> Writer:
        return self._scaled_writer(block, self.gain, 2.0, self.mode, self._distribution)


class HeUniform(_He):
    """Uniform with variance `2 gain² / fan` (He et al., 2015). The 2 is ReLU's gain already."""

    _distribution = "uniform"


class HeNormal(_He):
    """Normal, not truncated, with variance `2 gain² / fan` (He et al., 2015). The 2 is ReLU's gain."""

    _distribution = "normal"
