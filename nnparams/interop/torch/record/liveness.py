"""Which of the recorded operations a tensor depends on, element by element."""

import bisect
import heapq
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nnparams.arguments import Shape
from nnparams.interop.torch.record.operations import Operation
from nnparams.interop.torch.record.views import Box, History, View, frames_for


class Dependencies(NamedTuple):
    operations: list[Operation]
    """In the order in which they ran."""
    reads_unwritten: bool


def dependencies(view: View) -> Dependencies:
    """Go back in time, keeping each operation that writes an element which is still wanted."""
    if view.version and view.size:
        last, target = view.history.writes[view.version - 1]
        if not last.reads and target.is_whole:  # nearly every tensor
            return Dependencies([last], False)

    wanted: dict[History, _Cells] = {}
    waiting: dict[int, Operation] = {}
    times: list[int] = []
    live, reads_unwritten = [], False

    def look_before(view: View) -> None:
        nonlocal reads_unwritten
        if not wanted[view.history]:
            return
        if not view.version:
            reads_unwritten = True
        elif (earlier := view.history.writes[view.version - 1][0]).time not in waiting:
            waiting[earlier.time] = earlier
            heapq.heappush(times, -earlier.time)

    def want(view: View) -> None:
        if view.size:
            if view.history not in wanted:
                wanted[view.history] = _Cells(view.history)
            wanted[view.history].want(view)
            look_before(view)

    want(view)
    while times:
        operation = waiting.pop(-heapq.heappop(times))
        targets = [target for target in operation.writes if target.history in wanted]
        supplied = sum(wanted[target.history].supply(target) for target in targets if target.size)
        for target in targets:
            look_before(target)
        if supplied:
            live.append(operation)
            for source in operation.reads:
                want(source)
    return Dependencies(live[::-1], reads_unwritten)


class _Cells:
    """A flag for each part of a storage. The parts are as large as they can be while no write splits one."""

    def __init__(self, history: History) -> None:
        targets = [target for _, target in history.writes if target.size and not target.is_whole]
        self._unit = min((target.dtype.itemsize for target in targets), default=history.nbytes)
        self._frame: Shape = ()
        shape = [history.nbytes // self._unit]
        for frame in frames_for(targets):
            boxes = [box for target in targets if (box := _box(target, frame))]
            if len(boxes) == len(targets):
                self._frame = frame
                self._edges = list(map(_edges, frame, zip(*(box.spans for box in boxes), strict=True)))
                shape = [len(edges) - 1 for edges in self._edges]
                break
        self._flags = np.zeros(shape, bool)
        self._known = 0  # where a raised flag was last seen, which spares most searches

    def __bool__(self) -> bool:
        if not self._flags.flat[self._known]:
            self._known = int(self._flags.argmax())
        return bool(self._flags.flat[self._known])

    def want(self, view: View) -> None:
        self._touched(view)[...] = True

    def supply(self, target: View) -> bool:
        """Lower the flags that a write covers, and return whether any was raised."""
        flags = self._touched(target)
        was_wanted = bool(flags.any())
        flags[...] = False
        return was_wanted

    def _touched(self, view: View) -> np.ndarray:
        """Exact for a write. For an awkward read it is everything, which is safe."""
        width = view.dtype.itemsize // self._unit
        if view.is_whole or not width:
            return self._flags
        if self._frame:
            box = _box(view, self._frame) if width == 1 else None
            return self._flags[tuple(map(_cells_of, box.spans, self._edges))] if box else self._flags
        strides = [stride * width for stride in view.strides]
        return as_strided(self._flags[view.offset * width :], (*view.shape, width), (*strides, 1))


def _box(view: View, frame: Shape) -> Box | None:
    fitted = view.fitted(frame)
    return None if fitted is None else fitted.box(frame)


def _edges(extent: int, spans: tuple[range, ...]) -> range | list[int]:
    if any(span.step > 1 for span in spans):
        return range(extent + 1)
    return sorted({0, extent}.union(*((span.start, span.stop) for span in spans)))


def _cells_of(span: range, edges: range | list[int]) -> slice:
    if isinstance(edges, range):
        return slice(span.start, span.stop, span.step)
    return slice(bisect.bisect_right(edges, span.start) - 1, bisect.bisect_left(edges, span.stop))
