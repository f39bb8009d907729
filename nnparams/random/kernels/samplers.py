"""Each law, once: from a pair of random words to a pair of values. `docs/stream.md` specifies them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnparams.jit.control import rarely
from nnparams.jit.maths import by_width, fma, horner, log_of_parts, log_parts, sqrt, to_real
from nnparams.jit.values import Value, integer, where
from nnparams.random.kernels import coefficients

Pair = tuple[Value, Value]
Cut = Sequence[Value]


class Sampler(NamedTuple):
    sample: Callable[[Value, Value, Cut], Pair]
    bounded: bool
    """Whether values are clipped to the law's `low` and `high`."""
    scaled: bool = True
    """Whether they are reals that take the law's `scale` and `shift`."""


def _signed(word: Value) -> Value:
    return word.to(integer(word.type.bits))


def _fraction(whole: Value) -> Value:
    """`(whole + ½) / 2^width`: for a word, a point of (0, 1]."""
    return fma(to_real(whole), 2.0**-whole.type.bits, 2.0 ** -(whole.type.bits + 1))


def _log(x: Value) -> Value:
    """Of a number that is known to be positive and normal."""
    return log_of_parts(*log_parts(x))


def _radius(word: Value) -> Value:
    """`√(−2 log u)`."""
    exponent, t = log_parts(_fraction(word))
    # Near 1, rounding u loses the digits of u − 1, which the word read as signed still has.
    return sqrt(-2 * log_of_parts(exponent, where(exponent == 0, _fraction(_signed(word)), t)))


def _direction(word: Value) -> Pair:
    """A point of half the unit circle: the second bit picks a quadrant, and those below it an angle."""
    bits = _signed(word)
    angle = to_real(bits << 2 | 2) * (math.pi * by_width(bits, 2.0**-33, 2.0**-65))
    square = angle * angle
    sine = fma(horner(coefficients.SINE, square) * square, angle, angle)
    cosine = fma(horner(coefficients.COSINE, square), square, 1.0)
    swapped = bits << 1 < 0
    return where(swapped, sine, cosine), where(swapped, cosine, sine)


def uniform(first: Value, second: Value, cut: Cut) -> Pair:
    """The words as signed numbers. The law's scale brings them into range."""
    return to_real(_signed(first)), to_real(_signed(second))


def normal(first: Value, second: Value, cut: Cut) -> Pair:
    """Box and Muller's transform. The second word's top bit picks the half of the circle."""
    radius = _radius(first)
    radius = where(_signed(second) < 0, -radius, radius)
    x, y = _direction(second)
    return radius * x, radius * y


def _quantile(pieces: int, word: Value, cut: Cut) -> Value:
    p_low, q_high, d_low, d_high, w_offset = cut
    u, v = _fraction(word), _fraction(~word)
    w = w_offset - _log(fma(p_low, v, u) * fma(q_high, u, v))

    def tail() -> Value:
        return sqrt(fma(w, 2.0, horner(coefficients.TAIL, 1 / sqrt(sqrt(w)) - 0.25) - _log(w)))

    ratio = horner(coefficients.CENTRE, w - 2.5)
    if pieces > 1:
        ratio = rarely(w >= 5, lambda: horner(coefficients.SHOULDER, sqrt(w) - 3.5), ratio)
    if pieces > 2:
        ratio = rarely(w >= 25, tail, ratio)
    return fma(d_low, v, d_high * u) * ratio


def truncated(pieces: int, first: Value, second: Value, cut: Cut) -> Pair:
    """The truncated normal by inversion. A cut that reaches fewer pieces gets the same bits sooner."""
    return _quantile(pieces, first, cut), _quantile(pieces, second, cut)


SAMPLERS = {
    "words": Sampler(lambda first, second, cut: (first, second), bounded=False, scaled=False),
    "uniform": Sampler(uniform, bounded=True),
    "normal": Sampler(normal, bounded=False),
    **{f"truncated{n}": Sampler(functools.partial(truncated, n), bounded=True) for n in (1, 2, 3)},
}
