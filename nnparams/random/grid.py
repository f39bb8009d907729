"""Which elements of a draw go where in memory."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

MAX_AXES = 8
_PACKED = struct.Struct(f"={3 + 3 * MAX_AXES}q")
PACKED_SIZE = _PACKED.size


class Axis(NamedTuple):
    extent: int
    index_step: int
    byte_step: int


class Grid(NamedTuple):
    """A window as nested loops, innermost first. Along `axes[0]`, a row, the index rises by one."""

    first_index: int
    first_byte: int
    axes: tuple[Axis, ...]

    @classmethod
    def of(
        cls, whole: Sequence[int], start: Sequence[int], shape: Sequence[int], strides: Sequence[int]
    ) -> "Grid":
        """The block of `shape` at `start` in an array of shape `whole`, written with `strides`."""
        axes = [Axis(1, 1, 0)]
        first_index, index_step = 0, 1
        for size, begin, extent, byte_step in reversed(list(zip(whole, start, shape, strides, strict=True))):
            inner = axes[-1]
            if inner.extent == index_step == 1:
                axes[-1] = Axis(extent, 1, byte_step)
            elif (index_step, byte_step) == (inner.extent * inner.index_step, inner.extent * inner.byte_step):
                axes[-1] = Axis(inner.extent * extent, inner.index_step, inner.byte_step)
            elif extent > 1:
                axes.append(Axis(extent, index_step, byte_step))
            first_index += begin * index_step
            index_step *= size
        return cls(first_index, 0, (axes[0], *sorted(axes[1:], key=lambda axis: abs(axis.byte_step))))

    @property
    def size(self) -> int:
        return math.prod([axis.extent for axis in self.axes])

    def part(self, number: int, begin: int, extent: int) -> "Grid":
        """The grid with one axis narrowed to `extent` positions from `begin`."""
        _, index_step, byte_step = self.axes[number]
        axes = (*self.axes[:number], Axis(extent, index_step, byte_step), *self.axes[number + 1 :])
        return Grid(self.first_index + begin * index_step, self.first_byte + begin * byte_step, axes)

    def strips(self, width: int) -> Iterator["Grid"]:
        """The same elements with short rows, if memory runs down the columns rather than along them."""
        row, *outer = self.axes
        if not outer or row.extent <= width or abs(row.byte_step) < abs(outer[0].byte_step):
            yield self
            return
        count, rest = divmod(row.extent, width)
        across = Axis(count, width, width * row.byte_step)
        yield self._replace(axes=(row._replace(extent=width), outer[0], across, *outer[1:]))
        if rest:
            yield self.part(0, count * width, rest)

    def pieces(self, most: int) -> Iterator["Grid"]:
        """The same elements in grids that can be packed, of at most `most` elements each."""
        size, last = self.size, len(self.axes) - 1
        if size <= most and last < MAX_AXES:
            yield self
            return
        extent = self.axes[last].extent
        step = most // (size // extent) if last < MAX_AXES else 0
        for begin in range(0, extent, step or 1):
            if step:
                yield self.part(last, begin, min(step, extent - begin))
            else:
                yield from self.part(last, begin, 1)._replace(axes=self.axes[:last]).pieces(most)

    def pack(self) -> bytes:
        """The form that `kernels.job` reads. Unused axes have extent 1."""
        padding = (1, 0, 0) * (MAX_AXES - len(self.axes))
        flat = itertools.chain(*self.axes, padding)
        return _PACKED.pack(self.first_index, self.first_byte, len(self.axes), *flat)
