"""Cutting images into the patches that a sliding window sees, and adding patches back.

Images have the shape `(batch, channels, height, width)`, but the batch comes last in memory. Each copy
then moves whole rows of all the images at once, however small they are, and a convolution is one
matrix product whose result is already in that order.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from nnparams import devices
from nnparams.arguments import Shape
from nnparams.autodiff import operation
from nnparams.autodiff.arrays import zeros
from nnparams.devices import Array
from nnparams.nn.inputs import InputError

Pair = tuple[int, int]


class Window(NamedTuple):
    """Each field is `(vertical, horizontal)`. `before` and `after` are the padding."""

    size: Pair
    stride: Pair
    dilation: Pair
    before: Pair
    after: Pair

    def extent(self, axis: int) -> int:
        return self.dilation[axis] * (self.size[axis] - 1) + 1

    def padded(self, shape: Shape) -> list[int]:
        return [self.before[axis] + shape[2 + axis] + self.after[axis] for axis in (0, 1)]

    def positions(self, shape: Shape) -> list[int]:
        """The output's height and width, for images of `shape`."""
        padded = self.padded(shape)
        return [(padded[axis] - self.extent(axis)) // self.stride[axis] + 1 for axis in (0, 1)]


def _canvas(shape: Shape, window: Window, like: Array) -> tuple[Array, Array]:
    """Padded zeros with the batch last, and the view of them that is the images."""
    (batch, channels, height, width), (top, left) = shape, window.before
    canvas = zeros((channels, *window.padded(shape), batch), like.dtype, like)
    return canvas, canvas[:, top : top + height, left : left + width].transpose(3, 0, 1, 2)


def _sliding(canvas: Array, shape: Shape, window: Window) -> Array:
    """A view of shape `(channels, window's height and width, output's height and width, batch)`."""
    channel, row, column, image = canvas.strides
    within = row * window.dilation[0], column * window.dilation[1]
    between = row * window.stride[0], column * window.stride[1]
    return devices.array_module(canvas).lib.stride_tricks.as_strided(
        canvas,
        (shape[1], *window.size, *window.positions(shape), shape[0]),
        (channel, *within, *between, image),
    )


def _unfold_forward(x: Array, window: Window, fill: float) -> Array:
    if any(window.before + window.after):
        canvas, images = _canvas(x.shape, window, x)
        if fill:
            canvas.fill(fill)
        images[...] = x
    else:
        canvas = devices.array_module(x).ascontiguousarray(x.transpose(1, 2, 3, 0))
    view = _sliding(canvas, x.shape, window)
    channels, height, width, rows, columns, batch = view.shape
    return view.copy().reshape(channels, height * width, rows * columns * batch)


def _fold_forward(patches: Array, shape: Shape, window: Window) -> Array:
    canvas, images = _canvas(shape, window, patches)
    view = _sliding(canvas, shape, window)
    patches = patches.reshape(view.shape)
    if all(window.stride[axis] >= window.extent(axis) for axis in (0, 1)):  # no pixel is seen twice
        view[...] = patches
    else:
        for row, column in itertools.product(*map(range, window.size)):
            pixels = view[:, row, column]
            pixels += patches[:, row, column]
    return images


_unfold: Callable[..., Any] = operation(
    "unfold", _unfold_forward, lambda g, z, x, window, _: _fold(g, x.shape, window), reads=""
)
_fold: Callable[..., Any] = operation(
    "fold", _fold_forward, lambda g, z, x, _, window: _unfold(g, window, 0), reads=""
)


def map_patches(x: Any, window: Window, fill: float, function: Callable[[Any], Any]) -> Any:
    """New images, from a function that takes `(channels, pixels, patches)` to `(channels, patches)`."""
    if x.ndim not in (3, 4):
        raise InputError(f"the input has shape {x.shape}; give it (batch, channels, height, width)")
    images = x[None] if x.ndim == 3 else x
    rows, columns = window.positions(images.shape)
    if min(rows, columns) < 1:
        raise InputError(
            f"the input has shape {x.shape}, too small for a window that spans "
            f"{(window.extent(0), window.extent(1))}; add padding, or use larger images"
        )
    result = function(_unfold(images, window, fill))
    result = result.reshape(len(result), rows, columns, len(images)).transpose(3, 0, 1, 2)
    return result[0] if x.ndim == 3 else result
