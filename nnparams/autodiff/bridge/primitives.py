"""Answers autograd's primitives when they meet our values.

Those of `autograd.numpy` go to our own rules, as their NumPy twins do: many of autograd's ignore
keywords, change the dtype or leave the GPU. Any other primitive gets the rule that its author gave it.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnparams import devices, dtypes, overwrites
from nnparams.autodiff import dispatch
from nnparams.autodiff.arrays import as_array, snapshot, zeros
from nnparams.autodiff.bridge import hook, internals, traced
from nnparams.autodiff.bridge.internals import EAGER, PrimitiveCall
from nnparams.autodiff.dispatch import (
    NotDifferentiableError,
    implements,
    is_tracked,
    needs_gradient,
    raw,
    raw_nested,
)
from nnparams.autodiff.operands import operands
from nnparams.autodiff.operation import Operation
from nnparams.autodiff.recording import paused_level
from nnparams.autodiff.rules.shapes import as_value
from nnparams.autodiff.variable import new_result


def _answer(call: PrimitiveCall) -> Any:
    level = call.parents[0].level
    if call.primitive in internals.NUMPY_PRIMITIVES:
        return traced.box_sequence(_use_our_rule(call, level))
    if internals.is_declared_constant(call.primitive):
        return call.result
    unseen = [value for value in call.values if not is_tracked(value)], call.kwargs, call.result
    if any(internals.level_of(leaf) == level and needs_gradient(leaf) for leaf in _tracked_in(unseen)):
        raise _out_of_reach(call.primitive)
    if level == EAGER or all(map(traced.is_array_like, (call.result, *_boxed_values(call)))):
        return _record(call, level)
    return call.result if level <= paused_level() else _record_containers(call, level)


def _tracked_in(values: Any) -> Iterator[Any]:
    return filter(is_tracked, dispatch.leaves(values))


def _boxed_values(call: PrimitiveCall) -> list[Any]:
    return [call.values[position] for position in call.positions]


def _out_of_reach(primitive: Any) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"{primitive.__name__} got a value that needs a gradient through a keyword, a list or a closure, "
        "where its rule cannot reach it; pass the value as a positional argument"
    )


def _check_callers() -> None:
    """autograd runs a primitive's body on values that come by keyword or in a list, and skips its rule."""
    outermost = {primitive: (args, kwargs) for primitive, args, kwargs in internals.running_primitives()}
    for primitive, (args, kwargs) in outermost.items():
        has_rule = primitive in internals.PRIMITIVE_RULES and primitive not in internals.NUMPY_PRIMITIVES
        if has_rule and not any(map(is_tracked, args)) and needs_gradient((args, kwargs)):
            raise _out_of_reach(primitive)


def _boxed_arguments(call: PrimitiveCall, level: float) -> list[Any]:
    args = list(call.values)
    for position, node in zip(call.positions, call.parents, strict=True):
        args[position] = node.parents[0] if level == EAGER else traced.Traced(args[position], level, node)
    return args


def _use_our_rule(call: PrimitiveCall, level: float) -> Any:
    function, args = call.primitive.fun, _boxed_arguments(call, level)
    if function is np.dot and all(np.ndim(raw(arg)) in (1, 2) for arg in args):
        function = np.matmul
    # autograd has already run NumPy's function. Where ours is the same sum in the same dtype, keep that.
    if isinstance(function, np.ufunc) and function in dispatch.IMPLEMENTATIONS and not call.kwargs:
        arrays = [value for value in call.values if type(value) not in (int, float)]
        if (
            len(args) == function.nin
            and devices.is_array(call.result)
            and not dtypes.is_half(call.result.dtype)
            and all(devices.is_array(array) and array.dtype == call.result.dtype for array in arrays)
        ):
            known = copy.copy(dispatch.IMPLEMENTATIONS[function].__self__)  # type: ignore[attr-defined]
            known.forward = lambda *_: call.result
            return known.apply(*args)
    result = dispatch.call(function, tuple(args), call.kwargs)
    is_plain_float = devices.is_array(result) and dtypes.is_float(result.dtype)
    # autograd is about to record its own rule, which is guarded only if the result is a Variable.
    return new_result(result, None) if is_plain_float and level == EAGER and _is_traced() else result


def _is_traced() -> bool:
    """Whether the running primitive was also given a value of some `autograd.grad`."""
    running = list(internals.running_primitives())
    return any(
        is_tracked(arg) and internals.level_of(arg) > EAGER
        for primitive, args, _ in running
        if primitive is running[0][0]
        for arg in args
    )


