"""Answers autograd's primitives when they meet our values.

Those of `autograd.numpy` go to our own rules, as their NumPy twins do: many of autograd's ignore
keywords, change the dtype or leave the GPU. Any other primitive gets the rule that its author gave it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.autodiff import autograd_internals as internals
from nnparams.autodiff import dispatch, traced
from nnparams.autodiff.arrays import as_array, zeros
from nnparams.autodiff.autograd_internals import EAGER, PrimitiveCall
from nnparams.autodiff.dispatch import (
    NotDifferentiableError,
    implements,
    is_tracked,
    needs_gradient,
    raw,
    raw_nested,
)
from nnparams.autodiff.operation import Operation, operands, rules_by_position
from nnparams.autodiff.recording import paused_level
from nnparams.autodiff.variable import Variable, new_result


def _answer(call: PrimitiveCall) -> Any:
    level = call.parents[0].level
    if call.primitive in internals.NUMPY_PRIMITIVES:
        return _use_our_rule(call, level)
    if internals.is_declared_constant(call.primitive):
        return call.result
    nested = [value for value in call.values if not is_tracked(value)]
    if level == EAGER:
        if needs_gradient((nested, call.kwargs, call.result)):
            raise NotDifferentiableError(
                f"{call.primitive.__name__} got a Variable through a keyword, a list or a closure, where its "
                "rule cannot reach it; pass the Variable as a positional argument"
            )
        return _record_eagerly(call)
    if level <= paused_level():
        return (
            new_result(as_array(raw(call.result)), None) if traced.is_array_like(call.result) else call.result
        )
    return _record_in_trace(call, level)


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
            return dispatch.IMPLEMENTATIONS[function](*args, result=call.result)
    return dispatch.call(function, tuple(args), call.kwargs)


def _rule_of(primitive: Any) -> Callable[..., Any]:
    rule = internals.rule_of(primitive)
    if rule is None:
        raise NotDifferentiableError(
            f"{primitive.__name__} has no gradient rule; give it one with autograd.extend.defvjp"
        )
    return rule


def _record_in_trace(call: PrimitiveCall, level: float) -> Any:
    name, result = call.primitive.__name__, traced.adopt(call.result)
    if any(is_tracked(leaf) and internals.level_of(leaf) == level for leaf in dispatch.leaves(result)):
        raise NotDifferentiableError(
            f"{name} can differentiate positional arguments only; pass the value as one"
        )
    values = tuple(map(traced.adopt, call.values))
    vjp = _rule_of(call.primitive)(call.positions, result, values, call.kwargs)
    inputs = list(zip(call.positions, call.parents, strict=True))
    node = traced.record(name, level, result, values, inputs, vjp)
    if traced.is_array_like(result):
        return traced.Traced(result if is_tracked(result) else as_array(result), level, node)
    return internals.new_box(result, level, node)


def _record_eagerly(call: PrimitiveCall) -> Any:
    """Put the primitive on the tape: once, or once for each array of a tuple or list that it returned."""
    primitive, kwargs, whole = call.primitive, raw_nested(call.kwargs), raw_nested(call.result)
    args = _boxed_arguments(call, EAGER)
    is_recorded = needs_gradient(args)
    if is_recorded:
        make_vjp = _rule_of(primitive)

    def rule(index: int | None, position: int, g: Any, result: Any, *stored: Any) -> Any:
        values = tuple(
            value if place in call.positions else raw_nested(call.values[place])
            for place, value in enumerate(stored)
        )
        is_higher_order = any(map(is_tracked, values))
        if index is not None:
            result = primitive(*values, **kwargs) if is_higher_order else whole
            parts = [zeros(np.shape(part), np.result_type(part), part) for part in whole]
            g = _like(whole, [*parts[:index], g, *parts[index + 1 :]])
        (gradient,) = make_vjp((position,), result, values, kwargs)(g)
        if is_higher_order and is_tracked(gradient):
            return gradient.copy()
        # The rule may have returned an array that it keeps, which must not become someone's `.grad`.
        return as_array(raw(gradient)).copy()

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
        rules = rules_by_position(functools.partial(rule, index), len(args))
        # Only arrays go on the tape: an operation would convert the other arguments.
        stored = [arg if type(arg) is Variable or devices.is_array(arg) else None for arg in args]
        return Operation(primitive.__name__, primitive, rules, reads_values=True).apply(
            *stored, result=result
        )

    if isinstance(whole, list | tuple):
        return _like(whole, [record(index, part) for index, part in enumerate(whole)])
    return record(None, whole)


def _like(sequence: Any, items: Sequence[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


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
