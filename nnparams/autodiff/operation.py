"""An operation with its gradient rules, which runs on plain arrays, on the tape and in `autograd.grad`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.autodiff import traced
from nnparams.autodiff.arrays import as_array, on_device_of
from nnparams.autodiff.autograd_internals import BOX_TYPES, EAGER, level_of, node_of, value_of
from nnparams.autodiff.dispatch import NotDifferentiableError, is_tracked, leaves, raw
from nnparams.autodiff.recording import paused_level
from nnparams.autodiff.variable import Variable, new_result
from nnparams.devices import Array
from nnparams.overwrites import tick

Rule = Callable[..., Any]

_ndarray = np.ndarray
_WEAK = frozenset({float, int, bool, type(None)})
_array_types: set[type] = {np.ndarray}


def operation(
    name: str, forward: Callable[..., Array], *rules: Rule, reads_values: bool = True
) -> Callable[..., Any]:
    """Define a differentiable function of positional arguments.

    >>> relu = operation("relu", lambda x: numpy.maximum(x, 0), lambda g, result, x: g * (result > 0))

    It returns a Variable if it is given one, and a plain array if it is given plain arrays.

    Args:
        forward: takes plain values, and returns one array.
        rules: `rule(g, result, *args)` for each of the leading arguments; the rest are constants.
            It returns that argument's gradient, in a new array or a view of `g`, and changes nothing.
            Summing over broadcast axes and the dtype are seen to. At first order it gets plain arrays.
            At higher orders it gets tracked values, so it must use operators, NumPy functions and
            other operations on them, or test `is_tracked` before it takes a short cut.
        reads_values: `False` if the rules use only shapes, so that overwriting an argument is harmless.
    """
    return Operation(name, forward, rules, reads_values).apply


def rules_by_position(rule: Rule, count: int) -> list[Rule]:
    """The rules of an operation on any number of arrays, from `rule(position, g, result, *args)`."""
    return [functools.partial(rule, position) for position in range(count)]


class Operation:
    """What `operation` makes. Callers hold its bound `apply`, which Python calls faster than `__call__`."""

    __slots__ = ("arity", "forward", "name", "reads_values", "rules")

    def __init__(
        self, name: str, forward: Callable[..., Array], rules: Sequence[Rule], reads_values: bool
    ) -> None:
        self.name, self.forward, self.rules, self.reads_values = name, forward, rules, reads_values
        self.arity = len(rules)

    def apply(self, *args: Any, result: Any = None) -> Any:
        """Run the operation, or only record it if its `result` is known."""
        values = [*args]
        inputs = []
        like = None
        has_variable = False
        for position, arg in enumerate(args):
            kind = type(arg)
            if kind is Variable:
                has_variable = True
                like = values[position] = arg.data
                if arg._requires_grad:
                    inputs.append((position, arg if arg._origin is None else arg._origin))
            elif kind in _array_types:
                like = arg
            elif kind in BOX_TYPES:
                return self._trace(args, result)
            elif kind not in _WEAK and position < self.arity:
                return self.apply(*self._converted(args), result=result)

        if result is None:
            if type(like) is _ndarray:
                result = self.forward(*values)
            else:
                with on_device_of(like):
                    result = self.forward(*values)
            if type(result) is not _ndarray:
                result = as_array(result)
            if like is not None and result.dtype is not like.dtype:
                result = _keep_bfloat16(result, values)
        if not has_variable:
            return result
        if not inputs or paused_level() >= EAGER:
            return new_result(result, None)
        if inputs[-1][0] >= self.arity or result.dtype.kind != "f":
            self._check(inputs[-1][0], result)
        return new_result(result, (tick(), self, values, result, inputs))

    def _converted(self, args: Sequence[Any]) -> list[Any]:
        return [*operands(*args[: self.arity], keep_scalars=True), *args[self.arity :]]

    def _check(self, last_position: int, result: Any) -> None:
        if last_position >= self.arity:
            raise NotDifferentiableError(
                f"{self.name} has no gradient rule for its argument {last_position}; use .detach() on it"
            )
        if not dtypes.is_float(result.dtype):
            raise NotDifferentiableError(
                f"{self.name} gives dtype {result.dtype}, which has no gradient; "
                f"keep to {', '.join(dtypes.NAMES)}, or use .detach()"
            )

    def _trace(self, args: Sequence[Any], result: Any) -> Any:
        """Record the operation in the innermost `autograd.grad`, and leave outer ones to `apply`."""
        args = self._converted(args)
        level = max(level_of(arg) for arg in args if is_tracked(arg))
        if level <= paused_level():
            return self.apply(*(Variable(arg) if is_tracked(arg) else arg for arg in args))
        values = [traced.adopt(arg) for arg in args]
        inputs = []
        for position, value in enumerate(values):
            if is_tracked(value) and level_of(value) == level:
                inputs.append((position, node_of(value)))
                values[position] = traced.adopt(value_of(value))
        result = traced.strip(self.apply(*values, result=result))
        self._check(inputs[-1][0], result)
        rules = [self.rules[position] for position, _ in inputs]

        def pull_back(g: Any) -> list[Any]:
            return [rule(g, result, *values) for rule in rules]

        node = traced.record(self.name, level, result, values, inputs, pull_back, self.reads_values)
        return traced.Traced(result, level, node)


def _keep_bfloat16(result: Array, values: Sequence[Any]) -> Array:
    """Undo the promotion to float32 that some of ml_dtypes' loops make, unless a dtype asked for it."""
    if result.dtype != dtypes.FLOAT32:
        return result
    given = {value.dtype for value in values if devices.is_array(value)}
    given.update(value for value in values if isinstance(value, np.dtype))
    floats = [dtype for dtype in given if dtypes.is_float(dtype)]
    if len(floats) != 1 or dtypes.name(floats[0]) != "bfloat16":
        return result
    with on_device_of(result):
        return result.astype(floats[0])


def operands(*values: Any, keep_scalars: bool = False) -> list[Any]:
    """Make arrays of the lists and scalars among `values`, of the others' dtype and on their device.

    With `keep_scalars`, scalars become Python numbers instead, which NumPy lets promote nothing.
    """
    like = next((raw(value) for value in values if is_tracked(value)), None)
    return [_operand(value, like, keep_scalars) for value in values]


def _operand(value: Any, like: Any, keep_scalars: bool) -> Any:
    if devices.is_cuda_array(value):
        _array_types.add(type(value))
        return value
    if is_tracked(value) or type(value) is np.ndarray:
        return value
    if isinstance(value, list | tuple) and any(map(is_tracked, leaves(value))):
        return np.stack(operands(*value))
    if keep_scalars and type(value) in _WEAK:
        return value
    array = np.asarray(value) if isinstance(value, complex) else Variable(value).data
    if like is None or isinstance(value, np.ndarray):
        return array
    if array.dtype.kind != "c":
        if keep_scalars and array.ndim == 0:
            return float(array) if dtypes.is_float(array.dtype) else array.item()
        if dtypes.is_float(as_array(like).dtype):
            array = array.astype(as_array(like).dtype)
    return devices.to_device(array, devices.device_of(like))