def _rule_of(primitive: Any) -> Callable[..., Any]:
    rule = internals.PRIMITIVE_RULES.get(primitive)
    if rule is None:
        raise NotDifferentiableError(
            f"{primitive.__name__} has no gradient rule; give it one with autograd.extend.defvjp"
        )
    return rule


def _record_containers(call: PrimitiveCall, level: float) -> Any:
    """A primitive that takes or gives a list, a dict or a sparse gradient, inside `autograd.grad`."""
    result = traced.adopt(call.result)
    values = tuple(traced.adopt(value) for value in call.values)
    values = tuple(v if place in call.positions else snapshot(v) for place, v in enumerate(values))
    vjp = _rule_of(call.primitive)(call.positions, result, values, snapshot(call.kwargs))
    held = [raw(value) for value in (*call.values, result) if is_tracked(value)] + _boxed_values(call)
    vjp = functools.partial(traced.guarded, call.primitive.__name__, overwrites.tick(), held, vjp)
    node = internals.new_node(level, call.parents, vjp)
    return (traced.enter if traced.is_array_like(result) else internals.new_box)(result, level, node)


def _record(call: PrimitiveCall, level: float) -> Any:
    """Make an operation of the primitive: one, or one for each array of a tuple or list that it returned."""
    primitive, whole = call.primitive, raw_nested(call.result)
    args = [arg if is_tracked(arg) else raw_nested(arg) for arg in _boxed_arguments(call, level)]
    is_recorded = needs_gradient(args)
    if is_recorded:
        make_vjp = _rule_of(primitive)

    def rule(index: int | None, wanted: list[bool], g: Any, result: Any, *stored: Any) -> dict[int, Any]:
        values, kwargs = stored[:-1], stored[-1]
        positions = tuple(position for position, is_wanted in enumerate(wanted) if is_wanted)
        is_higher_order = is_tracked(g) or is_tracked(result)
        if index is not None:
            result = primitive(*values, **kwargs) if is_higher_order else whole
            parts = [zeros(np.shape(part), np.result_type(part), part) for part in whole]
            g = traced.like_sequence(whole, [*parts[:index], g, *parts[index + 1 :]])
        gradients = make_vjp(positions, result, values, kwargs)(g)
        # The rule may have returned an array that it keeps, which must not become someone's `.grad`.
        return {
            position: as_value(gradient if is_higher_order else raw(gradient)).copy()
            for position, gradient in zip(positions, gradients, strict=True)
        }

    def record(index: int | None, result: Any) -> Any:
        if not traced.is_array_like(result):
            if is_recorded and not isinstance(result, int):
                raise NotDifferentiableError(
                    f"{primitive.__name__} returned a {type(result).__name__}; "
                    "return an array, or a tuple of arrays"
                )
            return result
        result = as_array(result)
        if result.dtype.kind in "iub":
            return result
        known = Operation(primitive.__name__, lambda *_: result, fused=functools.partial(rule, index))
        return known.apply(*args, raw_nested(call.kwargs))

    if isinstance(whole, list | tuple):
        return traced.like_sequence(whole, [record(index, part) for index, part in enumerate(whole)])
    return record(None, whole)


@implements(internals.CONCATENATE)
def _concatenate(axis: int | None, *arrays: Any) -> Any:
    return dispatch.call(np.concatenate, (arrays, axis), {})


@implements(internals.ARRAY_FROM_ITEMS)
def _array_from_items(args: tuple[Any, ...], kwargs: dict[str, Any], *items: Any) -> Any:
    # autograd has made 0-d float64 arrays of the Python numbers, which must not promote the rest.
    items = tuple(item[()] if type(item) is np.ndarray else item for item in items)
    return _array_from_array(args, kwargs, np.stack(operands(*items)))


@implements(internals.ARRAY_FROM_ARRAY)
def _array_from_array(args: tuple[Any, ...], kwargs: dict[str, Any], x: Any) -> Any:
    dtype = args[0] if args else kwargs.get("dtype")
    x = x.astype(x.dtype if dtype is None else dtype)
    return x.reshape((1,) * (kwargs.get("ndmin", 0) - x.ndim) + x.shape)


internals.Node.answer = _answer
hook.trace, hook.check_callers = traced.trace, _check_callers
