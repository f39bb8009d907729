"""Dropout, whose masks come from the same stream as the weights, and so are equal on any device."""

from typing import Any

from nnparams import arguments, devices, init
from nnparams.autodiff import masked, raw
from nnparams.nn.inputs import as_value, in_working_precision
from nnparams.nn.module import Module
from nnparams.random import Generator, RngLike

_UNIFORM = init.Uniform()


@in_working_precision
def _drop(x: Any, p: float, rng: RngLike) -> Any:
    draws = _UNIFORM.generate(x.shape, device=devices.device_of(raw(x)), rng=rng)
    return masked(x, draws >= p) * (1 / (1 - p) if p < 1 else 1)


def dropout(x: Any, /, p: float = 0.5, training: bool = True, *, rng: RngLike = None) -> Any:
    """In training, zero each element with probability `p`, and scale the rest by `1 / (1 − p)`."""
    p = arguments.fraction("p", p)
    return _drop(x, p, rng) if training and p else as_value(x)


class Dropout(Module):
    """`dropout` in training, and nothing in evaluation.

    Masks come from the global generator, or with `rng` from one of the layer's own that it seeds.
    """

    def __init__(self, p: float = 0.5, *, rng: RngLike = None) -> None:
        self.p = arguments.fraction("p", p)
        self.generator = rng if rng is None or isinstance(rng, Generator) else Generator(rng)

    def forward(self, x: Any) -> Any:
        return dropout(x, self.p, self.training, rng=self.generator)
