"""Initializers whose variance follows the weight's fans."""

import math

from nnparams import arguments, dtypes
from nnparams.arguments import Shape
from nnparams.init.fans import Fans, check_fans, fans
from nnparams.init.laid_out import LaidOut
from nnparams.init.recipes import checked, recipe
from nnparams.random import laws
from nnparams.random.laws import Law

_FAN_BY_MODE = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}
_STD_AFTER_CUT = 0.8796256610342398  # of the standard normal, cut at ±2
_COMPLEX_STD_AFTER_CUT = 0.9619618280082135  # √(1 − 4 / (e⁴ − 1))

_mode = arguments.one_of(_FAN_BY_MODE)
_distribution = arguments.one_of(("normal", "truncated_normal", "uniform"))


@recipe
class FanScaled(LaidOut):
    """Mean 0 and variance `gain² × scale / fan`. Each subclass fixes some of these, and takes the others."""

    fans: Fans = checked(check_fans, default=None)

    gain, scale, mode, distribution = 1.0, 1.0, "fan_in", "normal"

    def _law(self, shape: Shape, dtype: str) -> Law:
        # The order of these operations is part of the stream.
        fan = _FAN_BY_MODE[self.mode](*(self.fans or fans(shape, self.layout, self.groups or 1)))
        variance, is_complex = self.scale / (fan or 1), dtype in dtypes.COMPLEX_NAMES  # empty: no fan
        std = self.gain * math.sqrt(variance)
        try:
            if self.distribution == "normal":
                return laws.normal(0.0, std, dtype)
            if self.distribution == "truncated_normal":
                std /= _COMPLEX_STD_AFTER_CUT if is_complex else _STD_AFTER_CUT
                return laws.truncated_normal(0.0, std, -2.0, 2.0, dtype)
            if is_complex:
                return laws.disk(self.gain * math.sqrt(2 * variance), dtype)
            bound = self.gain * math.sqrt(3 * variance)
            return laws.uniform(-bound, bound, dtype)
        except ValueError as error:
            raise ValueError(f"{self!r} on shape={shape} is out of range: {error}") from None


@recipe
class VarianceScaling(FanScaled):
    """Mean 0 and variance `scale / fan`.

    `mode` picks the fan: `fan_in`, `fan_out`, `fan_avg` or `fan_geo_avg`. `distribution` is `normal`,
    `uniform`, or `truncated_normal`, which cuts at 2 σ and restores the variance.
    """

    scale: float = checked(arguments.non_negative, default=1.0)
    mode: str = checked(_mode, default="fan_in")
    distribution: str = checked(_distribution, default="normal")


@recipe
class LecunUniform(FanScaled):
    """Uniform with variance `gain² / fan_in` (LeCun et al., 1998)."""

    gain: float = checked(arguments.non_negative, default=1.0)
    mode, distribution = "fan_in", "uniform"


@recipe
class LecunNormal(FanScaled):
    """Normal, not truncated, with variance `gain² / fan_in` (LeCun et al., 1998)."""

    gain: float = checked(arguments.non_negative, default=1.0)
    mode, distribution = "fan_in", "normal"


@recipe
class GlorotUniform(FanScaled):
    """Uniform with variance `2 gain² / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""

    gain: float = checked(arguments.non_negative, default=1.0)
    mode, distribution = "fan_avg", "uniform"


@recipe
class GlorotNormal(FanScaled):
    """Normal, not truncated, with variance `2 gain² / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""

    gain: float = checked(arguments.non_negative, default=1.0)
    mode, distribution = "fan_avg", "normal"


@recipe
class HeUniform(FanScaled):
    """Uniform with variance `2 gain² / fan` (He et al., 2015). The 2 is ReLU's gain already."""

    gain: float = checked(arguments.non_negative, default=1.0)
    mode: str = checked(_mode, default="fan_in")
    scale, distribution = 2.0, "uniform"


@recipe
class HeNormal(FanScaled):
    """Normal, not truncated, with variance `2 gain² / fan` (He et al., 2015). The 2 is ReLU's gain."""

    gain: float = checked(arguments.non_negative, default=1.0)
    mode: str = checked(_mode, default="fan_in")
    scale, distribution = 2.0, "normal"
