"""Where a window lies on images, both in Python and inside a kernel."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from nnparams import devices, dtypes, jit
from nnparams.autodiff import as_value
from nnparams.buffers import FEWEST_BYTES, empty_beside
from nnparams.devices import Array
from nnparams.dtypes import DType
from nnparams.jit import Value, View
from nnparams.jit.panels import Panel, pieces
from nnparams.jit.parallelism import LANES, divide
from nnparams.nn.inputs import InputError

Pair = tuple[int, int]

_FEWEST_IMAGES_FOR_LANES = 4  # with fewer, a gather along the row beats a vector that is mostly masked off
_PIECE = 256  # columns that are transposed at a time


class Stencil(NamedTuple):
    """Each pair is `(vertical, horizontal)`. Inside a kernel, the numbers are `Value`s.

    At position `p`, tap `t` sees the pixel `p × stride + t × dilation - before`.
    """

    size: Pair
    stride: Pair
    dilation: Pair
    before: Pair
    pixels: Pair
    positions: Pair
    batch: int

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def columns(self) -> int:
        """The length of a row of positions, over the whole batch."""
        return self.positions[1] * self.batch

    @property
    def is_pointwise(self) -> bool:
        return self.size == self.stride == (1, 1) and self.before == (0, 0) and self.pixels == self.positions

    def reversed(self) -> "Stencil":
        """For a stride of 1, the window by which each pixel finds the positions that saw it."""
        dilation, before = ((-down, -across) for down, across in (self.dilation, self.before))
        return Stencil(self.size, self.stride, dilation, before, self.positions, self.pixels, self.batch)

    def row_seen(self, row: Any, tap: Any) -> Any:
        return row * self.stride[0] + tap * self.dilation[0] - self.before[0]

    def column_seen(self, column: Any) -> Any:
        """By the first tap, if there were no padding. `shift` moves it to any tap."""
        return column + divide(column, self.batch)[0] * ((self.stride[1] - 1) * self.batch)

    def shift(self, tap: Any) -> Any:
        return (tap * self.dilation[1] - self.before[1]) * self.batch

    def has_row(self, row: Value) -> Value:
        return (row >= 0) & (row < self.pixels[0])

    def has_column(self, column: Value) -> Value:
        return (column >= 0) & (column < self.pixels[1] * self.batch)

    def walk(self, images: Array) -> str:
        """How `lanes_along` can best cross a row, on the device of `images`."""
        on_cpu = not devices.is_cuda_array(images)
        if self.stride[1] == 1 and not (on_cpu and self.batch % LANES == 0):
            return "row"
        return "batch" if on_cpu and self.batch >= _FEWEST_IMAGES_FOR_LANES else "gather"

    def lanes_along(self, walk: str) -> Iterator[tuple[Value, Value, Value]]:
        """A loop over a row of positions: the column, `column_seen`, and a column that is in bounds if it is.

        That last is one number where the lanes share a pixel, so that padding needs no mask.
        """
        if walk == "batch":
            for position in jit.loop(self.positions[1]):
                first = position * self.stride[1] * self.batch
                for image in jit.lanes(self.batch):
                    yield position * self.batch + image, first + image, first
        else:
            for column in jit.lanes(self.columns):
                seen = column if walk == "row" else self.column_seen(column)
                yield column, seen, seen

    def every_tap(self) -> Iterator[tuple[Value, Value, Value]]:
        """A loop over each tap's number, row and column."""
        for down in jit.loop(self.size[0]):
            for across in jit.loop(self.size[1]):
                yield down * self.size[1] + across, down, across

    def taps_inside(self, row: Value, probe: Value) -> Iterator[tuple[Value, Value, Value]]:
        """A loop over the taps that see no padding: each one's number, `row_seen` and `shift`."""
        for tap, down, across in self.every_tap():
            seen, shift = self.row_seen(row, down), self.shift(across)
            with jit.when(self.has_row(seen)), jit.when(self.has_column(probe + shift)):
                yield tap, seen, shift


