"""Zeroing elements outright. A product with a mask would make NaN of an infinite gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams.autodiff.dispatch import is_tracked
from nnparams.autodiff.operation import operation
from nnparams.devices import Array

_INTEGERS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def _forward(x: Array, keep: Array) -> Array:
    if type(x) is not np.ndarray or not x.ndim:
        return np.where(keep, x, x.dtype.type(0))
    # A product of the bits is as exact as `where`, which is several times slower on a mask with no pattern.
    return (x.view(_INTEGERS[x.itemsize]) * keep).view(x.dtype)


_masked: Callable[..., Any] = operation(
    "mask", _forward, lambda g, z, x, keep: masked(g, keep), reads="keep", private="keep"
)


def masked(x: Any, keep: Array) -> Any:
    """`x` where `keep` is true, and 0 elsewhere. `keep` is a plain boolean array that nobody changes."""
    return _masked(x, keep) if is_tracked(x) else _forward(x, keep)
