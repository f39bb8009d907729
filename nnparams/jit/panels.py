"""What the CPU's matrix products and convolutions share: sums of products that stay in registers.

A kernel fills a small panel on the stack with lines of 64 bytes, and multiplies it by a few rows of single
numbers at a time. Lanes are never added to each other, so no sum depends on the threads or on the width of
a register.
"""

from collections.abc import Callable, Iterator, Sequence

from nnparams.jit.control import Cell, loop, when
from nnparams.jit.maths import at_least, at_most, fma
from nnparams.jit.memory import Pointer
from nnparams.jit.values import Operand, Type, Value, consecutive, halves, interleave, where

LINE = 64  # bytes: two of AVX2's 16 registers, so that six lines of sums leave four for the factors


class Panel:
    def __init__(self, type: Type, depth: int) -> None:
        self.type, self.width = type, 8 * LINE // type.bits
        self.items, self.lane = Pointer.to_stack(type, depth * self.width), consecutive(0, self.width)

    def __getitem__(self, line: Value) -> Value:
        return self.items[line * self.width + self.lane]

    def __setitem__(self, line: Value, value: Operand) -> None:
        self.items[line * self.width + self.lane] = value

    def cell(self, initial: Operand = 0) -> Cell:
        return Cell(initial, self.type, self.width)

    def numbers(self, first: Value, end: Value) -> list[Value]:
        """One for each lane, from `first` on. The last below `end` repeats."""
        return [at_most(first + lane, end - 1) for lane in range(self.width)]

    def turned(
        self, read: Callable[[Value, Value], Value], rows: Sequence[Value], count: Value
    ) -> Iterator[tuple[Value, Value]]:
        """A loop over `count` columns, or a few more of zeros: each one's number, and its items in `rows`.

        `read(row, columns)` gives a run of a row. Squares of those are transposed in registers.
        """
        half = self.width // 2
        for first in loop(0, count, self.width):
            square = [self.cell() for _ in rows]
            with when(first + self.lane < count):
                for row, items in zip(rows, square, strict=True):
                    items.value = read(row, first + self.lane)
            lines = [items.value for items in square]
            for _ in range(half.bit_length()):
                pairs = zip(lines[:half], lines[half:], strict=True)
                lines = [part for pair in pairs for part in halves(interleave(*pair))]
            for offset, line in enumerate(lines):
                yield first + offset, line

    def add_products(self, sums: Sequence[Cell], line: Value, factors: Sequence[Value]) -> None:
        vector = self[line]
        for total, factor in zip(sums, factors, strict=True):
            total.value = fma(factor, vector, total.value)


def tiles(count: Value) -> Iterator[list[Value]]:
    """A loop over `range(count)`, by sixes and then by fours. The last number repeats to fill a tile."""
    fours = where(count % 6 == 0, 0, (6 - count % 6) // 2)
    split = at_least(count - 4 * fours, 0)
    for height, start, stop in (6, 0, split), (4, (split + 5) // 6 * 6, count):
        for first in loop(start, stop, height):
            yield [at_most(first + row, count - 1) for row in range(height)]


def pieces(length: Operand, size: Operand) -> Operand:
    return (length + size - 1) // size
