"""Functions of float32 and float64 values, with no library and no branch.

They are made of correctly rounded steps, so they give the same bits on every device.
"""

import math

from nnparams.jit import coefficients
from nnparams.jit.coefficients import Polynomial
from nnparams.jit.values import REALS, Operand, Value, constant, integer, intrinsic, unify, where

_LN2 = 0.6931471805599453


def by_width(x: Value, narrow: float, wide: float) -> float:
    """`narrow` if `x` has 32 bits, and `wide` if it has 64."""
    return narrow if x.type.bits == 32 else wide


def to_bits(x: Value) -> Value:
    return x.view(integer(x.type.bits))


def from_bits(bits: Value) -> Value:
    return bits.view(REALS[bits.type.bits])


def to_real(whole: Value) -> Value:
    """The nearest float of the same width."""
    return whole.to(REALS[whole.type.bits])


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a × b + c`, rounded once. Nothing else is ever fused."""
    return intrinsic("fma", a, b, c)


def sqrt(x: Operand) -> Value:
    return intrinsic("sqrt", x)


def copysign(magnitude: Operand, sign: Operand) -> Value:
    return intrinsic("copysign", magnitude, sign)


def at_least(x: Operand, low: Operand) -> Value:
    """`maximum` in one instruction, for a bound that is not NaN."""
    return where(x < low, low, x)


def at_most(x: Operand, high: Operand) -> Value:
    return where(x > high, high, x)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger, or NaN if either is."""
    a, b = unify(a, b)
    return where(b != b, b, at_least(a, b))


def minimum(a: Operand, b: Operand) -> Value:
    a, b = unify(a, b)
    return where(b != b, b, at_most(a, b))


def flushed(x: Value) -> Value:
    """`x`, or 0 if it is within a factor of 2²⁶ of the subnormals, on which CPUs are many times slower.

    The margin keeps its products with a rate or a decay normal too.
    """
    return where(abs(x) < by_width(x, 2.0**-100, 2.0**-996), 0, x)


def horner(polynomial: Polynomial, x: Value) -> Value:
    total: Operand
    total, *rest = polynomial.float32 if x.type.bits == 32 else polynomial.float64
    for coefficient in rest:
        total = fma(total, x, coefficient)
    return total


def _digits(x: Value) -> int:
    return int(by_width(x, 23, 52))


def log_parts(x: Value) -> tuple[Value, Value]:
    """`(e, t)` such that a positive, normal `x` is `2^e × (1 + t)`, with `1 + t` in [√½, √2)."""
    bits = to_bits(x)
    exponent = (bits - by_width(x, 0x3F3504F3, 0x3FE6A09E667F3BCD)) >> _digits(x)
    return to_real(exponent), from_bits(bits - (exponent << _digits(x))) - 1


def log_of_parts(exponent: Value, t: Value) -> Value:
    return fma(exponent, _LN2, fma(horner(coefficients.LOG, t) * t, t, t))


def log(x: Value) -> Value:
    subnormal = x < by_width(x, 2.0**-126, 2.0**-1022)
    exponent, t = log_parts(x * where(subnormal, 2.0**54, constant(1, x.type)))
    result = log_of_parts(where(subnormal, exponent - 54, exponent), t)
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, -math.inf, constant(math.nan, x.type)))


def log1p(x: Value) -> Value:
    whole = 1 + x
    lost = where((whole > 0) & (whole < math.inf), (x - (whole - 1)) / whole, 0)
    return where(whole == 1, x, log(whole) + lost)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """`(n, p)` such that `exp(x)` is `2^n × (1 + p)`, for an `x` of at most a few thousand."""
    rounder = constant(1.5 * 2.0 ** _digits(x), x.type)  # leaves a sum's integer part in its low bits
    shifted = fma(x, 1 / _LN2, rounder)
    n = shifted - rounder
    r = fma(n, by_width(x, 1.904654299957768e-09, -2.3190468138462996e-17), fma(n, -_LN2, x))
    return to_bits(shifted) - to_bits(rounder), fma(horner(coefficients.EXP, r) * r, r, r)


def _power_of_two(n: Value) -> Value:
    return from_bits((n + by_width(n, 127, 1023)) << _digits(n))


def _below_overflow(x: Value) -> Value:
    return at_most(x, by_width(x, 89, 710))


def exp(x: Value) -> Value:
    vanishes = x < by_width(x, -104, -746)  # a masked logit must not take the slow road of an underflow
    n, p = _exp_parts(where(vanishes, 0, _below_overflow(x)))
    half = _power_of_two(n >> 1)  # 2^n itself may be out of range
    return where(vanishes, 0, fma(p, half, half) * _power_of_two(n - (n >> 1)))


def expm1(x: Value) -> Value:
    n, p = _exp_parts(at_least(_below_overflow(x), -40))
    half = _power_of_two(n - 1)
    return where(n == 0, copysign(p, x), 2 * fma(p, half, half - 0.5))


def tanh(x: Value) -> Value:
    grown = expm1(2 * at_most(abs(x), 20))
    return copysign(grown / (grown + 2), x)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def _bell(x: Value) -> Value:
    """`exp(−x²/2)`, with the square's rounding error put back."""
    a = at_most(abs(x), 40)
    power = -0.5 * a * a
    rough = exp(power)
    return fma(rough, fma(-0.5 * a, a, -power), rough)


def normal_pdf(x: Value) -> Value:
    return _bell(x) * (1 / math.sqrt(math.tau))


def normal_cdf(x: Value) -> Value:
    """Φ, with a small relative error far into the lower tail."""
    t = 4 / (at_most(abs(x), 40) + 4)
    tail = horner(coefficients.MILLS, t - 0.5) * t * _bell(x)
    return where(x < 0, tail, 1 - tail)
