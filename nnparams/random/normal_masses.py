"""The normal law's mass on each side of a cut, in decimal arithmetic: libm's `erfc` varies by platform."""

import decimal
import functools
from decimal import Decimal
from typing import NamedTuple

FARTHEST = 1e9
"""How many standard deviations out a cut may begin. Beyond, its mass underflows even a Decimal."""

_CONTEXT = decimal.Context(60, decimal.ROUND_HALF_EVEN, decimal.MIN_EMIN, decimal.MAX_EMAX, traps=[])
_ROOT_TWO_PI = Decimal("2.50662827463100050241576528481104525300698674060993831662992358")
_NEGLIGIBLE = 2.0**-120


class Cut(NamedTuple):
    """The constants of the cut (a, b), with Q = 1 − Φ."""

    p_low: float  # Φ(a) / Φ(b)
    q_high: float  # Q(b) / Q(a)
    d_low: float  # 2Φ(a) − 1
    d_high: float  # 2Φ(b) − 1
    w_offset: float  # −log(4 Φ(b) Q(a))


def _upper_tail(x: Decimal) -> Decimal:
    if x < 0:
        return 1 - _upper_tail(-x)
    if x > 2 * int(FARTHEST):
        return Decimal(0)
    density = (-x * x / 2).exp() / _ROOT_TWO_PI
    if x < 6:  # the series of (Φ(x) − ½) / φ(x)
        term = total = x
        for odd in range(3, 400, 2):
            term *= x * x / odd
            total += term
        return Decimal("0.5") - density * total
    denominator = x  # Laplace's continued fraction
    for depth in range(200, 0, -1):
        denominator = x + depth / denominator
    return density / denominator


@functools.lru_cache(256)
def cut_constants(a: float, b: float) -> Cut:
    with decimal.localcontext(_CONTEXT):
        below_a, above_a, below_b, above_b = (_upper_tail(Decimal(x)) for x in (-a, a, -b, b))
        exact = (
            below_a / below_b,
            above_b / above_a,
            below_a - above_a,
            below_b - above_b,
            -(4 * below_b * above_a).ln(),
        )
        # Dropping what is too small to matter keeps subnormals out of the kernels.
        return Cut(*(float(x) if abs(x) >= _NEGLIGIBLE else 0.0 for x in exact))
