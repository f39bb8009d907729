"""A distribution as a kernel sees it: a sampler's name and its constants, checked against the dtype."""

import math
import struct
from typing import NamedTuple

import numpy as np

from nnparams import dtypes
from nnparams.random import bounds

PACKED_LAW_SIZE = 72
NARROWEST_COMPLEX_CUT = 0.05  # below it, float32 keeps too few digits of the folded modulus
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
    reach: float = 0.0
    """No value is larger."""
    width: float = 0.0
    """The standard deviation or the radius, as the user would give it."""

    def pack(self) -> bytes:
        """The form that `kernels.job` reads: nine reals of the working type."""
        layout = "=9d" if self.dtype == "float64" else "=9f36x"
        return struct.pack(layout, self.scale, self.shift + 0.0, self.low, self.high, *self.cut)


WORD_DTYPE = np.dtype(np.uint32)
WORDS = Law("words", WORD_DTYPE.name)
"""Philox's own output."""

# These three have no kernel of their own.
CONSTANT, DISK, CUT_MODULUS = "constant", "disk", "cut_modulus"


def _word_bits(dtype: str) -> int:
    return 64 if dtype in ("float64", "complex128") else 32


def _deepest(dtype: str) -> float:
    """A little over −log of the smallest uniform that a word can give."""
    return 0.7 * (_word_bits(dtype) + 1)


def _check_magnitudes(**values: float) -> None:
    for name, value in values.items():
        bounds.check_magnitude(name, value)


def _check_not_empty(what: str, dtype: str, low: float, high: float) -> None:
    if low > high:
        raise ValueError(f"{dtype} has no value inside {what}; widen the range or use a wider dtype")


def constant(value: float, dtype: str) -> Law:
    bounds.check_range(f"the constant {value!r}", dtype, abs(value))
    return Law(CONSTANT, dtype, shift=value + 0.0, reach=abs(value))


def uniform(low: float, high: float, dtype: str) -> Law:
    if low == high:
        return constant(low, dtype)
    what = f"low={low!r}, high={high!r}"
    centre, radius = low / 2 + high / 2, high / 2 - low / 2
    _check_magnitudes(low=low, high=high)
    bounds.check_magnitude("(high - low) / 2", radius)
    bounds.check_range(what, dtype, max(-low, high), radius)
    precision = bounds.PRECISIONS[dtype]
    first, last = precision.at_least(low), precision.below(high)
    _check_not_empty(what, dtype, first, last)
    scale = math.ldexp(radius, 1 - _word_bits(dtype))
    return Law("uniform", dtype, scale, centre, first, last, reach=max(-low, high), width=radius)


def disk(radius: float, dtype: str) -> Law:
    """Uniform on the complex numbers of modulus up to `radius`."""
    bounds.check_magnitude("radius", radius)
    bounds.check_range(f"radius={radius!r}", dtype, radius)
    return Law(DISK, dtype, radius, reach=radius, width=radius) if radius else constant(0.0, dtype)


def normal(mean: float, std: float, dtype: str) -> Law:
    if not std:
        return constant(mean, dtype)
    _check_magnitudes(mean=mean, std=std)
    reach = abs(mean) + std * math.sqrt(2 * _deepest(dtype))
    bounds.check_range(f"mean={mean!r}, std={std!r}", dtype, reach, std)
    return Law("normal", dtype, std, mean, reach=reach, width=std)


def truncated_normal(mean: float, std: float, a: float, b: float, dtype: str) -> Law:
    """The normal law inside `[mean + a × std, mean + b × std]`."""
    from nnparams.random.normal_masses import FARTHEST, cut_constants  # decimal is slow to import

    if not std:
        return constant(mean, dtype)
    if dtype in dtypes.COMPLEX_NAMES:
        return _cut_modulus(normal(mean, std, dtype), a, b)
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
    return Law(f"truncated{pieces}", dtype, std, mean, low, high, cut, reach, std)


def _cut_modulus(law: Law, a: float, b: float) -> Law:
    if a != -b or b < NARROWEST_COMPLEX_CUT:
        raise ValueError(
            f"cutoff={(a, b)!r} does not suit {law.dtype}, whose cut is on the modulus; "
            f"pass one number, of at least {NARROWEST_COMPLEX_CUT}"
        )
    return law if b * b > _deepest(law.dtype) else law._replace(sampler=CUT_MODULUS, cut=(b, *_NO_CUT[1:]))


def scaled(law: Law, factor: float, dtype: str, what: str) -> Law:
    """`factor` × a law of `dtype`'s working type, and then rounded to `dtype`."""
    size = abs(factor)
    if not size or law.sampler == CONSTANT:
        return constant(law.shift * factor, dtype)
    for magnitude in law.width * size, law.shift * factor:
        bounds.check_magnitude(f"the scale or shift of {what}", magnitude)
    bounds.check_range(what, dtype, law.reach * size, law.width * size)
    wide, narrow = bounds.PRECISIONS[law.dtype], bounds.PRECISIONS[dtype]
    low, high = sorted(narrow.nearest(wide.nearest(end * factor)) for end in (law.low, law.high))
    return Law(
        law.sampler, dtype, law.scale * factor, law.shift * factor, low, high, law.cut,
        law.reach * size, law.width * size,
    )  # fmt: skip


def opened(law: Law, at_low: bool, at_high: bool) -> Law:
    """A uniform law that stops short of either bound, by the step between its values there."""
    precision = bounds.PRECISIONS[law.dtype]
    step = math.ldexp(law.width, -precision.digits)
    low = precision.at_least(max(law.low + step, math.nextafter(law.low, math.inf))) if at_low else law.low
    high = (
        precision.at_most(min(law.high - step, math.nextafter(law.high, -math.inf))) if at_high else law.high
    )
    return law._replace(low=low, high=high) if low <= high else law
