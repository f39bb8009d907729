"""A recorded operation, and the eager backward pass over a graph of them."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from numpy import generic, ndarray

from nnparams import overwrites
from nnparams.autodiff.arrays import on_device_of, unbroadcast
from nnparams.autodiff.dispatch import is_tracked, raw
from nnparams.autodiff.gradients import Scattered, Sum
from nnparams.autodiff.outlines import Outline

if TYPE_CHECKING:
    from nnparams.autodiff.operation import Operation

Attach = Callable[[Any, Any], Any]
"""Makes a Variable from an array and its origin."""
Queue = list[tuple[int, "TapeStep"]]
"""A heap of steps. Each is newer than its inputs, so newest first is a topological order."""


class TapeStep:
    """One call of an operation.

    No step refers to its own Variable, so a graph has no cycles, and goes when its last Variable does.

    Attributes:
        time: when it ran, by the clock of `overwrites`.
        result, values: the result; the arguments, and then what the operation saved. An array that no rule
            reads may be an `Outline`. Both are `None` once the step has been freed.
        inputs: `(position, origin)` for each argument that needs a gradient. On the tape, an origin is
            an earlier step or a leaf Variable.
        is_spent: whether a backward pass that keeps no graph has been through it.
        is_view: whether the result is on a leaf's memory, and so follows its updates.
    """

    __slots__ = ("inputs", "is_spent", "is_view", "operation", "result", "time", "values")
    time: int
    operation: "Operation"
    result: Any
    values: Any
    is_spent: bool
    is_view: bool
    inputs: list[tuple[int, Any]]

    def pull_back(
        self, g: Any, gradients: dict[Any, Any], queue: Queue, attach: Attach | None = None
    ) -> None:
        """From the result's gradient `g`, add to each input's in `gradients`. Both engines use it.

        A step that gets its first gradient joins `queue`.
        """
        operation, result, values, inputs = self.operation, self.result, self.values, self.inputs
        if values is None:
            raise RuntimeError(
                f"an earlier backward() freed the graph at {operation.name}; give that call "
                "retain_graph=True, or .detach() a value that is carried from one step to the next"
            )
        if self.time < overwrites.latest:
            overwrites.check_unchanged(operation.name, self.time, map(raw, self._read()))
        if g.dtype is not result.dtype:
            g = g.astype(result.dtype, copy=False)
        if attach is not None:
            g = g if is_tracked(g) else attach(g, None)
            result, values = result if type(result) is Outline else attach(result, self), values.copy()
            for position, origin in inputs:
                if type(values[position]) is not Outline:
                    values[position] = attach(values[position], origin)
        rules, together = operation.rules, None
        if operation.fused is not None and not (rules and (is_tracked(g) or is_tracked(result))):
            wanted = [False] * (len(rules) or len(values))
            for position, _ in inputs:
                wanted[position] = True
            together = operation.fused(wanted, g, result, *values)
        for position, origin in inputs:
            gradient = rules[position](g, result, *values) if together is None else together[position]
            if gradient.shape != values[position].shape:
                gradient = unbroadcast(operation.name, gradient, values[position].shape)
            if origin not in gradients:
                gradients[origin] = gradient
                if type(origin) is TapeStep:
                    heappush(queue, (-origin.time, origin))
            elif type(gradients[origin]) is Sum:
                gradients[origin].add(gradient)
            else:
                gradients[origin] = Sum(gradients[origin], gradient)

    def pull_back_any(self, g: Any, *rest: Any) -> None:
        """`pull_back` for a gradient that may be on a GPU, or still in parts."""
        g = _whole(g)
        with on_device_of(raw(g)):
            self.pull_back(g, *rest)

    def _read(self) -> list[Any]:
        reads = self.operation.reads(self.inputs)
        read = [value for bit, value in enumerate((self.result, *self.values)) if reads >> bit & 1]
        if self.is_spent and not self.is_view:  # kept from an earlier pass, its result may be out of date
            for _, origin in self.inputs:
                while type(origin) is TapeStep and origin.is_view:
                    origin = origin.inputs[0][1]
                if type(origin) is not TapeStep:
                    read.append(origin)
        return read


def _whole(gradient: Any) -> Any:
    return gradient.total() if type(gradient) in (Scattered, Sum) else gradient


def propagate(root: Any, seed: Any, attach: Attach | None = None, frees: bool = False) -> dict[Any, Any]:
    """The gradient of each leaf behind the origin `root`, perhaps in a wider dtype than the leaf's.

    With `attach`, the pass is itself recorded. With `frees`, each step lets go of its arrays as soon as it
    has run. One that has none, such as the `W.T` made before a loop, stays usable unless it is the root.
    """
    gradients = {root: seed}
    queue = [(-root.time, root)] if type(root) is TapeStep else []
    while queue:
        step = heappop(queue)[1]
        g = gradients.pop(step)
        if type(g) is ndarray or isinstance(g, generic):
            step.pull_back(g, gradients, queue, attach)
        else:
            step.pull_back_any(g, gradients, queue, attach)
        if frees:
            step.is_spent = True
            if step.operation.holds_arrays or step is root:
                step.result = step.values = None
    for leaf, gradient in gradients.items():
        if type(gradient) is not ndarray:
            gradients[leaf] = _whole(gradient)
    return gradients
