"""Independent draws from a law that the user spells out."""

from collections.abc import Sequence
from typing import Any

from nnparams import arguments
from nnparams.arguments import Shape
from nnparams.init.base import Initializer
from nnparams.init.recipes import checked, recipe
from nnparams.random import laws
from nnparams.random.laws import Law


@recipe
class Uniform(Initializer):
    """Uniform on `[low, high)`. No value equals `high`, even after rounding, unless `low` does."""

    low: float = checked(arguments.real, default=0.0)
    high: float = checked(arguments.real, default=1.0)

    def __post_init__(self) -> None:
        low, high = self.low, self.high  # as they were typed
        super().__post_init__()
        if self.low > self.high:
            raise ValueError(f"low={low!r} must be below high={high!r}, or equal to it; swap them")

    def _law(self, shape: Shape, dtype: str) -> Law:
        return laws.uniform(self.low, self.high, dtype)


@recipe
class Normal(Initializer):
    """N(mean, std²), with tails to 6.7 σ, or to 9.4 σ in float64."""

    mean: float = checked(arguments.real, default=0.0)
    std: float = checked(arguments.non_negative, default=1.0)

    def _law(self, shape: Shape, dtype: str) -> Law:
        return laws.normal(self.mean, self.std, dtype)


def _ends(cutoff: float | Sequence[float]) -> tuple[float, float]:
    return (cutoff[0], cutoff[1]) if isinstance(cutoff, Sequence) else (-cutoff, cutoff)


def _cutoff(name: str, given: Any) -> float | tuple[float, ...]:
    cutoff: float | tuple[float, ...]
    if not arguments.is_sequence(given):
        cutoff = arguments.real(name, given, finite=False)
    elif len(given) == 2:
        cutoff = tuple(arguments.real(name, end, finite=False) for end in given)
    else:
        raise TypeError(f"{name}={given!r} is not a cut; pass a number or (lower, upper)")
    lower, upper = _ends(cutoff)
    if lower >= upper:
        raise ValueError(f"{name}={given!r} is empty; pass a positive number, or lower < upper")
    return cutoff


@recipe
class TruncatedNormal(Initializer):
    """N(mean, std²), cut to `cutoff`: `c` or `(lower, upper)`, in `std`s from the mean.

    `std` is that of the normal before the cut. An end may be far out, or infinite.
    """

    mean: float = checked(arguments.real, default=0.0)
    std: float = checked(arguments.non_negative, default=1.0)
    cutoff: float | Sequence[float] = checked(_cutoff, default=2.0)

    def _law(self, shape: Shape, dtype: str) -> Law:
        return laws.truncated_normal(self.mean, self.std, *_ends(self.cutoff), dtype)
