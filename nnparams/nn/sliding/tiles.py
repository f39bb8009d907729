"""Convolution on the CPU with no array of patches, by the panels of `jit.panels`.

Forwards, a line is a run of pixels, and the numbers are weights. For the weight's gradient, a line is one
pixel of several channels' gradients, and the numbers are the input, read in place.
"""

import functools
from collections.abc import Iterator

import numpy as np

from nnparams import jit
from nnparams.jit import Value, View
from nnparams.jit.panels import LINE, Panel, pieces, tiles
from nnparams.jit.parallelism import divide
from nnparams.nn.sliding.windows import Stencil, sliding

_DEEPEST_PANEL = 1280  # lines: 80 KB of stack. For deeper filters, making patches costs little
_LEAST_USE = 0.75  # of the lanes, where a row is not whole lines
_SPAN = 256  # lines of gradient at a time, which is half of a first-level cache
_SHORTEST_RUN = 8  # of adjacent pixels, and
_SHORTEST_ROW = 64  # of a row: less does not pay for setting up the sums
_TURNS = 32  # into which the weight's gradient is split, however many threads there are

_tiled = functools.partial(sliding, effort=16)


def can_filter(window: Stencil, depth: int, itemsize: int) -> bool:
    """Whether `filter_rows` can take this window, and is the quickest way."""
    width = LINE // itemsize
    return (
        depth <= _DEEPEST_PANEL
        and (window.stride[1] == 1 or window.batch % width == 0)
        and window.columns >= max(width, _LEAST_USE * width * pieces(window.columns, width))
    )


def _gather(
    window: Stencil, panel: Panel, x: View, base: Value, inputs: Value, row: Value, column: Value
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
    panel, inputs = Panel(x.type, _DEEPEST_PANEL), depth // window.taps
    for group, row, line in jit.parallel(groups, window.positions[0], pieces(window.columns, panel.width)):
        # A row's last line overlaps the one before, and writes the same values there, so it needs no mask.
        column = jit.at_most(line * panel.width, window.columns - panel.width)
        _gather(window, panel, x, group * inputs, inputs, row, column)
        for tile in tiles(outputs):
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


def _fill_with_gradients(
    panel: Panel, g: View, channels: list[Value], row: Value, start: Value, stop: Value
) -> None:
    for column, items in panel.turned(
        lambda channel, at: g[channel, row, start + at], channels, stop - start
    ):
        panel[column] = items


@_tiled
def _match(window: Stencil, x: View, g: View, parts: View) -> None:
    """Adds to `parts`, which is `(parts, groups, lines of outputs, inputs, taps, lanes)`."""
    count, groups, lines, inputs = parts.shape[:4]
    panel, outputs, spans = Panel(x.type, _SPAN), g.shape[0] // groups, pieces(window.columns, _SPAN)
    for part, group, line in jit.parallel(count, groups, lines):
        for piece in jit.loop(*(window.positions[0] * spans * (part + end) // count for end in (0, 1))):
            row, span = divide(piece, spans)
            start, stop = span * _SPAN, jit.at_most((span + 1) * _SPAN, window.columns)
            channels = panel.numbers(group * outputs + line * panel.width, (group + 1) * outputs)
            _fill_with_gradients(panel, g, channels, row, start, stop)
            for tile in tiles(inputs):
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
    width, outputs, inputs = LINE // x.itemsize, len(g) // groups, len(x) // groups
    lines = pieces(outputs, width)
    count = min(pieces(_TURNS, groups * lines), pieces(g[0].size, _SPAN))
    parts = np.zeros((count, groups, lines, inputs, window.taps, width), x.dtype)
    _match(window, x, g, out=parts)
    return np.moveaxis(parts.sum(axis=0), -1, 2).reshape(groups, lines * width, inputs, -1)[:, :outputs]
