"""Replay of one window of a tensor, at the cost of that window alone.

That is possible where each write is a draw, a constant, a copy or elementwise arithmetic, and lands
on a box of the storage. Any other value that the tensor needs is computed whole.
"""

import functools
from typing import NamedTuple

import torch

from nnparams.arguments import Shape, Window
from nnparams.interop.torch.filling import fill_
from nnparams.interop.torch.record import whole
from nnparams.interop.torch.record.liveness import dependencies
from nnparams.interop.torch.record.operations import CPU, Call, Copy, Draw, Fill, Keys, Operation
from nnparams.interop.torch.record.views import Box, View, frames_for

SMALL = 1 << 16
"""Elements. Up to here arithmetic is done whole, and so has the very bits of an ordinary build."""

_DEEPEST = 48  # copies and results that depend on one another; it bounds the recursion
# PyTorch's vector loop and its scalar tail may round differently, and each of its threads has a tail.
# So that an element's bits do not depend on the window, each call is whole vectors on one thread.
_VECTORS, _MOST_FOR_ONE_THREAD = 256, 1 << 15


class _Patch(NamedTuple):
    """One write, under a shape in which it is a box."""

    operation: Operation
    shape: Shape
    box: Box
    operands: dict[View, View | None]
    """What it reads, broadcast to `shape`; `None` for the very elements that it overwrites."""


class _Layout(NamedTuple):
    box: Box
    patches: list[_Patch]


class Windows:
    """How to compute any window of a view."""

    def __init__(self, view: View, operations: list[Operation]) -> None:
        self._live = set(operations)
        self._layouts: dict[View, _Layout | None] = {}
        self.needs_whole = False
        """Whether some large value is computed whole."""
        self._lay_out(view, 0)

    def is_plain(self, view: View) -> bool:
        """Whether it is only draws and constants, which can go straight to any dtype and device."""
        layout = self._layouts[view]
        return (
            layout is not None
            and layout.box.axes.count(None) == view.shape.count(1)
            and all(isinstance(patch.operation, Draw | Fill) for patch in layout.patches)
        )

    def _lay_out(self, view: View, depth: int) -> None:
        if view in self._layouts:
            return
        writes = [write for write in view.history.writes[: view.version] if write[0] in self._live]
        is_small = view.history.nbytes <= SMALL * view.dtype.itemsize
        layout = None
        if depth < _DEEPEST and view.size and not (is_small and any(each.reads for each, _ in writes)):
            frames = frames_for([view, *(target for _, target in writes)])
            layout = next(filter(None, (_layout(view, writes, frame) for frame in frames)), None)
        self._layouts[view] = layout
        if layout is None:
            touched = (used for each in dependencies(view).operations for used in each.writes)
            self.needs_whole = self.needs_whole or any(used.size > SMALL for used in touched)
            return
        for patch in layout.patches:
            for operand in filter(None, patch.operands.values()):
                self._lay_out(operand, depth + 1)


