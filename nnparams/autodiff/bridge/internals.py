"""Every use of autograd's private names.

An autograd primitive finds its boxed arguments of the highest trace level, runs on their values,
calls the class of the first one's node, and boxes the result with whatever that call returned.
Our boxes carry a `Node`, so that call comes to us, and we choose the result. Nothing of autograd's
is replaced, and a call that involves none of our boxes computes what it always did.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import autograd.numpy as anp
from autograd import core, tracer
from autograd.builtins import SequenceBox as SequenceBox
from autograd.extend import Box, VJPNode, VSpace
from autograd.extend import SparseObject as SparseObject
from autograd.numpy.numpy_boxes import ArrayBox as ArrayBox
from autograd.numpy.numpy_vspaces import ArrayVSpace as ArrayVSpace

EAGER = -0.5
"""The trace level of Variables: below that of every `autograd.grad`, but above "not a box"."""

BOX_TYPES: set[type] = Box.types
new_box = tracer.new_box
level_of, value_of, node_of = map(operator.attrgetter, ("_trace", "_value", "_node"))

NUMPY_PRIMITIVES = frozenset(
    value
    for module in (anp, anp.numpy_wrapper, anp.linalg, anp.fft, anp.random)
    for value in vars(module).values()
    if hasattr(value, "_is_autograd_primitive")
)
# `autograd.numpy` turns `concatenate(list)`, `array(list)` and `array(x)` into these.
CONCATENATE = anp.numpy_wrapper.concatenate_args.fun
ARRAY_FROM_ITEMS = anp.numpy_wrapper.array_from_args.fun
ARRAY_FROM_ARRAY = anp.numpy_wrapper._array_from_scalar_or_array.fun

PRIMITIVE_RULES: dict[Any, Callable[..., Any]] = core.primitive_vjps
"""Each primitive's `(positions, result, values, kwargs) -> g -> gradients`, as `defvjp` made it."""
OWN_RULE_COUNT = sum(
    primitive in NUMPY_PRIMITIVES
    or str(getattr(primitive, "fun", primitive).__module__).startswith("autograd.")
    for primitive in PRIMITIVE_RULES
)
"""How many of those came with autograd. Any more are a user's."""

_PRIMITIVE_CODE = anp.add.__code__

BoxMaker = Callable[[Any, float, Any], Any]


class PrimitiveCall(NamedTuple):
    """A primitive that has just run on `values`, of which those at `positions` were boxed."""

    result: Any
    primitive: Any
    values: Sequence[Any]
    kwargs: dict[str, Any]
    positions: Sequence[int]
    parents: Sequence[Any]


class _Answer(NamedTuple):
    value: Any


class Node:
    """A step in the graph of an `autograd.grad`, or at the `EAGER` level a Variable's stand-in."""

    __slots__ = ("level", "parents", "vjp")
    level: float
    parents: Sequence[Any]
    vjp: Any
    answer: ClassVar[Callable[[PrimitiveCall], Any]]

    def __new__(cls, *arguments: Any) -> Any:
        call = PrimitiveCall(*arguments)
        intercept(type(call.result))
        return _Answer(Node.answer(call))


def new_node(level: float, parents: Sequence[Any], vjp: Callable[[Any], Any] | None) -> Node:
    node = object.__new__(Node)
    node.level, node.parents, node.vjp = level, parents, vjp
    return node


class EagerBox:
    """What autograd reads from a box, for a class that keeps its value in `_data`."""

    __slots__ = ()
    _trace = EAGER
    _value = property(operator.attrgetter("_data"))
    _node = property(lambda self: new_node(EAGER, (self,), None))


_intercepted: dict[type, BoxMaker] = {}


def _refuse(value: Any, level: float, node: Any) -> Any:
    raise TypeError(f"Can't differentiate w.r.t. type {type(value)}")


def _box(value: Any, level: float, node: Any) -> Any:
    return node.value if type(node) is _Answer else _intercepted[type(value)](value, level, node)


def intercept(kind: type, make_box: BoxMaker | None = None) -> None:
    """Let our answers through for results of this type. All others go to `make_box`, or where they did."""
    if make_box is None:
        _intercepted.setdefault(kind, Box.type_mappings.get(kind, _refuse))
    else:
        _intercepted[kind] = make_box
    Box.type_mappings[kind] = _box


def has_space(kind: type) -> bool:
    return kind in VSpace.mappings


def innermost_level() -> float:
    return max(tracer.trace_stack.top, EAGER)


def is_reverse_mode(node: Any) -> bool:
    return isinstance(node, Node | VJPNode)


def is_declared_constant(primitive: Any) -> bool:
    return primitive in tracer.notrace_primitives[VJPNode]


def running_primitives() -> Iterator[tuple[Any, tuple[Any, ...], dict[str, Any]]]:
    """`(primitive, args, kwargs)` of each primitive that this thread is inside, the innermost first."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_code is _PRIMITIVE_CODE:
            names = frame.f_locals
            yield names["f_wrapped"], names["args"], names["kwargs"]
        frame = frame.f_back
