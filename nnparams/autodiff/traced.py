"""What a Variable becomes inside `autograd.grad`: a box that keeps our methods and our rules."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nnparams import devices, dtypes, overwrites
from nnparams.autodiff import spaces
from nnparams.autodiff.arrays import as_array, cast, on_device_of, unbroadcast, zeros
from nnparams.autodiff.autograd_internals import (
    BOX_TYPES,
    ArrayBox,
    Node,
    intercept,
    is_reverse_mode,
    level_of,
    new_node,
    node_of,
    value_of,
)
from nnparams.autodiff.dispatch import NotDifferentiableError, is_tracked, raw
from nnparams.autodiff.methods import ArrayMethods
from nnparams.autodiff.tape import Step
from nnparams.autodiff.variable import Variable, is_frozen, last_step
from nnparams.devices import Array


class Traced(ArrayMethods, ArrayBox):
    """A subclass of autograd's box, so that Python and NumPy ask it first when the two meet."""

    __slots__ = ()
    requires_grad = True

    @property
    def data(self) -> Array:
        return as_array(raw(self))

    def detach(self) -> Variable:
        return Variable(self.data)

    def __float__(self) -> float:
        raise NotDifferentiableError(
            "float() would lose a gradient inside autograd.grad; use .item() to mean it"
        )


def strip(value: Any) -> Any:
    """To `autograd.grad`, a Variable that is not one of its arguments is a constant."""
    return value.data if type(value) is Variable else value


def adopt(value: Any) -> Any:
    """Turn autograd's own box into ours, so that what follows uses our rules."""
    if type(value) is not ArrayBox:
        return strip(value)
    return enter(value_of(value), level_of(value), node_of(value))


def enter(value: Any, level: float, node: Any) -> Traced:
    """Box a value that comes with a node of autograd's own."""
    if not is_reverse_mode(node):
        raise NotDifferentiableError(
            "forward mode (make_jvp, deriv) has no rules for Variables; use reverse mode, "
            "and give check_grads modes=['rev']"
        )
    array = as_array(raw(value))
    _introduce(array)

    def vjp(g: Any) -> tuple[Any]:
        with on_device_of(array):
            g = _as_gradient(g, array.dtype)
            # At the root it goes to the user, who must be able to write to it.
            return (g if node.parents or is_tracked(g) else g.copy(),)

    return Traced(value if is_tracked(value) else array, level, new_node(level, (node,), vjp))


def _enter_variable(variable: Variable, level: float, node: Any) -> Any:
    """Box an argument of `autograd.grad`, an item of one, or what autograd made of a box and a Variable."""
    data = variable.data
    traced = enter(data, level, node)
    if is_frozen(variable):
        if node.parents:
            return variable
        node_of(traced).vjp = lambda g: (zeros(data.shape, data.dtype, data),)
    elif node.parents:
        node.vjp = functools.partial(_guarded_vjp, node.vjp, last_step(variable))
    return traced


def _guarded_vjp(vjp: Callable[[Any], Iterable[Any]], step: Step | None, g: Any) -> Iterable[Any]:
    """One of autograd's own rules, which holds Variables that may since have been overwritten."""
    if step is not None:
        time, operation, values, _, _ = step
        if operation.reads_values:
            overwrites.check_unchanged(operation.name, time, values)
    return map(strip, vjp(g))


def _introduce(array: Array) -> None:
    """Register CuPy's and bfloat16's types when first met, so that neither has to be imported."""
    for kind in (type(array), array.dtype.type):
        if dtypes.is_float(array.dtype) and spaces.register(kind):
            intercept(kind, enter)


def _as_gradient(g: Any, dtype: dtypes.DType) -> Any:
    g = adopt(g)
    return cast(g if is_tracked(g) else as_array(g), dtype)


def is_array_like(value: Any) -> bool:
    value = raw(value)
    return devices.is_array(value) or isinstance(value, float | np.generic)


def record(
    name: str,
    level: float,
    result: Any,
    values: Sequence[Any],
    inputs: Sequence[tuple[int, Any]],
    pull_back: Callable[[Any], Iterable[Any]],
    reads_values: bool = True,
) -> Node:
    """The node of one operation. `pull_back(g)` gives a gradient for each `(position, node)` of `inputs`."""
    time = overwrites.tick()
    if is_array_like(result):
        _introduce(as_array(raw(result)))
    arguments = [(raw(values[position]), type(parent) is Node) for position, parent in inputs]

    def conform(gradient: Any, argument: Any, goes_to_our_node: bool) -> Any:
        if not (is_array_like(argument) and is_array_like(gradient)):  # a container, or a sparse gradient
            return gradient
        argument = as_array(argument)
        # autograd sums a value's gradients in the dtype that they come in, and our nodes round the sum.
        dtype = dtypes.working(argument.dtype) if goes_to_our_node else argument.dtype
        gradient = _as_gradient(gradient, dtype)
        if gradient.shape == argument.shape:
            return gradient
        return cast(unbroadcast(name, gradient, argument.shape), dtype)

    def vjp(g: Any) -> list[Any]:
        if time < overwrites.latest and reads_values:
            overwrites.check_unchanged(name, time, map(raw, (*values, result)))
        with on_device_of(raw(result)):
            if is_array_like(result):
                g = _as_gradient(g, as_array(raw(result)).dtype)
            return [conform(part, *argument) for part, argument in zip(pull_back(g), arguments, strict=True)]

    return new_node(level, [parent for _, parent in inputs], vjp)


BOX_TYPES.add(Traced)
intercept(Traced, enter)
intercept(Variable, _enter_variable)
