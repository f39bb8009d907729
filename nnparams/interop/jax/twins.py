"""A Flax parameter as its PyTorch twin has it, and how a shard of the one is drawn from the other."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnparams import init
from nnparams.arguments import Shape, Window
from nnparams.init.fans import Axes
from nnparams.random import Key


class Twin(NamedTuple):
    """A parameter of a PyTorch layer, and where a Flax parameter lies in it."""

    name: str
    merged: tuple[Shape, ...]
    """The Flax parameter's shape, with the axes that are one in PyTorch put together."""
    order: tuple[int, ...]
    """For each of PyTorch's axes, its place in `merged`."""
    default: init.Initializer | None = None
    axes: Axes | None = Axes()
    block: int = 0
    blocks: int = 1
    """The Flax parameter is one of this many blocks along PyTorch's first axis."""
    flipped: tuple[int, ...] = ()
    """The places in `merged` that run backwards."""
    flax_constant: float | None = None
    """What Flax fills the parameter with by default, unless it draws it."""

    @classmethod
    def same(cls, name: str, shape: Shape, default: init.Initializer | None, axes: Axes | None) -> "Twin":
        """A parameter that has the same axes in both."""
        return cls(name, tuple((size,) for size in shape), tuple(range(len(shape))), default, axes)

    @property
    def flax_shape(self) -> Shape:
        return tuple(itertools.chain(*self.merged))

    @property
    def shape(self) -> Shape:
        sizes = [math.prod(self.merged[place]) for place in self.order]
        return tuple(size if axis else size * self.blocks for axis, size in enumerate(sizes))

    def fill(self, out: np.ndarray, window: Window, initializer: init.Initializer, key: Key) -> None:
        """Write the Flax parameter's `window` to the row-major `out`, through transposed views of it."""
        spans, shape = iter(window), self.shape
        runs = [_runs(sizes, tuple(itertools.islice(spans, len(sizes)))) for sizes in self.merged]
        grouped = iter(out.shape)
        out = out.reshape([math.prod(itertools.islice(grouped, len(sizes))) for sizes in self.merged])
        for piece in itertools.product(*runs):
            view = out[tuple(target for target, _ in piece)] if piece else out
            view = np.flip(view, self.flipped) if self.flipped else view
            source = [self._span(place, piece[place][1]) for place in self.order]
            initializer.fill_window(view.transpose(self.order), shape, tuple(source), rng=key)

    def _span(self, place: int, span: slice) -> slice:
        size = math.prod(self.merged[place])
        start, stop = (
            (size - span.stop, size - span.start) if place in self.flipped else (span.start, span.stop)
        )
        offset = self.block * size if place == self.order[0] else 0
        return slice(offset + start, offset + stop)


def _runs(sizes: Shape, window: Window) -> Iterator[tuple[slice, slice]]:
    """Each unbroken run of a window, once flattened: where it lies in the window, and in the whole."""
    cut = max((axis for axis, size in enumerate(sizes) if window[axis] != slice(0, size)), default=0)
    length = math.prod(span.stop - span.start for span in window[cut:])
    outer = itertools.product(*(range(span.start, span.stop) for span in window[:cut]))
    for number, index in enumerate(outer):
        start = 0
        for size, at in zip(sizes, (*index, *(span.start for span in window[cut:])), strict=True):
            start = start * size + at
        yield slice(number * length, (number + 1) * length), slice(start, start + length)
