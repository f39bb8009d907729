"""Convolution on the CPU with no array of patches: a matrix product whose sums stay in registers.

Both kernels fill a small panel on the stack with lines of 64 bytes, and multiply it by a few rows of single
numbers at a time. Forwards, a line is a run of pixels, and the numbers are weights. For the weight's
gradient, a line is one pixel of several channels' gradients, and the numbers are the input, read in place.
Lanes are never added to each other, so no sum depends on the threads or on the width of a register.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from nnparams import jit
from nnparams.jit import Value, View
from nnparams.jit.memory import Pointer
from nnparams.jit.parallelism import divide
from nnparams.jit.values import Operand, Type, consecutive
from nnparams.nn.sliding.windows import Stencil, sliding

_LINE = 64  # bytes: two of AVX2's 16 registers, so that six lines of sums leave four for the factors
_DEEPEST_PANEL = 1280  # lines: 80 KB of stack. For deeper filters, BLAS's own copying costs little
_LEAST_USE = 0.75  # of the lanes, where a row is not whole lines
_SPAN = 256  # lines of gradient at a time, which is half of a first-level cache
_SHORTEST_RUN = 8  # of adjacent pixels, and
_SHORTEST_ROW = 64  # of a row: less does not pay for setting up the sums
_TURNS = 32  # into which the weight's gradient is split, however many threads there are

_tiled = functools.partial(sliding, effort=16)


class _Panel:
    def __init__(self, type: Type, depth: int) -> None:
        self.type, self.width = type, 8 * _LINE // type.bits
        self.items, self.lane = Pointer.to_stack(type, depth * self.width), consecutive(0, self.width)

    def __getitem__(self, line: Value) -> Value:
        return self.items[line * self.width + self.lane]

    def __setitem__(self, line: Value, value: Operand) -> None:
        self.items[line * self.width + self.lane] = value

    def cell(self, initial: Operand = 0) -> jit.Cell:
        return jit.Cell(initial, self.type, self.width)

    def add_products(self, sums: Sequence[jit.Cell], line: Value, factors: Sequence[Value]) -> None:
        vector = self[line]
        for total, factor in zip(sums, factors, strict=True):
            total.value = jit.fma(factor, vector, total.value)


def _tiles(count: Value) -> Iterator[list[Value]]:
    """A loop over `range(count)`, by sixes and then by fours. The last number repeats to fill a tile."""
    fours = jit.where(count % 6 == 0, 0, (6 - count % 6) // 2)
    split = jit.at_least(count - 4 * fours, 0)
    for height, start, stop in (6, 0, split), (4, (split + 5) // 6 * 6, count):
        for first in jit.loop(start, stop, height):
            yield [jit.at_most(first + row, count - 1) for row in range(height)]


def _pieces(length: Operand, size: int) -> Operand:
    return (length + size - 1) // size


def can_filter(window: Stencil, depth: int, itemsize: int) -> bool:
    """Whether `filter_rows` can take this window, and is the quickest way."""
    width = _LINE // itemsize
    return (
        depth <= _DEEPEST_PANEL
        and (window.stride[1] == 1 or window.batch % width == 0)
        and window.columns >= max(width, _LEAST_USE * width * _pieces(window.columns, width))
    )


def _gather(
    window: Stencil, panel: _Panel, x: View, base: Value, inputs: Value, row: Value, column: Value
) -> None:
    """Fill the panel with what a line of positions sees, by each tap, of `inputs` channels from `base` on."""
    seen = window.column_seen(column)
    for tap, down, across in window.every_tap():
        source, first = window.row_seen(row, down), seen + window.shift(across)
        whole = window.has_row(source) & window.has_column(first) & window.has_column(first + panel.width - 1)
        with jit.when(whole):
            for input in jit.loop(inputs):
                panel[input * window.taps + tap] = x[base + input, source, first + panel.lane]
        with jit.when(~whole):
            inside = window.has_row(source) & window.has_column(first + panel.lane)
            for input in jit.loop(inputs):
                pixels = panel.cell()
                with jit.when(inside):
                    pixels.value = x[base + input, source, first + panel.lane]
                panel[input * window.taps + tap] = pixels.value


@_tiled
def filter_rows(window: Stencil, x: View, filters: View, bias: View | None, out: View) -> None:
    """Cross-correlation with `filters` of shape `(groups, outputs, inputs × taps)`."""
    groups, outputs, depth = filters.shape
    panel, inputs = _Panel(x.type, _DEEPEST_PANEL), depth // window.taps
    for group, row, line in jit.parallel(groups, window.positions[0], _pieces(window.columns, panel.width)):
        # A row's last line overlaps the one before, and writes the same values there, so it needs no mask.
        column = jit.at_most(line * panel.width, window.columns - panel.width)
        _gather(window, panel, x, group * inputs, inputs, row, column)
        for tile in _tiles(outputs):
            channels = [group * outputs + output for output in tile]
            sums = [panel.cell(0 if bias is None else bias[channel]) for channel in channels]
            for index in jit.loop(depth):
                panel.add_products(sums, index, [filters[group, output, index] for output in tile])
            for channel, total in zip(channels, sums, strict=True):
                out[channel, row, column + panel.lane] = total.value


def can_match(window: Stencil) -> bool:
    """Whether `match_rows` is the quickest way."""
    return window.columns >= _SHORTEST_ROW and (window.stride[1] == 1 or window.batch >= _SHORTEST_RUN)


def _runs(window: Stencil, across: Value, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over the columns in this range at which a tap sees no padding, and the column that it sees."""
    length = jit.where(window.stride[1] == 1, window.columns, window.batch)
    for run in jit.loop(divide(start, length)[0] * length, stop, length):
        offset = run * (window.stride[1] - 1) + window.shift(across)
        low = jit.at_least(jit.at_least(start, run), -offset)
        high = jit.at_most(jit.at_most(stop, run + length), window.pixels[1] * window.batch - offset)
        for column in jit.loop(low, high):
            yield column, column + offset


