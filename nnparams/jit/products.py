"""Matrix products for training. On x86, large ones run on the threads that the other kernels use.

BLAS has about the same rate, but its threads spin long after each product, on the cores that the next kernel
wants. It also takes a stack of small matrices on one thread, and adds a bias in a pass of its own.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnparams import buffers, dtypes
from nnparams.arguments import Shape
from nnparams.jit import loading
from nnparams.jit.control import loop, when
from nnparams.jit.general import kernel
from nnparams.jit.maths import at_least, at_most
from nnparams.jit.panels import LINE, Panel, pieces, tiles
from nnparams.jit.parallelism import divide, parallel
from nnparams.jit.tracing import current
from nnparams.jit.values import Value, where
from nnparams.jit.views import View

_FEWEST_MULTIPLICATIONS = 1 << 18  # for fewer, NumPy's call is quicker, and wakes none of BLAS's threads
_FEWEST_ROWS, _FEWEST_COLUMNS = 4, 8  # a thinner product would leave most of a tile idle
_DEPTH = 256  # terms in a panel. Each panel's sum starts from zero, which keeps rounding errors small
_SHORTEST_BLOCK, _SHORT_BLOCK, _TALLEST_BLOCK = 32, 96, 512  # rows, for which one panel is filled

Corner = tuple[Sequence[Value], Value, Value]
"""A matrix's place in its stack, a row and a column."""


def _fill_by_rows(panel: Panel, lines: int, b: View, corner: Corner, count: Value) -> None:
    at, top, left = corner
    for row in loop(count):
        for line in range(lines):
            column, items = left + line * panel.width + panel.lane, panel.cell()
            with when(column < b.shape[-1]):
                items.value = b[*at, top + row, column]
            panel[row * lines + line] = items.value


def _fill_by_columns(panel: Panel, lines: int, b: View, corner: Corner, count: Value) -> None:
    """For a `b` whose columns lie along memory."""
    at, top, left = corner
    for line in loop(lines):
        columns = panel.numbers(left + line * panel.width, b.shape[-1])
        for row, items in panel.turned(lambda column, row: b[*at, top + row, column], columns, count):
            panel[row * lines + line] = items


def _count_blocks(rows: Value, strips: Value) -> Value:
    """Enough to keep every thread busy to the end. No sum depends on the number."""
    wanted = pieces(current().tasks, 2 * strips)
    shortest = where(strips > 2, _SHORT_BLOCK, _SHORTEST_BLOCK)
    return at_least(at_most(wanted, rows // shortest), pieces(rows, _TALLEST_BLOCK))


@functools.partial(kernel, effort=3)
def _multiply(a: View, b: View, start: View | None, out: View, *, lines: int) -> None:
    *stack, rows, columns = out.shape
    depth, panel = a.shape[-1], Panel(out.type, _DEPTH * lines)
    fill = _fill_by_columns if [type(step) for step in b.strides[-2:]] == [int, Value] else _fill_by_rows
    strips = pieces(columns, lines * panel.width)
    blocks = _count_blocks(rows, functools.reduce(Value.__mul__, stack, strips))
    for *at, block, strip in parallel(*stack, blocks, strips):
        top, bottom = (divide(rows * (block + end), blocks)[0] for end in (0, 1))
        left = strip * (lines * panel.width)
        for first in loop(0, depth, _DEPTH):
            count = at_most(depth - first, _DEPTH)
            fill(panel, lines, b, (at, first, left), count)
            for tile in tiles(bottom - top):
                sums = [[panel.cell() for _ in tile] for _ in range(lines)]
                for term in loop(count):
                    factors = [a[*at, top + row, first + term] for row in tile]
                    for line, totals in enumerate(sums):
                        panel.add_products(totals, term * lines + line, factors)
                for line, totals in enumerate(sums):
                    column = left + line * panel.width + panel.lane
                    places = [(*at, top + row, column) for row in tile]
                    with when(column < columns):
                        # All are read before any is written, since a row may repeat.
                        for earlier, applies in (out, first > 0), (start, first == 0):
                            if earlier is not None:
                                with when(applies):
                                    for place, total in zip(places, totals, strict=True):
                                        total.value += earlier[place[-len(earlier.shape) :]]
                        for place, total in zip(places, totals, strict=True):
                            out[place] = total.value


@functools.lru_cache(1024)
def _plan(left: Shape, right: Shape, start: Shape | None, itemsize: int) -> tuple[Shape | None, int]:
    """The result's shape, unless the operands broadcast or misfit; and a tile's lines, or 0 for BLAS."""
    shape = (*left[:-1], right[-1])
    if len(left) < 2 or right != (*left[:-2], left[-1], right[-1]) or start not in (None, shape, shape[-1:]):
        return None, 0
    if shape[-2] < _FEWEST_ROWS or shape[-1] < _FEWEST_COLUMNS or not (register := loading.fma_bytes()):
        return shape, 0
    return shape, min(pieces(shape[-1] * itemsize, LINE), 4 if register == LINE else 1)


def product(a: Any, b: Any, start: Any = None, out: Any = None) -> Any:
    """`a @ b + start`, for arrays of any kind. `out` may be `start`, but must not overlap `a` or `b`."""
    is_large = type(a) is type(b) is np.ndarray and b.ndim and a.size * b.shape[-1] >= _FEWEST_MULTIPLICATIONS
    if is_large and a.dtype == b.dtype and a.dtype in dtypes.WORKING:
        shape, lines = _plan(a.shape, b.shape, None if start is None else start.shape, a.itemsize)
        if shape and out is None:
            out = buffers.empty(shape, a.dtype)
        if lines:
            _multiply(a, b, start, out=out, lines=lines)
            return out
    if out is not None and out is start:
        out += a @ b
        return out
    out = a @ b if out is None else np.matmul(a, b, out=out)
    if start is not None:
        out += start
    return out
