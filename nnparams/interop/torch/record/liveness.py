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
        earlier = wanted[view.history].writer_before(view.version)
        if earlier is None:
            reads_unwritten = True
        elif earlier.time not in waiting:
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


class _Grid:
    """A storage's parts, which are as large as they can be while no write splits one."""

    def __init__(self, history: History) -> None:
        self.made_for = history.nbytes, len(history.writes)
        self.extents = [target.extent for _, target in history.writes]
        targets = [target for _, target in history.writes if target.size and not target.is_whole]
        self._unit = min((target.dtype.itemsize for target in targets), default=history.nbytes)
        self._frame: Shape = ()
        self.shape = [history.nbytes // self._unit]
        for frame in frames_for(targets):
            boxes = [box for target in targets if (box := _box(target, frame))]
            if len(boxes) == len(targets):
                self._frame = frame
                self._edges = list(map(_edges, frame, zip(*(box.spans for box in boxes), strict=True)))
                self.shape = [len(edges) - 1 for edges in self._edges]
                break

    def touched(self, flags: np.ndarray, view: View) -> np.ndarray:
        """The flags of a view's parts. For an awkward read it is `flags` itself, which is safe."""
        width = view.dtype.itemsize // self._unit
        if view.is_whole or not width:
            return flags
        if self._frame:
            box = _box(view, self._frame) if width == 1 else None
            return flags[tuple(map(_cells_of, box.spans, self._edges))] if box else flags
        strides = [stride * width for stride in view.strides]
        return as_strided(flags[view.offset * width :], (*view.shape, width), (*strides, 1))


class _Cells:
    """A flag for each part of a storage, raised while it is wanted."""

    def __init__(self, history: History) -> None:
        if history.grid is None or history.grid.made_for != (history.nbytes, len(history.writes)):
            history.grid = _Grid(history)
        self._history, self._grid = history, history.grid
        self._flags = np.zeros(self._grid.shape, bool)
        self._known = 0  # where a raised flag was last seen, which spares most searches
        self._start, self._stop = history.nbytes, 0  # the extent of all that has been wanted

    def __bool__(self) -> bool:
        if not self._flags.flat[self._known]:
            self._known = int(self._flags.argmax())
        return bool(self._flags.flat[self._known])

    def want(self, view: View) -> None:
        flags = self._grid.touched(self._flags, view)
        flags[...] = True
        start, stop = (0, self._history.nbytes) if flags is self._flags else view.extent
        self._start, self._stop = min(self._start, start), max(self._stop, stop)

    def supply(self, target: View) -> bool:
        """Lower the flags that a write covers, and return whether any was raised."""
        flags = self._grid.touched(self._flags, target)
        was_wanted = bool(flags.any())
        flags[...] = False
        return was_wanted

    def writer_before(self, version: int) -> Operation | None:
        """It passes over the writes that lie elsewhere, as to the other slices of one flat buffer."""
        for at in reversed(range(version)):
            start, stop = self._grid.extents[at]
            if start < self._stop and self._start < stop:
                return self._history.writes[at][0]
        return None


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
