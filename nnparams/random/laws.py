"""A distribution as a kernel sees it: a sampler's name and its constants, checked against the dtype."""

import math
import struct
from typing import NamedTuple

import numpy as np

from nnparams.random import bounds

PACKED_LAW_SIZE = 72
_NO_CUT = (0.0,) * 5


class Law(NamedTuple):
    """The values `clip(x × scale + shift, low, high)`, where `x` comes from the sampler."""

    sampler: str
    dtype: str
    scale: float = 0.0
    shift: float = 0.0
    low: float = 0.0
    high: float = 0.0
    cut: tuple[float, ...] = _NO_CUT

    def pack(self) -> bytes:
        """The form that `kernels.job` reads: nine reals of the working type."""
        layout = "=9d" if self.dtype == "float64" else "=9f36x"
        return struct.pack(layout, self.scale, self.shift + 0.0, self.low, self.high, *self.cut)


WORD_DTYPE = np.dtype(np.uint32)
WORDS = Law("words", WORD_DTYPE.name)
"""Philox's own output."""


def _word_bits(dtype: str) -> int:
    return 64 if dtype == "float64" else 32


def _deepest(dtype: str) -> float:
    """A little over −log of the smallest uniform that a word can give."""
    return 0.7 * (_word_bits(dtype) + 1)


def _check_magnitudes(**values: float) -> None:
    for name, value in values.items():
        bounds.check_magnitude(name, value)


def _check_not_empty(what: str, dtype: str, low: float, high: float) -> None:
    if low > high:
        raise ValueError(f"{dtype} has no value inside {what}; widen the range or use a wider dtype")


def uniform(low: float, high: float, dtype: str) -> Law:
    what = f"low={low!r}, high={high!r}"
    centre, radius = low / 2 + high / 2, high / 2 - low / 2
    _check_magnitudes(low=low, high=high)
    bounds.check_magnitude("(high - low) / 2", radius)
    bounds.check_range(what, dtype, max(-low, high), radius)
    precision = bounds.PRECISIONS[dtype]
    first, last = precision.at_least(low), precision.below(high)
    _check_not_empty(what, dtype, first, last)
    return Law("uniform", dtype, math.ldexp(radius, 1 - _word_bits(dtype)), centre, first, last)


def normal(mean: float, std: float, dtype: str) -> Law:
    _check_magnitudes(mean=mean, std=std)
    reach = abs(mean) + std * math.sqrt(2 * _deepest(dtype))
    bounds.check_range(f"mean={mean!r}, std={std!r}", dtype, reach, std)
    return Law("normal", dtype, std, mean)


def truncated_normal(mean: float, std: float, a: float, b: float, dtype: str) -> Law:
    """The normal law inside `[mean + a × std, mean + b × std]`."""
    from nnparams.random.normal_masses import FARTHEST, cut_constants  # decimal is slow to import

    what = f"mean={mean!r}, std={std!r}, cutoff={(a, b)!r}"
    nearest = max(a, -b, 0)
    if nearest > FARTHEST:
        raise ValueError(f"cutoff={(a, b)!r} is too far out; it must begin within {FARTHEST:g} of the mean")
    _check_magnitudes(mean=mean, std=std)
    for end in a, b:
        bounds.check_magnitude("cutoff", end)
        bounds.check_magnitude("cutoff × std", end * std)
    farthest = math.sqrt(nearest * nearest + 2 * _deepest(dtype))
    reach = max(abs(mean + max(a, -farthest) * std), abs(mean + min(b, farthest) * std), std)
    bounds.check_range(what, dtype, reach, std)
    precision = bounds.PRECISIONS[dtype]
    low, high = precision.at_least(mean + a * std), precision.at_most(mean + b * std)
    _check_not_empty(what, dtype, low, high)

    # This choice changes no bit, so libm may make it, with a margin for the kernel's rounding.
    cut = cut_constants(a, b)
    thinnest = min(cut.p_low, cut.q_high)
    widest_w = cut.w_offset + min(-math.log(thinnest) if thinnest else math.inf, _deepest(dtype))
    pieces = 1 + (widest_w > 4.99) + (widest_w > 24.9)
    return Law(f"truncated{pieces}", dtype, std, mean, low, high, cut)
