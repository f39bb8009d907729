"""Dropout, whose masks come from the same stream as the weights, and so are equal on any device."""

from typing import Any

import numpy as np

from nnparams import arguments, devices, jit
from nnparams.autodiff import Variable, raw
from nnparams.autodiff.variable import is_result, is_view
from nnparams.nn.fusing import fused, where
from nnparams.nn.inputs import as_value, in_working_precision
from nnparams.nn.module import Module
from nnparams.random import Generator, Key, RngLike
from nnparams.random.kernels.philox import word_at


def _is_kept(position: jit.Value, key: Any, p: jit.Value) -> jit.Value:
    """Whether the element's float32 draw from `Uniform()` is at least `p`."""
    draw = jit.fma(word_at(position, key).to(jit.INT32).to(jit.FLOAT32), 2.0**-32, 0.5)
    return jit.at_most(draw, 1 - 2.0**-24) >= p


def _masked(x: Any, keep: Any, scale: Any) -> Any:
    return where(keep, x * scale, 0)


_draw_mask = jit.elementwise(_is_kept, width=64)
_apply_mask = fused("dropout", _masked, lambda g, keep, scale: _masked(g, keep, scale), private="keep")


@in_working_precision
def _drop(x: Any, p: float, rng: RngLike) -> Any:
    data = raw(x)
    xp = devices.array_module(data)
    keep = _draw_mask(jit.indices(), Key(rng).digest, p, out=xp.empty(data.shape, bool))
    if not data.flags.c_contiguous:  # neighbours share Philox's blocks only in row-major order
        drawn, keep = keep, np.empty_like(data, bool)
        keep[...] = drawn
    return _apply_mask(x, keep, 1 / (1 - p) if p < 1 else 1.0)


def dropout(x: Any, /, p: float = 0.5, training: bool = True, *, rng: RngLike = None) -> Any:
    """In training, zero each element with probability `p`, and scale the rest by `1 / (1 − p)`."""
    p = arguments.fraction("p", p)
    if training and p:
        return _drop(x, p, rng)
    x = as_value(x)
    # In training, `+=` on the result leaves the argument alone, and so it must in evaluation.
    if p and devices.is_array(x):
        return devices.copy_of(x, "K")
    return x.copy() if p and type(x) is Variable and (is_view(x) or not is_result(x)) else x


class Dropout(Module):
    """`dropout` in training, and nothing in evaluation.

    Masks come from the global generator, or with `rng` from one of the layer's own that it seeds.
    """

    def __init__(self, p: float = 0.5, *, rng: RngLike = None) -> None:
        self.p = arguments.fraction("p", p)
        self.generator = rng if rng is None or isinstance(rng, Generator) else Generator(rng)

    def forward(self, x: Any) -> Any:
        return dropout(x, self.p, self.training, rng=self.generator)
