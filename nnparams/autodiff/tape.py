"""The eager tape's backward pass."""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

import numpy as np

from nnparams import overwrites
from nnparams.autodiff.arrays import on_device_of, unbroadcast, widen
from nnparams.autodiff.dispatch import raw

Step = tuple[int, Any, list[Any], Any, list[tuple[int, Any]]]
"""`(time, operation, values, result, inputs)`: a bare tuple, since every operation makes one.

`values` are the plain arguments. `inputs` holds `(position, origin)` for each that needs a gradient,
and an origin is an earlier step or a leaf Variable. No step refers to its own Variable, so a graph
has no cycles, and goes as soon as its last Variable does.
"""


def propagate(origin: Any, seed: Any, attach: Callable[[Any, Any], Any] | None) -> dict[Any, Any]:
    """The gradient of each leaf behind `origin`, perhaps in a wider dtype than the leaf's.

    With `attach`, which makes a Variable from a value and its origin, the pass is itself recorded.
    """
    if type(origin) is not tuple:
        return {origin: seed}
    leaves: dict[Any, Any] = {}
    waiting = {origin[0]: seed}
    # A step is newer than its inputs, so newest first is a topological order.
    queue = [(-origin[0], origin)]

    def run(step: Step) -> None:
        time, operation, values, result, inputs = step
        if time < overwrites.latest and operation.reads_values:
            overwrites.check_unchanged(operation.name, time, (*values, result))
        g = waiting.pop(time)
        if g.dtype is not result.dtype:
            g = g.astype(result.dtype, copy=False)
        if attach is not None:
            result, values = attach(result, step), values.copy()
            for position, source in inputs:
                values[position] = attach(values[position], source)
        for position, source in inputs:
            gradient = operation.rules[position](g, result, *values)
            if gradient.shape != values[position].shape:
                gradient = unbroadcast(operation.name, gradient, values[position].shape)
            if type(source) is not tuple:
                leaves[source] = _add(leaves[source], gradient) if source in leaves else gradient
            elif source[0] in waiting:
                waiting[source[0]] = _add(waiting[source[0]], gradient)
            else:
                waiting[source[0]] = gradient
                heappush(queue, (-source[0], source))

    while queue:
        step = heappop(queue)[1]
        if type(step[3]) is np.ndarray:
            run(step)
        else:
            with on_device_of(step[3]):
                run(step)
    return leaves


def _add(total: Any, gradient: Any) -> Any:
    with on_device_of(raw(total)):
        return widen(total) + gradient
