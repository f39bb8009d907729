"""Convolution, its transpose, and its weight's gradient. The rules of each are the other two.

Each takes the quickest way that fits: a kernel for single channels, the CPU's tiles, or a product with a
band of patches at a time. The choice depends only on the shapes and the device, and no way keeps any patches.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from nnparams import devices
from nnparams.autodiff import operation
from nnparams.autodiff.arrays import spread
from nnparams.buffers import empty_beside
from nnparams.devices import Array
from nnparams.jit.arithmetic import row_sums
from nnparams.jit.products import product
from nnparams.nn.sliding import channelwise, tiles
from nnparams.nn.sliding.windows import Stencil, as_images, as_rows, new_rows

_BAND_BYTES_ON_CPU, _BAND_BYTES_ON_GPU = 1 << 22, 1 << 28
_FEWEST_FILTERS_FOR_PRODUCT = 8  # outputs × inputs of a group, for the weight's gradient


def _bands(window: Stencil, x: Array) -> Iterator[tuple[Stencil, slice]]:
    """Parts of the window whose patches are small, and where each lies in a flat plane of positions."""
    budget = _BAND_BYTES_ON_GPU if devices.is_cuda_array(x) else _BAND_BYTES_ON_CPU
    most = max(budget // max(len(x) * window.taps * window.batch * x.itemsize, 1), 1)
    height, width = window.positions
    rows, across = max(most // width, 1), min(most, width)
    for top, left in itertools.product(range(0, height, rows), range(0, width, across)):
        before = window.before[0] - top * window.stride[0], window.before[1] - left * window.stride[1]
        band = window._replace(before=before, positions=(min(rows, height - top), min(across, width - left)))
        start = (top * width + left) * window.batch
        yield band, slice(start, start + band.positions[0] * band.columns)


def _matrices(array: Array, groups: int, axes: int = 1) -> Array:
    """One matrix for each group, whose rows are the first `axes` axes."""
    rows = array.shape[0] * (array.shape[1] if axes == 2 else 1)
    return array.reshape(groups, rows // groups, array.size // rows)


def _patches(window: Stencil, x: Array, groups: int) -> Iterator[tuple[Array, slice]]:
    if window.is_pointwise:
        yield _matrices(x, groups), slice(None)
        return
    for band, place in _bands(window, x):
        patches = empty_beside(x, (len(x), band.taps, band.positions[0], band.columns))
        channelwise.unfold(band, x, out=patches, walk=band.walk(x))
        yield _matrices(patches, groups, 2), place


def _may_tile(window: Stencil, x: Array) -> bool:
    return not devices.is_cuda_array(x) and not window.is_pointwise


def _is_depthwise(weight: Array, groups: int) -> bool:
    return weight.shape[:2] == (groups, 1)


def _with_bias(rows: Array, bias: Array | None) -> Array:
    if bias is not None:
        rows += bias[:, None, None]
    return rows


def _filtered(x: Array, weight: Array, bias: Array | None, window: Stencil, groups: int) -> Array:
    xp = devices.array_module(x)
    out, filters = new_rows(x, len(weight), window.positions, window.batch), _matrices(weight, groups)
    if _is_depthwise(weight, groups):
        channelwise.collect(window, x, filters[:, 0], None, bias, None, out=out, walk=window.walk(x))
    elif _may_tile(window, x) and tiles.can_filter(window, filters.shape[2], x.itemsize):
        tiles.filter_rows(window, x, xp.ascontiguousarray(filters), bias, out=out)
    else:
        for patches, place in _patches(window, x, groups):
            product(filters, patches, out=_matrices(out, groups)[:, :, place])
        _with_bias(out, bias)
    return out


def _filtered_back(g: Array, weight: Array, bias: Array | None, window: Stencil, groups: int) -> Array:
    outputs, inputs = len(weight) // groups, weight.shape[1]
    is_depthwise, back = _is_depthwise(weight, groups), window.reversed()
    if window.is_pointwise or (
        window.stride == (1, 1)
        and (is_depthwise or (_may_tile(back, g) and tiles.can_filter(back, outputs * back.taps, g.itemsize)))
    ):
        swapped = weight.reshape(groups, outputs, inputs, window.taps).swapaxes(1, 2)
        return _filtered(g, swapped.reshape(groups * inputs, outputs, *window.size), bias, back, groups)
    out, filters = new_rows(g, groups * inputs, window.pixels, window.batch), _matrices(weight, groups)
    if is_depthwise:
        channelwise.spread(window, g, filters[:, 0], None, None, out=out, walk=window.walk(g))
        return _with_bias(out, bias)
    out[...] = 0 if bias is None else bias[:, None, None]
    for band, place in _bands(window, out):
        patches = product(filters.swapaxes(1, 2), _matrices(g, groups)[:, :, place])
        patches = patches.reshape(len(out), band.taps, band.positions[0], band.columns)
        channelwise.spread(band, patches, None, None, None, out=out, walk=band.walk(g))
    return out


def _matched(x: Array, g: Array, window: Stencil, groups: int) -> Array:
    """`(groups, outputs, ...)`, with each output's inputs and taps in row-major order."""
    outputs, inputs = len(g) // groups, len(x) // groups
    if outputs * inputs < _FEWEST_FILTERS_FOR_PRODUCT and (groups > 1 or not devices.is_cuda_array(x)):
        out = empty_beside(x, (groups, outputs, inputs, *window.size))
        channelwise.match(window, x, g, out=out, walk=window.walk(x))
        return out
    if _may_tile(window, x) and tiles.can_match(window):
        return tiles.match_rows(window, x, g, groups)
    total = None
    for patches, place in _patches(window, x, groups):
        total = product(_matrices(g, groups)[:, :, place], patches.swapaxes(1, 2), total, out=total)
    return total


