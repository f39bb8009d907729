"""A recorded operation, and the eager backward pass over a graph of them."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

import numpy as np

from nnparams import overwrites
from nnparams.autodiff.arrays import on_device_of, unbroadcast
from nnparams.autodiff.dispatch import is_tracked, raw
from nnparams.autodiff.gradients import Scattered, Sum

if TYPE_CHECKING:
    from nnparams.autodiff.operation import Operation

Attach = Callable[[Any, Any], Any]
"""Makes a Variable from an array and its origin."""


class TapeStep:
    """One call of an operation.

    No step refers to its own Variable, so a graph has no cycles, and goes when its last Variable does.

    Attributes:
        time: when it ran, by the clock of `overwrites`.
        values: the arguments, and then what the operation saved.
        inputs: `(position, origin)` for each argument that needs a gradient. On the tape, an origin is
            an earlier step or a leaf Variable.
    """

    __slots__ = ("inputs", "operation", "result", "time", "values")
    time: int
    operation: "Operation"
    result: Any
    values: list[Any]
    inputs: list[tuple[int, Any]]

    def pull_back(self, g: Any, attach: Attach | None = None) -> list[tuple[Any, Any]]:
        """`(origin, gradient)` for each input, from the gradient `g` of the result. Both engines use it."""
        operation, result, values, inputs = self.operation, self.result, self.values, self.inputs
        if self.time < overwrites.latest:
            overwrites.check_unchanged(operation.name, self.time, map(raw, self._read()))
        if type(g) is not np.ndarray and type(g) in (Scattered, Sum):
            g = g.total()
        if g.dtype is not result.dtype:
            g = g.astype(result.dtype, copy=False)
        if attach is not None:
            g = g if is_tracked(g) else attach(g, None)
            result, values = attach(result, self), values.copy()
            for position, origin in inputs:
                values[position] = attach(values[position], origin)
        rules, together = operation.rules, None
        if operation.fused is not None and not (rules and (is_tracked(g) or is_tracked(result))):
            wanted = [False] * (len(rules) or len(values))
            for position, _ in inputs:
                wanted[position] = True
            together = operation.fused(wanted, g, result, *values)
        found = []
        for position, origin in inputs:
            gradient = rules[position](g, result, *values) if together is None else together[position]
            if gradient.shape != values[position].shape:
                gradient = unbroadcast(operation.name, gradient, values[position].shape)
            found.append((origin, gradient))
        return found

    def pull_back_on_device(self, g: Any, attach: Attach | None = None) -> list[tuple[Any, Any]]:
        with on_device_of(raw(self.result)):
            return self.pull_back(g, attach)

    def _read(self) -> list[Any]:
        reads = self.operation.reads(self.inputs)
        return [value for bit, value in enumerate((self.result, *self.values)) if reads >> bit & 1]


def propagate(root: Any, seed: Any, attach: Attach | None = None) -> dict[Any, Any]:
    """The gradient of each leaf behind the origin `root`, perhaps in a wider dtype than the leaf's.

    With `attach`, the pass is itself recorded.
    """
    gradients = {root: seed}
    # A step is newer than its inputs, so newest first is a topological order.
    queue = [(-root.time, root)] if type(root) is TapeStep else []
    while queue:
        step = heappop(queue)[1]
        if type(step.result) is np.ndarray:
            found = step.pull_back(gradients.pop(step), attach)
        else:
            found = step.pull_back_on_device(gradients.pop(step), attach)
        for origin, gradient in found:
            if origin not in gradients:
                gradients[origin] = gradient
                if type(origin) is TapeStep:
                    heappush(queue, (-origin.time, origin))
            elif type(gradients[origin]) is Sum:
                gradients[origin].add(gradient)
            else:
                gradients[origin] = Sum(gradients[origin], gradient)
    for leaf, gradient in gradients.items():
        if type(gradient) is not np.ndarray and type(gradient) in (Scattered, Sum):
            gradients[leaf] = gradient.total()
    return gradients
