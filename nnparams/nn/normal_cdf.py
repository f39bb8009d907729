"""Φ, the normal distribution function, from array arithmetic alone: NumPy has no `erf`."""

import functools
import math
from typing import Any

import numpy as np

from nnparams.autodiff.operation import operation
from nnparams.devices import Array

# For a ≥ 0, (1 − Φ(a)) exp(a²/2) is close to a short polynomial in t = 1 / (a + _POLE).
_POLE = 4.0
# By item size: the polynomial's degree, and the `a` beyond which Φ rounds to 1.
_FITS = {4: (7, 5.5), 8: (17, 8.5)}


@functools.cache
def _polynomial(itemsize: int) -> tuple[float, list[float]]:
    """The middle of the range of `t`, and the coefficients in `t − middle`, the highest first."""
    degree, reach = _FITS[itemsize]
    middle, radius = (1 / _POLE + 1 / (reach + _POLE)) / 2, (1 / _POLE - 1 / (reach + _POLE)) / 2
    nodes = np.polynomial.chebyshev.chebpts2(degree + 1)
    values = [
        math.erfc(z) * math.exp(z * z) / 2 for z in (1 / (middle + radius * nodes) - _POLE) / math.sqrt(2)
    ]
    coefficients = np.linalg.solve(np.vander(nodes), values)
    return middle, (coefficients / radius ** np.arange(degree, -1, -1)).tolist()


def _bell(x: Any) -> Any:
    with np.errstate(over="ignore"):  # exp(−∞) is the right 0
        return np.exp(x * x * -0.5)


def _forward(x: Array) -> Array:
    middle, (highest, *lower, constant) = _polynomial(x.itemsize)
    t = 1 / (abs(x) + _POLE)
    t -= middle
    tail = t * highest
    for coefficient in lower:
        tail += coefficient
        tail *= t
    tail += constant
    tail *= _bell(x)
    return np.copysign(0.5 - tail, x) + 0.5


normal_cdf = operation(
    "normal_cdf", _forward, lambda g, z, x: _bell(x) * (1 / math.sqrt(math.tau)) * g, reads="x"
)
