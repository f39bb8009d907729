"""What the CPU's matrix products and convolutions share: sums of products that stay in registers.

A kernel fills a small panel on the stack with lines of 64 bytes, and multiplies it by a few rows of single
numbers at a time. Lanes are never added to each other, so no sum depends on the threads or on the width of
a register.
"""

from collections.abc import Iterator, Sequence

from nnparams.jit.control import Cell, loop
from nnparams.jit.maths import at_least, at_most, fma
from nnparams.jit.memory import Pointer
from nnparams.jit.values import Operand, Type, Value, consecutive, where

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
