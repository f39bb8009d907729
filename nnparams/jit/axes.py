"""Broadcasting, and the fewest loops that walk several arrays in their memory's order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nnparams.arguments import Shape


class Strided(NamedTuple):
    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, shape: Shape, order: Sequence[int], itemsize: int) -> "Strided":
        """With the axes in `order` in memory, outermost first."""
        steps = {axis: math.prod(shape[inner] for inner in order[i + 1 :]) for i, axis in enumerate(order)}
        return cls(shape, tuple(steps[axis] * itemsize for axis in range(len(shape))))

    def spread(self, ndim: int) -> "Strided":
        """With `ndim` axes, and a stride of 0 along those that broadcast."""
        missing = ndim - len(self.shape)
        strides = (0 if size == 1 else step for size, step in zip(*self, strict=True))
        return Strided((1,) * missing + self.shape, (*(0,) * missing, *strides))


class Loop(NamedTuple):
    extent: int
    strides: Shape  # one for each operand


def memory_order(operands: Sequence[Strided], ndim: int) -> list[int]:
    """The axes, outermost first, of the first operand that is broadcast least."""
    order = list(range(ndim))
    if operands:
        strides = max(
            operands, key=lambda x: math.prod(n for n, step in zip(*x, strict=True) if step)
        ).strides
        moving = [axis for axis in order if strides[axis]]
        for slot, axis in zip(moving, sorted(moving, key=lambda axis: -abs(strides[axis])), strict=True):
            order[slot] = axis
    return order


def loops(axes: Sequence[int], shape: Shape, operands: Sequence[Strided], itemsizes: Shape) -> list[Loop]:
    """One loop or more over `axes`, outermost first, with neighbours joined where every operand allows."""
    count = math.prod(shape[axis] for axis in axes)
    if count <= 1:
        return [Loop(count, itemsizes)]  # any strides will do, and these share the commonest kernel
    joined: list[Loop] = []
    for axis in axes:
        extent, strides = shape[axis], tuple(operand.strides[axis] for operand in operands)
        if extent == 1:
            continue
        if joined and joined[-1].strides == tuple(extent * step for step in strides):
            extent *= joined.pop().extent
        joined.append(Loop(extent, strides))
    return joined