def sliding(function: Callable[..., None], effort: int = 2) -> Callable[..., None]:
    """`jit.kernel` for a function whose first argument is a `Stencil`. One kernel serves every window."""
    count = 2 * len(Stencil._fields) - 1

    @functools.wraps(function)
    def unpacked(*given: Any, **constants: Any) -> None:
        pairs = zip(given[: count - 1 : 2], given[1:count:2], strict=True)
        function(Stencil._make((*pairs, given[count - 1])), *given[count:], **constants)

    kernel = jit.kernel(unpacked, effort)

    def call(window: Stencil, *arguments: Any, **options: Any) -> None:
        kernel(*sum(window[:-1], ()), window.batch, *arguments, **options)

    return call


@jit.kernel
def _transpose(matrix: View, out: View) -> None:
    (rows, columns), panel = matrix.shape, Panel(matrix.type, 1)
    for piece, band in jit.parallel(pieces(columns, _PIECE), pieces(rows, panel.width)):
        _transpose_piece(panel, matrix, out, band * panel.width, piece * _PIECE)


def _transpose_piece(panel: Panel, matrix: View, out: View, top: Value, left: Value) -> None:
    rows, count = panel.numbers(top, matrix.shape[0]), jit.at_most(matrix.shape[1] - left, _PIECE)
    for column, items in panel.turned(lambda row, at: matrix[row, left + at], rows, count):
        with jit.when(column < count), jit.when(top + panel.lane < matrix.shape[0]):
            out[left + column, top + panel.lane] = items


def as_rows(images: Array) -> Array:
    """`images` as a kernel sees them. It is a copy only if the batch is not last in memory."""
    batch, channels, height, width = images.shape
    ordered = images.transpose(1, 2, 3, 0)
    if not ordered.flags.c_contiguous:
        scattered, ordered = ordered, empty_beside(images, ordered.shape)
        is_large_on_cpu = not devices.is_cuda_array(images) and images.nbytes >= FEWEST_BYTES
        if is_large_on_cpu and images.flags.c_contiguous and images.dtype in dtypes.WORKING:
            _transpose(images.reshape(batch, -1), out=ordered.reshape(-1, batch))
        else:
            ordered[...] = scattered
    return ordered.reshape(channels, height, width * batch)


def as_images(rows: Array, plane: Pair, batch: int) -> Array:
    return rows.reshape(len(rows), *plane, batch).transpose(3, 0, 1, 2)


def new_rows(like: Array, channels: int, plane: Pair, batch: int, dtype: DType | None = None) -> Array:
    return empty_beside(like, (channels, plane[0], plane[1] * batch), dtype)


def as_batch(x: Any, axes: int) -> Any:
    """`(batch, channels, height, width)` of floats, from an input with so many spatial axes."""
    x = as_value(x)
    if x.ndim not in (axes + 1, axes + 2):
        raise InputError(f"the input has shape {x.shape}; give it (batch, channels, {AXIS_NAMES[axes]})")
    if not dtypes.is_float(x.dtype):
        x = x.astype(dtypes.FLOAT32)
    if x.ndim == axes + 1:
        x = x[None]
    return x if axes == 2 else x[:, :, None]


AXIS_NAMES = {1: "length", 2: "height, width"}


def extent(size: int, dilation: int) -> int:
    return dilation * (size - 1) + 1


def window_over(
    x: Any, size: Pair, stride: Pair, dilation: Pair, before: Pair, after: Pair, overhangs: bool = False
) -> Stencil:
    """The window that crosses the padded images `x`. If it `overhangs`, its last position may stick out."""
    batch, _, *pixels = x.shape
    positions = []
    for axis in 0, 1:
        span, step = extent(size[axis], dilation[axis]), stride[axis]
        room = before[axis] + pixels[axis] + after[axis] - span
        last = room // step
        if overhangs and room % step and (last + 1) * step < before[axis] + pixels[axis]:
            last += 1
        if last < 0:
            raise InputError(
                f"the input's {('height', 'last axis')[axis]} of {pixels[axis]} is too small for a window "
                f"that spans {span}; add padding, or use a larger input"
            )
        positions.append(last + 1)
    return Stencil(
        size, stride, dilation, before, (pixels[0], pixels[1]), (positions[0], positions[1]), batch
    )