class Replay:
    """One tensor's windows under one set of keys. What is computed whole is kept between them."""

    def __init__(self, windows: Windows, keys: Keys) -> None:
        self._layouts, self._keys = windows._layouts, keys
        self._wholes: dict[View, torch.Tensor] = {}
        self._recent: dict[tuple[View, tuple[tuple[int, int], ...]], torch.Tensor] = {}

    def values(self, view: View, window: Window) -> torch.Tensor:
        """On the CPU, in the recorded dtype. The caller must not write to them."""
        try:
            return self._values(view, window)
        finally:
            self._recent.clear()

    def _values(self, view: View, window: Window) -> torch.Tensor:
        layout = self._layouts[view]
        if layout is None:
            if view not in self._wholes:
                self._wholes[view] = whole.replay(view, dependencies(view).operations, self._keys)
            return self._wholes[view][window]
        request = view, tuple((span.start, span.stop) for span in window)
        if request not in self._recent:
            shape = [span.stop - span.start for span in window]
            unrepeated = [
                1 if axis is None else size for axis, size in zip(layout.box.axes, shape, strict=True)
            ]
            out = torch.empty(unrepeated, dtype=view.dtype, device=CPU)
            self.write(view, window, out)
            self._recent[request] = out.expand(shape)
        return self._recent[request]

    def write(self, view: View, window: Window, out: torch.Tensor) -> None:
        """For a view that is made of boxes."""
        layout = self._layouts[view]
        assert layout is not None
        region, strides = list(layout.box.spans), [0] * len(layout.box.spans)
        for axis, span, stride in zip(layout.box.axes, window, out.stride(), strict=True):
            if axis is not None:
                region[axis], strides[axis] = region[axis][span], stride
        for operation, shape, box, operands in layout.patches:
            inside = list(map(_overlap, box.spans, region))
            if not all(inside):
                continue
            starts = (
                span[own.start] - wanted.start
                for span, own, wanted in zip(box.spans, inside, region, strict=True)
            )
            piece = out.as_strided(
                [1 if axis is None else len(inside[axis]) for axis in box.axes],
                [1 if axis is None else strides[axis] * box.spans[axis].step for axis in box.axes],
                out.storage_offset()
                + sum(start * stride for start, stride in zip(starts, strides, strict=True)),
            )
            part = tuple(
                slice(0, 1) if axis is None else slice(inside[axis].start, inside[axis].stop)
                for axis in box.axes
            )
            sources = {
                read: piece if operand is None else self._values(operand, part if operand.shape else ())
                for read, operand in operands.items()
            }
            match operation:
                case Draw():
                    fill_(piece, operation.law, rng=self._keys(operation), shape=shape, window=part)
                case Fill():
                    piece.fill_(operation.value)
                case Copy():
                    piece.copy_(sources[operation.reads[0]])
                case Call():
                    piece.copy_(_elementwise(operation, sources, piece.numel()).view(piece.shape))


def _layout(view: View, writes: list[tuple[Operation, View]], frame: Shape) -> _Layout | None:
    box = view.box(frame)
    if box is None or any(span.step > 1 for span in box.spans):
        return None
    patches = [patch for write in writes if (patch := _patch(*write, frame))]
    return _Layout(box, patches) if len(patches) == len(writes) else None


def _patch(operation: Operation, target: View, frame: Shape) -> _Patch | None:
    is_local = (
        operation.is_elementwise if isinstance(operation, Call) else isinstance(operation, Draw | Fill | Copy)
    )
    fitted = target.fitted(frame) if is_local else None
    box = fitted and fitted.box(frame)
    if fitted is None or box is None or box.axes.count(None) != fitted.shape.count(1):
        return None
    operands: dict[View, View | None] = {}
    for read in operation.reads:
        if read == target:
            operands[read] = None
        elif not read.shape:  # PyTorch's promotion treats it as a number
            operands[read] = read
        elif fitted is target or read.size == 1:
            operands[read] = read.broadcast(fitted.shape)
        elif read.shape == target.shape and read.is_contiguous:
            operands[read] = read.reshaped(fitted.shape)
        else:
            return None
    return _Patch(operation, fitted.shape, box, operands)


def _overlap(span: range, region: range) -> range:
    """The indices of `span` whose positions lie in `region`."""
    first, stop = (-((span.start - end) // span.step) for end in (region.start, region.stop))
    return range(max(first, 0), min(stop, len(span)))


def _elementwise(call: Call, sources: dict[View, torch.Tensor], size: int) -> torch.Tensor:
    length = size + -size % _VECTORS
    padded = {}
    for read, values in sources.items():
        if read.shape or read == call.writes[0]:
            padded[read] = torch.empty(length, dtype=values.dtype, device=CPU)
            padded[read][:size].view(values.shape).copy_(values)
            padded[read][size:] = padded[read][0]
    out = torch.empty(length, dtype=call.writes[0].dtype, device=CPU)

    def memory(block: slice, view: View) -> torch.Tensor:
        return padded[view][block] if view in padded else sources[view] if view in sources else out[block]

    for start in range(0, length, _MOST_FOR_ONE_THREAD):
        block = slice(start, start + _MOST_FOR_ONE_THREAD)
        out[block] = call.evaluate(functools.partial(memory, block))
    return out[:size]
