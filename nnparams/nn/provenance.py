"""Telling a scaled draw, such as `0.02 * normal(8, 8)`, from an activation: both are recorded results.

They differ in their sources, the leaves that their gradients reach. A source is *claimed* once a module
has held it, or has been called on it. A result with no claimed source is *free*: no module trains it.
"""

import functools
import numbers
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from nnparams import devices
from nnparams.autodiff import Variable
from nnparams.autodiff.variable import is_result, last_step


class _Marks:
    """A weak set of Variables. `WeakSet` would compare them, element by element."""

    def __init__(self) -> None:
        self._by_id: dict[int, weakref.ref[Variable]] = {}

    def add(self, variable: Variable) -> None:
        if (key := id(variable)) not in self._by_id:
            self._by_id[key] = weakref.ref(variable, functools.partial(self._by_id.pop, key))

    def __contains__(self, variable: Variable) -> bool:
        return id(variable) in self._by_id


claimed = _Marks()
absorbed = _Marks()
"""The sources that `adopt` has cut off."""
initial = _Marks()
"""The results that a module held at the end of its `__init__`, and which are therefore no activations."""


def sources(variable: Variable) -> Iterator[Variable]:
    """The leaves that the gradient of `variable` reaches, the nearest first."""
    queue, seen = deque([last_step(variable) or variable] if variable.requires_grad else []), set()
    while queue:
        origin = queue.popleft()
        if id(origin) in seen:
            continue
        seen.add(id(origin))
        if isinstance(origin, Variable):
            yield origin
        else:
            queue.extend(source for _, source in origin.inputs)


def is_free(variable: Variable) -> bool:
    return not any(source in claimed for source in sources(variable))


def is_pattern(variable: Variable) -> bool:
    """Whether a result is made of constants, yet varies: `tril(ones(8, 8))` may well be meant as a mask."""
    if any(source.initializer is None or source.initializer.random for source in sources(variable)):
        return False
    with devices.activate(variable.device):
        return _recipe(last_step(variable)) is None and bool(
            (variable.data != variable.data.ravel()[:1]).any()
        )


def variables_in(values: Iterable[Any]) -> Iterator[Variable]:
    """Those among a call's arguments that need a gradient."""
    for value in values:
        if type(value) is Variable:
            if value.requires_grad:
                yield value
        elif isinstance(value, dict):
            yield from variables_in(value.values())
        elif isinstance(value, list | tuple) and value and not isinstance(value[-1], numbers.Number):
            yield from variables_in(value)  # a list of numbers is data, and may be long


def claim_inputs(values: Iterable[Any]) -> None:
    """Make sure that nothing computed from these arguments is free."""
    for variable in filter(is_free, variables_in(values)):
        for source in sources(variable):
            claimed.add(source)


def is_trainable_leaf(variable: Variable) -> bool:
    """Whether it was made as `Variable(a, requires_grad=True)` is. An activation's copy was not."""
    return variable.requires_grad and not is_result(variable) and last_step(variable) is None


def adopt(variable: Variable) -> None:
    """Make a parameter of a free result or of a trainable leaf. It stays the same object."""
    if last_step(variable) is not None:
        for source in sources(variable):
            claimed.add(source)
            absorbed.add(source)
        recipe = _recipe(last_step(variable))
        # A view such as `normal(8, 8).T` gets row-major memory of its own.
        with devices.activate(variable.device):
            Variable.__init__(variable, variable.data.copy("C"), requires_grad=True)
        variable.initializer = recipe
    variable.is_parameter = True
    claimed.add(variable)


def _recipe(origin: Any) -> Any:
    """The initializer that draws this value again, if it is a constructor's times or over numbers."""
    factor = 1.0
    while not isinstance(origin, Variable):
        name, values, (position, origin) = origin.operation.name, origin.values, origin.inputs[0]
        if values is None:  # a backward pass has freed them
            return None
        if name == "multiply" and isinstance(values[1 - position], int | float):
            factor *= values[1 - position]
        elif name == "negative":
            factor = -factor
        elif name == "divide" and isinstance(values[1], int | float) and values[1]:
            factor /= values[1]
        else:
            return None
    return None if origin.initializer is None else factor * origin.initializer
