"""What a Variable becomes inside `autograd.grad`: a box that keeps our methods and our rules."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nnparams import devices, dtypes, overwrites
from nnparams.autodiff import recording
from nnparams.autodiff.arrays import as_array, cast, on_device_of, zeros
from nnparams.autodiff.bridge import spaces
from nnparams.autodiff.bridge.internals import (
    BOX_TYPES,
    EAGER,
    ArrayBox,
    Node,
    SequenceBox,
    SparseObject,
    intercept,
    is_reverse_mode,
    level_of,
    new_node,
    node_of,
    running_primitives,
    value_of,
)
from nnparams.autodiff.dispatch import NotDifferentiableError, call, is_tracked, raw
from nnparams.autodiff.gradients import Scattered, add_at
from nnparams.autodiff.methods import ArrayMethods
from nnparams.autodiff.operation import Operation
from nnparams.autodiff.tape import TapeStep
from nnparams.autodiff.variable import Variable, is_frozen, last_step, new_result
from nnparams.devices import Array


class Traced(ArrayMethods, ArrayBox):
    """A subclass of autograd's box, so that Python and NumPy ask it first when the two meet."""

    __slots__ = ()
    requires_grad = True
    data = _data = property(lambda self: as_array(raw(self)))

    def detach(self) -> Variable:
        return Variable(self.data)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return box_sequence(call(function, args, kwargs))


class TracedSequence(SequenceBox):
    """Several results in one box, since autograd takes a plain list of boxes for a constant."""

    __slots__ = ("items",)

    def __getitem__(self, index: Any) -> Any:
        return box_sequence(self.items[index])

    def __getattr__(self, field: str) -> Any:
        return getattr(self.items, field)


def box_sequence(items: Any) -> Any:
    """A list or tuple with traced values in it as one box. Anything else comes back as it is."""
    if not isinstance(items, list | tuple) or (level := _top_level(items)) <= EAGER:
        return items
    values, inputs = _unbox(items, level)
    # Only a pass that starts at the whole sequence, or that autograd's own rules lead there, comes here.
    node = new_node(level, [node for _, node in inputs], lambda g: [g[place] for place, _ in inputs])
    box = TracedSequence(box_sequence(like_sequence(items, values)), level, node)
    box.items = items
    return box


def like_sequence(sequence: Any, items: Iterable[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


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
            g = cast(_as_gradient(g), array.dtype)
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
        primitive, args, _ = next(running_primitives())
        held = [arg.data for arg in args if type(arg) is Variable]
        node.vjp = functools.partial(guarded, primitive.__name__, overwrites.tick(), held, node.vjp)
    return traced


def guarded(name: str, time: int, held: Iterable[Any], vjp: Callable[[Any], Any], g: Any) -> list[Any]:
    """Run a rule in autograd's own form, unless the arrays that it holds have been overwritten."""
    overwrites.check_unchanged(name, time, held)
    return [strip(gradient) for gradient in vjp(g)]


def _introduce(array: Array) -> None:
    """Register CuPy's and bfloat16's types when first met, so that neither has to be imported."""
    for kind in (type(array), array.dtype.type):
        if dtypes.is_float(array.dtype) and spaces.register(kind):
            intercept(kind, enter)


def _as_gradient(g: Any) -> Any:
    g = adopt(g)
    return g if is_tracked(g) else as_array(g)


def is_array_like(value: Any) -> bool:
    value = raw(value)
    return devices.is_array(value) or isinstance(value, float | np.generic)


def _top_level(values: Iterable[Any]) -> float:
    return max((level_of(value) for value in values if is_tracked(value)), default=EAGER)


def _unbox(boxes: Iterable[Any], level: float) -> tuple[list[Any], list[tuple[int, Any]]]:
    """The values with the boxes of one level taken off, and those boxes' positions and nodes."""
    values, inputs = [adopt(box) for box in boxes], []
    for position, value in enumerate(values):
        if is_tracked(value) and level_of(value) == level:
            inputs.append((position, node_of(value)))
            values[position] = adopt(value_of(value))
    return values, inputs


def trace(operation: Operation, args: Sequence[Any]) -> Any:
    """Record an operation as the tape would, on stand-ins, and give that step to each `autograd.grad`."""
    floor = max(recording.paused_level(), EAGER)
    stand_ins = [
        new_result(as_array(raw(arg)), arg if level_of(arg) > floor else None) if is_tracked(arg) else arg
        for arg in args
    ]
    with recording.resumed():
        result = operation.apply(*stand_ins)
    step = last_step(result)
    if step is None:
        return result
    _introduce(result.data)
    return _box(result.data, step, args, floor)


def _box(array: Array, recorded: TapeStep, args: Sequence[Any], floor: float) -> Any:
    level = _top_level(args)
    if level <= floor:
        return array
    inner, inputs = _unbox(args, level)
    result = _box(array, recorded, inner, floor)
    step = TapeStep()
    step.is_spent = False
    step.time, step.operation, step.inputs = recorded.time, recorded.operation, [(p, p) for p, _ in inputs]
    step.result, step.values = result if is_tracked(result) else recorded.result, recorded.values.copy()
    for position, value in enumerate(inner):
        if is_tracked(value):  # by an outer `autograd.grad`, which will differentiate the rule
            step.values[position] = value
    return Traced(
        result, level, new_node(level, [node for _, node in inputs], functools.partial(_vjp, step, inputs))
    )


def _vjp(step: TapeStep, inputs: list[tuple[int, Any]], g: Any) -> list[Any]:
    """autograd does the adding up, so the step's origins are only the positions to file gradients under."""
    found: dict[int, Any] = {}
    step.pull_back_any(_as_gradient(g), found, [])
    return [_for_autograd(found[position], step.values[position].dtype, node) for position, node in inputs]


def _for_autograd(gradient: Any, dtype: dtypes.DType, node: Any) -> Any:
    """autograd sums a value's gradients in the dtype that they come in, and our nodes round the sum."""
    if type(node) is Node:
        dtype = dtypes.working(dtype)
    if type(gradient) is Scattered:
        if not is_tracked(gradient.values):
            space = spaces.Space(gradient.values)
            space.shape, space.dtype = gradient.shape, dtype
            return SparseObject(space, functools.partial(_added, gradient))
        gradient = gradient.total()
    gradient = _as_gradient(gradient)
    with on_device_of(raw(gradient)):
        return cast(gradient, dtype)


def _added(part: Scattered, total: Any) -> Array:
    total = as_array(total)
    with on_device_of(total):
        add_at(total, part.index, part.values)
    return total


BOX_TYPES.update((Traced, TracedSequence))
intercept(Traced, enter)
intercept(Variable, _enter_variable)