def _convolve(x: Array, weight: Array, bias: Array | None, window: Stencil, groups: int) -> Array:
    return as_images(_filtered(as_rows(x), weight, bias, window, groups), window.positions, window.batch)


def _convolve_back(g: Array, weight: Array, bias: Array | None, window: Stencil, groups: int) -> Array:
    return as_images(_filtered_back(as_rows(g), weight, bias, window, groups), window.pixels, window.batch)


def _match(x: Array, g: Array, window: Stencil, groups: int) -> Array:
    return _matched(as_rows(x), as_rows(g), window, groups).reshape(g.shape[1], -1, *window.size)


_channel_sums = operation(
    "channel_sums",
    lambda x: row_sums(x, axis=(0, 2, 3)).reshape(-1),
    lambda g, z, x: spread(g[:, None, None], x.shape),
    reads="",
)

convolve: Callable[..., Any] = operation(
    "convolution",
    _convolve,
    lambda g, z, x, weight, bias, *how: convolve_back(g, weight, None, *how),
    lambda g, z, x, weight, bias, *how: _weight_gradient(x, g, *how),
    lambda g, *_: _channel_sums(g),
    reads=("weight", "x", ""),
)
"""`convolve(x, weight, bias, window, groups)`, from `window.pixels` to `window.positions`."""

convolve_back: Callable[..., Any] = operation(
    "transposed_convolution",
    _convolve_back,
    lambda g, z, x, weight, bias, *how: convolve(g, weight, None, *how),
    lambda g, z, x, weight, bias, *how: _weight_gradient(g, x, *how),
    lambda g, *_: _channel_sums(g),
    reads=("weight", "x", ""),
)
"""Its transpose, with the same arguments, from `window.positions` to `window.pixels`."""

_weight_gradient: Callable[..., Any] = operation(
    "convolution_weight_gradient",
    _match,
    lambda weight, z, x, y, *how: convolve_back(y, weight, None, *how),
    lambda weight, z, x, y, *how: convolve(x, weight, None, *how),
    reads=("y", "x"),
)
