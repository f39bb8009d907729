"""Independent draws from a law that the user spells out."""

from dataclasses import dataclass
from typing import Any

from nnparams import arguments, dtypes
from nnparams.init.base import Initializer
from nnparams.init.block import Block
from nnparams.random import laws
from nnparams.random.launch import Writer


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Uniform(Initializer):
    """Uniform on `[low, high)`. No value equals `high`, even after rounding to the dtype."""

    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        low, high = arguments.real("low", self.low), arguments.real("high", self.high)
        if low >= high:
            raise ValueError(f"low={self.low!r} must be below high={self.high!r}; swap or separate them")
        self._settle(low=low, high=high)

    def writer(self, block: Block) -> Writer:
        return block.sampler(laws.uniform(self.low, self.high, dtypes.name(block.dtype)))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Normal(Initializer):
    """N(mean, std²), with tails to 6.7 σ, or to 9.4 σ in float64."""

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        self._settle(mean=arguments.real("mean", self.mean), std=arguments.positive("std", self.std))

    def writer(self, block: Block) -> Writer:
        return block.sampler(laws.normal(self.mean, self.std, dtypes.name(block.dtype)))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TruncatedNormal(Initializer):
    """N(mean, std²), cut to `cutoff`: `c` or `(lower, upper)`, in `std`s from the mean.

    `std` is that of the normal before the cut. An end may be far out, or infinite.
    """

    mean: float = 0.0
    std: float = 1.0
    cutoff: float | tuple[float, float] = 2.0

    def __post_init__(self) -> None:
        given: Any = self.cutoff
        self._settle(mean=arguments.real("mean", self.mean), std=arguments.positive("std", self.std))
        if not arguments.is_sequence(given):
            self._settle(cutoff=arguments.real("cutoff", given, finite=False))
        elif len(given) == 2:
            self._settle(cutoff=tuple(arguments.real("cutoff", end, finite=False) for end in given))
        else:
            raise TypeError(f"cutoff={given!r} is not a cut; pass a number or (lower, upper)")
        lower, upper = self._ends
        if lower >= upper:
            raise ValueError(f"cutoff={given!r} is empty; pass a positive number, or lower < upper")

    @property
    def _ends(self) -> tuple[float, float]:
        return self.cutoff if isinstance(self.cutoff, tuple) else (-self.cutoff, self.cutoff)

    def writer(self, block: Block) -> Writer:
        return block.sampler(
            laws.truncated_normal(self.mean, self.std, *self._ends, dtypes.name(block.dtype))
        )
