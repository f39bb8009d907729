"""An operation with its gradient rules, which runs on plain arrays, on the tape and in `autograd.grad`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.autodiff.arrays import as_array, on_device_of, snapshot
from nnparams.autodiff.bridge import BOX_TYPES, EAGER, hook
from nnparams.autodiff.dispatch import NotDifferentiableError
from nnparams.autodiff.operands import WEAK, operands
from nnparams.autodiff.outlines import Outline
from nnparams.autodiff.recording import paused_level
from nnparams.autodiff.tape import TapeStep
from nnparams.autodiff.variable import Variable, new_result, viewed_leaf
from nnparams.devices import Array
from nnparams.overwrites import tick

Rule = Callable[..., Any]

_ndarray = np.ndarray
_EVERYTHING = -1
_WORTH_DROPPING = 1024  # elements: a smaller array takes little more memory than its step


def operation(
    name: str,
    forward: Callable[..., Any],
    *rules: Rule,
    reads: str | Sequence[str] | None = None,
    private: str = "",
    saves: bool = False,
    fused: Rule | None = None,
) -> Callable[..., Any]:
    """Define a differentiable function of positional arguments.

    >>> exp = operation("exp", numpy.exp, lambda g, result, x: g * result, reads="result")

    It returns a Variable if it is given one, and a plain array if it is given plain arrays.

    Args:
        forward: takes plain values, and returns one array.
        rules: `rule(g, result, *args)` for each of the leading arguments; the rest are constants.
            It returns that argument's gradient, in a new array or a view of `g`, and changes nothing.
            Summing over broadcast axes and the dtype are seen to. At first order it gets plain arrays.
            At higher orders it gets tracked values, so it must use operators, NumPy functions and
            other operations on them.
        reads: the arrays whose elements the rules read, by the names of the rules' parameters: one string
            for all rules, or one for each, as in `("y", "x")` for a product. By default, all are read.
            Only these are kept for the backward pass. Of the rest, a rule may use the shape and dtype.
        private: the arguments, named likewise, that nobody else holds if they are plain. Others are copied.
        saves: whether `forward` returns `(result, *saved)`. Rules get `saved` after the arguments.
            It carries no gradient, so at higher orders it may stand in only for constants, such as masks.
        fused: `fused(wanted, g, result, *args)`, which gives a sequence of the arguments' gradients at
            once. Where `wanted[position]` is false, the item is ignored. It takes the place of `rules` at
            first order. With no `rules`, it serves every order, and any number of arguments.
    """
    return Operation(name, forward, rules, reads, private, saves, fused).apply


class Operation:
    """What `operation` makes. Callers hold its bound `apply`, which Python calls faster than `__call__`.

    A set of a step's values is an integer, in which bit 0 is the result and the arguments follow.
    """

    __slots__ = ("_private", "_reads", "arity", "forward", "fused", "holds_arrays", "name", "rules", "saves")

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        rules: Sequence[Rule] = (),
        reads: str | Sequence[str] | None = None,
        private: str = "",
        saves: bool = False,
        fused: Rule | None = None,
    ) -> None:
        self.name, self.forward, self.rules, self.saves, self.fused = name, forward, rules, saves, fused
        self.arity = len(rules)
        self._private = self._named("private", private)
        self._reads: int | list[int]
        if reads is None or isinstance(reads, str):
            self._reads = _EVERYTHING if reads is None else self._named("reads", reads)
        elif len(reads) == len(rules):
            self._reads = [self._named("reads", names) for names in reads]
        else:
            raise ValueError(f"reads={reads!r} does not fit {len(rules)} rule(s); give one string for each")
        self.holds_arrays = saves or self._reads != 0

    def _named(self, argument: str, names: str) -> int:
        if not names:
            return 0
        known: dict[str, int] = {}
        for rule in filter(None, (*self.rules, self.fused)):
            parameters = list(inspect.signature(rule).parameters.values())[2 if rule is self.fused else 1 :]
            for bit, parameter in enumerate(parameters):
                bits = _EVERYTHING if parameter.kind is parameter.VAR_POSITIONAL else 1
                known[parameter.name] = known.get(parameter.name, 0) | bits << bit
        found = 0
        for name in names.replace(",", " ").split():
            if name not in known:
                raise ValueError(
                    f"{argument}={names!r} names no parameter of the rules of {self.name}; "
                    f"choose from {', '.join(known)}"
                )
            found |= known[name]
        return found

    def reads(self, inputs: list[tuple[int, Any]]) -> int:
        """The set of values that the gradients of these inputs read."""
        if isinstance(self._reads, int):
            return self._reads
        found = 0
        for position, _ in inputs:
            found |= self._reads[position]
        return found

    def apply(self, *args: Any) -> Any:
        """Run the operation, and record it if an argument needs a gradient."""
        values = [*args]
        inputs = []
        like = plain = None
        position, size, has_mutable = -1, 0, False
        for arg in args:
            position += 1
            kind = type(arg)
            if kind is Variable:
                like = values[position] = arg._data
                size += like.size
                if arg._requires_grad:
                    inputs.append((position, arg if arg._origin is None else arg._origin))
            elif kind is _ndarray:
                plain, has_mutable = arg, True
            elif kind in WEAK:
                pass
            elif kind in BOX_TYPES:
                return hook.trace(self, self._converted(args))
            elif kind is not tuple and devices.is_cuda_array(arg):
                plain, has_mutable = arg, True
            elif position < self.arity:
                return self.apply(*self._converted(args))
            else:
                has_mutable = True  # it may be a list of arrays

        try:
            if type(like) is _ndarray or (like is None and type(plain) is _ndarray):
                result = self.forward(*values)
            else:
                result = self._run_on_gpu(args, values)
        except (TypeError, ValueError):
            self._check_one_device(args)
            raise
        if self.saves:
            result, *saved = result
            values += saved
        if type(result) is not _ndarray:
            result = as_array(result)
        if like is None:
            return result if plain is None or result.dtype is plain.dtype else _keep_bfloat16(result, values)
        if result.dtype is not like.dtype:
            result = _keep_bfloat16(result, values[: len(args)])

        step = None
        if inputs and paused_level() < EAGER:
            if inputs[-1][0] >= self.arity or result.dtype.kind != "f":
                self._check(inputs[-1][0], result)
            if len(hook.rules) > hook.stock:
                hook.check_callers()
            step = TapeStep()
            step.time, step.operation, step.inputs = tick(), self, inputs
            step.result, step.values = result, values
            step.is_spent = step.is_view = False
            if size + result.size > _WORTH_DROPPING or (has_mutable and self.holds_arrays):
                self._keep_what_is_read(step, args)
        variable = new_result(result, step)
        if result.base is not None or result is like:
            variable._leaf = viewed_leaf(result, args[0])
            if step is not None:
                step.is_view = variable._leaf is not None
        return variable

    def _converted(self, args: Sequence[Any]) -> list[Any]:
        return [*operands(*args[: self.arity], keep_scalars=True), *args[self.arity :]]

    def _run_on_gpu(self, args: Sequence[Any], values: list[Any]) -> Any:
        """Plain host arrays go to the GPU of the other arguments."""
        device = devices.device_of(next(filter(devices.is_cuda_array, values), None))
        for position, arg in enumerate(args):
            if type(arg) is _ndarray:
                values[position] = devices.to_device(arg, device)
        with devices.activate(device):
            return self.forward(*values)

    def _check_one_device(self, args: Sequence[Any]) -> None:
        placed = [arg for arg in args if type(arg) is Variable or devices.is_cuda_array(arg)]
        found = sorted({arg.device if type(arg) is Variable else devices.device_of(arg) for arg in placed})
        if len(found) > 1:
            raise ValueError(
                f"{self.name} got values on {' and '.join(found)}; bring them to one device with "
                "variable.to(device), or a whole model, with its buffers, with model.to(device)"
            )

    def _keep_what_is_read(self, step: TapeStep, args: Sequence[Any]) -> None:
        """Drop the arrays that no rule reads, and copy the plain ones, which the caller may refill unseen."""
        reads, values = self.reads(step.inputs), step.values
        if not reads & 1 and step.result.size > _WORTH_DROPPING:
            step.result = Outline(step.result)
        copied = reads & ~self._private
        for position, arg in enumerate(args):
            value = values[position]
            if reads >> position & 2:
                if value is arg and copied >> position & 2:
                    values[position] = snapshot(value)
            elif (value is not arg or devices.is_array(value)) and value.size > _WORTH_DROPPING:
                values[position] = Outline(value)

    def _check(self, last_position: int, result: Array) -> None:
        if last_position >= self.arity and (self.rules or self.fused is None):
            raise NotDifferentiableError(
                f"{self.name} has no gradient rule for its argument {last_position}; use .detach() on it"
            )
        if not dtypes.is_float(result.dtype):
            raise NotDifferentiableError(
                f"{self.name} gives dtype {result.dtype}, which has no gradient; "
                f"keep to {', '.join(dtypes.NAMES)}, or use .detach()"
            )


def _keep_bfloat16(result: Array, values: Sequence[Any]) -> Array:
    """Undo the promotion that some of ml_dtypes' loops make, unless a dtype asked for it."""
    if result.dtype not in dtypes.WORKING:
        return result
    given = {value.dtype for value in values if devices.is_array(value)}
    given.update(value for value in values if isinstance(value, np.dtype))
    floats = [dtype for dtype in given if dtypes.is_float(dtype)]
    if len(floats) != 1 or dtypes.name(floats[0]) != "bfloat16":
        return result
    with on_device_of(result):
        return result.astype(floats[0])