@_tiled
def _match(window: Stencil, x: View, g: View, parts: View) -> None:
    """Adds to `parts`, which is `(parts, groups, lines of outputs, inputs, taps, lanes)`."""
    count, groups, lines, inputs = parts.shape[:4]
    panel, outputs, spans = _Panel(x.type, _SPAN), g.shape[0] // groups, _pieces(window.columns, _SPAN)
    for part, group, line in jit.parallel(count, groups, lines):
        for piece in jit.loop(*(window.positions[0] * spans * (part + end) // count for end in (0, 1))):
            row, span = divide(piece, spans)
            start, stop = span * _SPAN, jit.at_most((span + 1) * _SPAN, window.columns)
            for lane in jit.loop(panel.width):
                channel = group * outputs + jit.at_most(line * panel.width + lane, outputs - 1)
                for column in jit.loop(start, stop):
                    panel.items[(column - start) * panel.width + lane] = g[channel, row, column]
            for tile in _tiles(inputs):
                for tap, down, across in window.every_tap():
                    source = window.row_seen(row, down)
                    with jit.when(window.has_row(source)):
                        sums = [panel.cell() for _ in tile]
                        for column, seen in _runs(window, across, start, stop):
                            pixels = [x[group * inputs + input, source, seen] for input in tile]
                            panel.add_products(sums, column - start, pixels)
                        # All are read before any is written, since an input may repeat.
                        places = [(part, group, line, input, tap, panel.lane) for input in tile]
                        totals = [parts[at] + total.value for at, total in zip(places, sums, strict=True)]
                        for at, total in zip(places, totals, strict=True):
                            parts[at] = total


def match_rows(window: Stencil, x: np.ndarray, g: np.ndarray, groups: int) -> np.ndarray:
    """Each tap's pixels times `g`, summed, as `(groups, outputs, inputs, taps)`."""
    width, outputs, inputs = _LINE // x.itemsize, len(g) // groups, len(x) // groups
    lines = _pieces(outputs, width)
    count = min(_pieces(_TURNS, groups * lines), _pieces(g[0].size, _SPAN))
    parts = np.zeros((count, groups, lines, inputs, window.taps, width), x.dtype)
    _match(window, x, g, out=parts)
    return np.moveaxis(parts.sum(axis=0), -1, 2).reshape(groups, lines * width, inputs, -1)[:, :outputs]
