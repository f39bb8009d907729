"""How large a tensor starts: from its law where it has one, and otherwise from a sample."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnparams.arguments import Shape, Window
from nnparams.diagnostics.growth import Growth
from nnparams.diagnostics.probing import root_mean_square
from nnparams.init import Initializer
from nnparams.random import Key

_SAMPLE, _MOST_DRAWS = 1 << 16, 256
_SLABS = 24  # equal blocks, as of gates, then get equal shares
_NOISE = 0.04


class Scale(NamedTuple):
    size: float
    """The root mean square."""
    is_exact: bool


def scale_of(initializer: Initializer, shape: Shape) -> Scale:
    if not initializer._overrides and (law := initializer._law(shape, "float64")):
        return Scale(math.hypot(law.shift, law.width / math.sqrt(3 if law.sampler == "uniform" else 1)), True)
    # A user's own initializer may be mutable, or have no hash.
    return (_drawn.__wrapped__ if initializer._overrides else _drawn)(initializer, shape)


@functools.lru_cache(256)  # a model has many layers of few sizes
def _drawn(initializer: Initializer, shape: Shape) -> Scale:
    def draw(key: Key, windows: list[Window]) -> list[np.ndarray]:
        return [initializer.generate(shape, device="cpu", rng=key, window=window) for window in windows]

    return sampled(draw, shape, initializer.random, initializer.is_local)


def sampled(
    draw: Callable[[Key, list[Window]], list[np.ndarray]], shape: Shape, is_random: bool, is_local: bool
) -> Scale:
    """From fixed keys and evenly spaced rows, so that every rank finds the same."""
    size, whole = math.prod(shape), tuple(slice(0, side) for side in shape)
    if not size:
        return Scale(0, True)
    windows = [whole]
    if is_local and size > _SAMPLE and shape[0] > _SLABS:
        rows = math.ceil(_SAMPLE * shape[0] / (_SLABS * size))
        starts = ((2 * slab + 1) * (shape[0] - rows) // (2 * _SLABS) for slab in range(_SLABS))
        windows = [(slice(start, start + rows), *whole[1:]) for start in starts]
    draws = min(math.ceil(_SAMPLE / size), _MOST_DRAWS) if is_random else 1
    parts = [part.ravel() for number in range(draws) for part in draw(Key(0)[number], windows)]
    return Scale(root_mean_square(abs(np.concatenate(parts)).astype(np.float64)), False)


def factor(own: Scale, base: Scale, growth: Growth) -> float:
    """What brings a tensor from its own scale to muP's. Rounding keeps noise out of the weights' bits."""
    if not (own.size and base.size):
        return 1.0
    ratio = base.size / own.size
    if not (own.is_exact and base.is_exact):
        usual = 1, math.sqrt(growth.inputs), math.sqrt(growth.outputs), growth.inputs
        nearest = min(usual, key=lambda each: abs(ratio / each - 1))
        ratio = nearest if abs(ratio / nearest - 1) < _NOISE else float(f"{ratio:.2g}")
    return float(f"{ratio * growth.scale:.12g}")
