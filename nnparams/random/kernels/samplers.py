"""Each law, once: from a pair of random words to a pair of values. `docs/stream.md` specifies them."""

import math

from nnparams.random.kernels import coefficients
from nnparams.random.kernels.intrinsics import (
    by_width,
    fma,
    from_bits,
    horner,
    like,
    signed,
    sqrt,
    to_bits,
    to_real,
)
from nnparams.random.kernels.lowering import Function, inlined

Pair = tuple[float, float]
Cut = tuple[float, float, float, float, float]

LN2 = 0.6931471805599453
_log_series = horner(coefficients.LOG)
_sine_series = horner(coefficients.SINE)
_cosine_series = horner(coefficients.COSINE)
_centre = horner(coefficients.CENTRE)
_shoulder = horner(coefficients.SHOULDER)
_tail = horner(coefficients.TAIL)


@inlined
def fraction(integer: int) -> float:
    """`(integer + ½) / 2^width`: for a word, a point of (0, 1]."""
    real = to_real(integer)
    return fma(real, by_width(real, 2.0**-32, 2.0**-64), by_width(real, 2.0**-33, 2.0**-65))


@inlined
def _reduce(x: float) -> Pair:
    """`(e, t)` such that `x = 2^e × (1 + t)`, with `1 + t` in [√½, √2)."""
    bits = to_bits(x)
    digits = by_width(bits, 23, 52)
    exponent = like(bits, like(bits, bits - by_width(bits, 0x3F3504F3, 0x3FE6A09E667F3BCD)) >> digits)
    return to_real(exponent), from_bits(like(bits, bits - (exponent << digits))) - like(x, 1)


@inlined
def _log_of_parts(exponent: float, t: float) -> float:
    return fma(exponent, LN2, fma(_log_series(t) * t, t, t))


@inlined
def log(x: float) -> float:
    exponent, t = _reduce(x)
    return _log_of_parts(exponent, t)


@inlined
def _radius(word: int) -> float:
    """`√(−2 log u)`."""
    exponent, t = _reduce(fraction(word))
    # Near 1, rounding u loses the digits of u − 1, which the word read as signed still has.
    t = fraction(signed(word)) if exponent == like(t, 0) else t
    return sqrt(like(t, -2) * _log_of_parts(exponent, t))


@inlined
def _direction(word: int) -> Pair:
    """A point of half the unit circle: the second bit picks a quadrant, and those below it an angle."""
    bits = signed(word)
    steps = to_real(like(bits, bits << 2 | 2))
    angle = steps * by_width(steps, math.pi * 2.0**-33, math.pi * 2.0**-65)
    square = angle * angle
    sine, cosine = fma(_sine_series(square) * square, angle, angle), fma(_cosine_series(square), square, 1.0)
    x, y = (sine, cosine) if like(bits, bits << 1) < 0 else (cosine, sine)
    return x, y


@inlined
def words(first: int, second: int, cut: Cut) -> tuple[int, int]:
    return first, second


@inlined
def uniform(first: int, second: int, cut: Cut) -> Pair:
    """The words as signed numbers. The law's scale brings them into range."""
    return to_real(signed(first)), to_real(signed(second))


@inlined
def normal(first: int, second: int, cut: Cut) -> Pair:
    """Box and Muller's transform. The second word's top bit picks the half of the circle."""
    radius = _radius(first)
    radius = -radius if signed(second) < 0 else radius
    x, y = _direction(second)
    return radius * x, radius * y


def truncated(pieces: int) -> Function:
    """The truncated normal by inversion. A cut that reaches fewer pieces gets the same bits sooner."""

    @inlined
    def quantile(word: int, cut: Cut) -> float:
        p_low, q_high, d_low, d_high, w_offset = cut
        u, v = fraction(word), fraction(like(word, ~word))
        w = w_offset - log(fma(p_low, v, u) * fma(q_high, u, v))
        ratio = _centre(w - like(w, 2.5))
        if pieces > 1 and w >= like(w, 5):
            ratio = _shoulder(sqrt(w) - like(w, 3.5))
        if pieces > 2 and w >= like(w, 25):
            ratio = sqrt(fma(w, 2.0, _tail(like(w, 1) / sqrt(sqrt(w)) - like(w, 0.25)) - log(w)))
        return fma(d_low, v, d_high * u) * ratio

    @inlined
    def sample(first: int, second: int, cut: Cut) -> Pair:
        return quantile(first, cut), quantile(second, cut)

    return sample


SAMPLERS = {
    "words": words,
    "uniform": uniform,
    "normal": normal,
    **{f"truncated{pieces}": truncated(pieces) for pieces in (1, 2, 3)},
}
