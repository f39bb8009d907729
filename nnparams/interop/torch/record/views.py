"""The record's vocabulary: a storage's history, and a tensor as a view of it at one moment."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from nnparams.arguments import Shape


class History:
    """The writes to a storage, since the last one that covered it."""

    __slots__ = ("grid", "nbytes", "writes")

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.writes: list[tuple[Any, View]] = []  # an operation, and its target
        self.grid: Any = None  # how the writes divide the storage, which all its tensors share


class Box(NamedTuple):
    """Where a view lies in a frame: a row-major shape that its whole storage is read as."""

    spans: tuple[range, ...]
    """For each of the frame's axes, the positions that the view takes."""
    axes: tuple[int | None, ...]
    """For each of the view's axes, the frame's axis that it runs along, if it moves at all."""


class View(NamedTuple):
    history: History
    version: int
    """How many of the history's writes come before it."""
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int
    is_conjugate: bool = False
    is_negated: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it holds each byte of its storage once."""
        return self.size * self.dtype.itemsize == self.history.nbytes and is_dense(self.shape, self.strides)

    @property
    def extent(self) -> tuple[int, int]:
        """The offsets in bytes between which its elements lie."""
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset * self.dtype.itemsize, (self.offset + reach + 1) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        moves = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in moves)

    def reshaped(self, shape: Shape) -> "View":
        """For a contiguous view."""
        return self._replace(shape=shape, strides=row_major(shape))

    def broadcast(self, shape: Shape) -> "View":
        strides = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + tuple(strides))

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        tensor.set_(storage, self.offset, self.shape, self.strides)
        tensor = tensor.conj() if self.is_conjugate else tensor
        return torch._neg_view(tensor) if self.is_negated else tensor

    def frame(self) -> Shape | None:
        """The frame that has an axis for each of this view's strides."""
        moving = {stride for size, stride in zip(self.shape, self.strides, strict=True) if size > 1}
        steps = sorted((moving | {1}) - {0}, reverse=True)
        pairs = list(itertools.pairwise([self.history.nbytes // self.dtype.itemsize, *steps]))
        return None if any(outer % inner for outer, inner in pairs) else tuple(a // b for a, b in pairs)

    def box(self, frame: Shape) -> Box | None:
        """`None` if the view cuts across the frame's axes, as a diagonal does."""
        units = row_major(frame)
        starts = [self.offset // unit % extent for unit, extent in zip(units, frame, strict=True)]
        spans = [range(start, start + 1) for start in starts]
        axes: list[int | None] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1 or stride == 0:
                axes.append(None)
                continue
            axis = next(axis for axis, unit in enumerate(units) if unit <= stride)
            step, rest = divmod(stride, units[axis])
            spans[axis] = range(starts[axis], starts[axis] + step * (size - 1) + 1, step)
            if rest or axis in axes or spans[axis].stop > frame[axis]:
                return None
            axes.append(axis)
        return Box(tuple(spans), tuple(axes))

    def fitted(self, frame: Shape) -> "View | None":
        """The same elements in the same order, as a box: under another shape if need be."""
        if self.box(frame) is not None:
            return self
        if self.is_contiguous:
            for axis, unit in enumerate(row_major(frame)):
                if self.size % unit == self.offset % unit == 0:
                    view = self.reshaped((self.size // unit, *frame[axis + 1 :]))
                    return None if view.box(frame) is None else view
        return None


def row_major(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_dense(shape: Shape, strides: Shape) -> bool:
    """Whether the elements fill one stretch of memory, in some order of the axes."""
    reach = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride != reach:
            return False
        reach *= size
    return True


def frames_for(views: Sequence[View]) -> list[Shape]:
    """The frames worth trying for these views of one storage: none, if they read its bytes in two ways."""
    if any(view.dtype != views[0].dtype or view.is_conjugate or view.is_negated for view in views):
        return []
    return list(dict.fromkeys(filter(None, map(View.frame, views))))
