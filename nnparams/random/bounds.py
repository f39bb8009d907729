"""Which numbers a dtype holds: the range checks, and the rounding of bounds inwards."""

import math
from collections.abc import Callable
from typing import NamedTuple

SMALLEST_MAGNITUDE = 2.0**-60
"""Scales, shifts and bounds above this keep every intermediate normal, so flush-to-zero changes nothing."""


class Precision(NamedTuple):
    digits: int
    smallest: float  # of the nonzero magnitudes that a bound may take
    largest: float

    def _round(self, value: float, to_integer: Callable[[float], int]) -> float:
        spacing = max(math.ldexp(1, math.frexp(value)[1] - self.digits), self.smallest)
        return to_integer(value / spacing) * spacing + 0.0

    def at_least(self, value: float) -> float:
        return self._round(max(value, -self.largest), math.ceil)

    def at_most(self, value: float) -> float:
        return self._round(min(value, self.largest), math.floor)

    def nearest(self, value: float) -> float:
        return self._round(min(max(value, -self.largest), self.largest), round)

    def below(self, value: float) -> float:
        """The last number before `value` rounded, so that `x < value` holds in either precision."""
        nearest = self._round(value, round)
        return self.at_most(math.nextafter(nearest, -math.inf) if nearest else -self.smallest)


PRECISIONS = {
    "float16": Precision(11, 2.0**-24, 65504.0),
    "bfloat16": Precision(8, 2.0**-126, float.fromhex("0x1.fep127")),
    "float32": Precision(24, 2.0**-126, float.fromhex("0x1.fffffep127")),
    "float64": Precision(53, 2.0**-126, float.fromhex("0x1.fffffffffffffp1023")),
}
PRECISIONS |= {"complex64": PRECISIONS["float32"], "complex128": PRECISIONS["float64"]}


def check_magnitude(name: str, value: float) -> None:
    if 0 < abs(value) < SMALLEST_MAGNITUDE:
        raise ValueError(
            f"{name}={value!r} is too small to draw with the same bits everywhere; "
            "use a magnitude of at least 2**-60 (about 8.7e-19)"
        )


def check_range(what: str, dtype: str, reach: float, scale: float = math.inf) -> None:
    """Refuse values that reach so far as to overflow, or whose scale rounds them all to zero."""
    _, smallest, largest = PRECISIONS[dtype]
    if not reach <= largest:
        raise ValueError(
            f"{what} can reach {reach:.4g}, but {dtype} ends at {largest:.5g}; "
            "use smaller values or a wider dtype"
        )
    if scale < smallest:
        raise ValueError(f"{what} is finer than {dtype} can hold; use larger values or a wider dtype")
