"""Layers that reduce each window of each channel to one number."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import arguments, dtypes
from nnparams.autodiff import operation, raw
from nnparams.autodiff.arrays import beside, cast, on_device_of
from nnparams.devices import Array
from nnparams.nn.inputs import as_value, in_working_precision
from nnparams.nn.module import Module
from nnparams.nn.sliding import channelwise
from nnparams.nn.sliding.windows import (
    Pair,
    Stencil,
    as_batch,
    as_images,
    as_rows,
    extent,
    new_rows,
    window_over,
)


def _largest_forward(x: Array, window: Stencil) -> tuple[Array, Array]:
    sizes = x.shape[1], window.positions, window.batch
    out, chosen = new_rows(x, *sizes), new_rows(x, *sizes, np.dtype("i1" if window.taps <= 128 else "i4"))
    channelwise.largest(window, as_rows(x), out=(out, chosen), walk=window.walk(x))
    return as_images(out, *sizes[1:]), chosen


def _collect_forward(x: Array, window: Stencil, chosen: Array | None, scale: float | None) -> Array:
    out = new_rows(x, x.shape[1], window.positions, window.batch)
    channelwise.collect(window, as_rows(x), None, chosen, None, scale, out=out, walk=window.walk(x))
    return as_images(out, window.positions, window.batch)


def _spread_forward(g: Array, window: Stencil, chosen: Array | None, scale: float | None) -> Array:
    overlaps = any(window.stride[axis] < extent(window.size[axis], window.dilation[axis]) for axis in (0, 1))
    out = new_rows(g, g.shape[1], window.pixels, window.batch, dtypes.working(g.dtype) if overlaps else None)
    channelwise.spread(window, as_rows(g), None, chosen, scale, out=out, walk=window.walk(g))
    return as_images(cast(out, g.dtype), window.pixels, window.batch)


_collect: Callable[..., Any] = operation(
    "window_sum", _collect_forward, lambda g, z, x, *how: _spread(g, *how), reads="how", private="how"
)
_spread: Callable[..., Any] = operation(
    "window_spread", _spread_forward, lambda g, z, x, *how: _collect(g, *how), reads="how", private="how"
)
_largest = operation(
    "max_pool2d",
    _largest_forward,
    lambda g, z, x, window, chosen: _spread(g, window, chosen, None),
    reads="chosen",
    saves=True,
)


class _Pool(Module):
    dilation: Pair = (1, 1)

    def __init__(
        self, kernel_size: int | Pair, stride: int | Pair | None, padding: int | Pair, ceil_mode: bool
    ) -> None:
        self.kernel_size = arguments.pair("kernel_size", kernel_size)
        self.stride = self.kernel_size if stride is None else arguments.pair("stride", stride)
        self.padding = arguments.pair("padding", padding, 0)
        self.ceil_mode = arguments.flag("ceil_mode", ceil_mode)
        if any(2 * pixels > size for pixels, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"padding={padding!r} is over half of kernel_size={kernel_size!r}; use less")

    def _reduce(self, images: Any, window: Stencil) -> Any:
        raise NotImplementedError

    def forward(self, x: Any) -> Any:
        x = as_value(x)
        with on_device_of(raw(x)):
            images, padding = as_batch(x, 2), self.padding
            window = window_over(
                images, self.kernel_size, self.stride, self.dilation, padding, padding, self.ceil_mode
            )
            result = self._reduce(images, window)
        return result if x.ndim == 4 else result[0]


class MaxPool2d(_Pool):
    """The largest value in each window. `stride` defaults to `kernel_size`.

    With `ceil_mode`, the last window may hang over the edge.
    """

    def __init__(
        self,
        kernel_size: int | Pair,
        stride: int | Pair | None = None,
        padding: int | Pair = (0, 0),
        dilation: int | Pair = (1, 1),
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = arguments.pair("dilation", dilation)

    def _reduce(self, images: Any, window: Stencil) -> Any:
        return _largest(images, window)


@in_working_precision
def _uneven_means(images: Any, window: Stencil, counts: np.ndarray) -> Any:
    return _collect(images, window, None, None) / beside(counts.astype(images.dtype), raw(images))


class AvgPool2d(_Pool):
    """The mean of each window. `stride` defaults to `kernel_size`.

    With `ceil_mode`, the last window may hang over the edge. Padding counts as zeros if `count_include_pad`
    is true, and otherwise not at all. A `divisor_override` takes the place of the count.
    """

    def __init__(
        self,
        kernel_size: int | Pair,
        stride: int | Pair | None = None,
        padding: int | Pair = (0, 0),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = arguments.flag("count_include_pad", count_include_pad)
        self.divisor_override = (
            None if divisor_override is None else arguments.integer("divisor_override", divisor_override, 1)
        )

    def _counts(self, window: Stencil, axis: int) -> list[int]:
        """How many of its taps count, at each position along an axis."""
        margin = self.padding[axis] if self.count_include_pad else 0
        starts = (at * self.stride[axis] - self.padding[axis] for at in range(window.positions[axis]))
        size, end = self.kernel_size[axis], window.pixels[axis] + margin
        return [min(start + size, end) - max(start, -margin) for start in starts]

    def _reduce(self, images: Any, window: Stencil) -> Any:
        if self.divisor_override is None:
            down, across = self._counts(window, 0), self._counts(window, 1)
            if min(down) * min(across) < window.taps:
                return _uneven_means(images, window, np.outer(down, across))
        return _collect(images, window, None, 1 / (self.divisor_override or window.taps))
