"""`Variable`, and the functions that wrap an array in one."""

import contextlib
import copy
import operator
from collections.abc import Callable
from typing import Any, final, overload

import numpy as np

from nnparams import devices, dtypes, overwrites
from nnparams.autodiff import recording, tape
from nnparams.autodiff.arrays import as_array, beside, cast, checked_array, on_device_of
from nnparams.autodiff.bridge import BOX_TYPES, EAGER, EagerBox
from nnparams.autodiff.dispatch import (
    NotDifferentiableError,
    is_tracked,
    needs_gradient,
    raw,
    raw_nested,
)
from nnparams.autodiff.indices import own_index
from nnparams.autodiff.methods import ArrayMethods
from nnparams.devices import Array
from nnparams.scopes import fork_safe_lock

_new = object.__new__
_ITSELF: Any = object()
_accumulating = fork_safe_lock()


def _in_place(sign: str, ufunc: np.ufunc) -> Callable[["Variable", Any], "Variable"]:
    """An augmented assignment, which means the same with recording on and off, or raises."""

    def method(self: "Variable", other: Any) -> "Variable":
        leaf = self._leaf
        if leaf is None:
            return NotImplemented  # Python goes on to `a = a + b`
        if leaf is not _ITSELF and leaf._requires_grad and recording.paused_level() < EAGER:
            raise _unrecordable(sign, "a is a view of a trainable leaf")
        if type(other) is not np.ndarray:
            if needs_gradient(other):
                raise _unrecordable(sign, "b needs a gradient")
            other = raw_nested(other)
        data = self._data
        if devices.is_broadcast(data):  # which CuPy would write to
            raise ValueError(f"a {sign}= b cannot write to a broadcast array; write a = a {sign} b")
        with on_device_of(data):
            ufunc(data, beside(other, data), out=data)
        overwrites.record(data)
        return self

    return method


def _unrecordable(sign: str, reason: str) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"a {sign}= b writes in place, which cannot be recorded, and {reason}; to update a, do it under "
        f"no_grad(), and to compute a new value, write a = a {sign} b"
    )


@final
class Variable(ArrayMethods, EagerBox):
    """A NumPy or CuPy array, not copied, that records the operations on it.

    >>> w = Variable(numpy.array([1.0, 2.0]), requires_grad=True)
    >>> (w * w).sum().backward()
    >>> w.grad
    array([2., 4.])

    Attributes:
        data: the plain array: the memory itself.
        grad: the gradients that have arrived, summed, or `None` before the first.
        is_parameter: whether a constructor or `parameter()` made it, frozen or not.
        initializer: what its constructor drew it from, or `None`.
    """

    __slots__ = (
        "__weakref__",
        "_data",
        "_is_result",
        "_leaf",
        "_origin",
        "_requires_grad",
        "grad",
        "initializer",
        "is_parameter",
    )

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        self._data = checked_array(raw(data))
        self.grad: Any = None  # an array, or after `create_graph` a Variable
        self.initializer: Any = None
        self.is_parameter = False
        self._origin: Any = None  # where its gradient goes next, if it has a history
        self._is_result = False  # made by an operation, recorded or not
        self._leaf: Variable | None = _ITSELF  # the leaf whose memory this is, if any's
        self.requires_grad = requires_grad

    def _replace_data(self, data: Any) -> None:
        if data is self._data:  # as after `variable.data -= step`
            overwrites.record(data)
        else:
            self._data = checked_array(raw(data))

    data: Array = property(operator.attrgetter("_data"), _replace_data)

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not isinstance(wanted, bool | np.bool_):
            raise TypeError(f"requires_grad={wanted!r} is not a bool; use True or False")
        if self._origin is not None:
            if not wanted:
                raise RuntimeError("requires_grad=False cannot cut a recorded result loose; use .detach()")
            return
        if wanted and not dtypes.is_float(self._data.dtype):
            raise TypeError(
                f"requires_grad=True needs one of {', '.join(dtypes.NAMES)}, not dtype {self._data.dtype}; "
                "convert the array with .astype('float32'), or wrap it with input()"
            )
        self._requires_grad, self._is_result, self._leaf = bool(wanted), False, _ITSELF

    def backward(self, grad: Any = None, create_graph: bool = False, *, retain_graph: bool = False) -> None:
        """Add this value's gradient to the `.grad` of every leaf that it was computed from.

        `grad` weights the elements, and is needed if there are several. With `create_graph`, each
        `.grad` is a Variable that can be differentiated in turn. The pass frees the graph as it goes,
        unless `retain_graph` or `create_graph` keeps it for another.
        """
        if not self._requires_grad:
            raise RuntimeError(
                "backward() needs a Variable with requires_grad=True; this one was computed "
                "under no_grad(), or from no parameter"
            )
        origin = self if self._origin is None else self._origin
        seed = self._seed(grad, create_graph)
        claimed = set() if grad is None else {id(overwrites.owner_of(raw(seed)))}
        if create_graph:
            with recording.resumed():
                _accumulate(tape.propagate(origin, seed, new_result), claimed, create_graph)
        else:
            _accumulate(tape.propagate(origin, seed, None, not retain_graph), claimed, create_graph)

    def _seed(self, grad: Any, create_graph: bool) -> Any:
        data = self._data
        if grad is None:
            if data.size != 1:
                raise ValueError(
                    f"backward() on shape {data.shape} needs grad=, an array of that shape; "
                    "or reduce to one number first, with .sum() or .mean()"
                )
            if type(data) is np.ndarray:
                return np.array(1, data.dtype, ndmin=data.ndim)
            with on_device_of(data):
                return self.xp.ones(data.shape, data.dtype)
        if create_graph and type(grad) is Variable:
            seed = grad.to(self.device)
        else:
            seed = devices.to_device(checked_array(raw(grad), "grad"), self.device)
        if seed.shape != data.shape:
            raise ValueError(f"grad has shape {seed.shape}; give it this Variable's shape, {data.shape}")
        with on_device_of(data):
            if create_graph and not is_tracked(seed):
                return seed.astype(data.dtype)  # the new graph keeps it, so the caller must not share it
            return cast(seed, data.dtype)

    def zero_grad(self) -> None:
        """Forget the gradient: `.grad` is `None` again."""
        self.grad = None

    def detach(self) -> "Variable":
        """A Variable on the same memory, through which no gradient passes."""
        return Variable(self._data)

    def overwrite(self) -> Array:
        """The plain array, to be written in place now. A backward pass that needs the old values raises."""
        if self._origin is not None and (self._leaf is None or recording.paused_level() < EAGER):
            raise RuntimeError(
                "only a leaf can be overwritten, and this Variable is a recorded result; "
                "write to the parameter that it came from, or build a new value with numpy.where"
            )
        overwrites.record(self._data)
        return self._data

    def __setitem__(self, index: Any, value: Any) -> None:
        if needs_gradient(value):
            raise NotDifferentiableError(
                "item assignment (__setitem__) has no gradient rule; use numpy.where or numpy.concatenate, "
                "or assign under no_grad()"
            )
        index = raw_nested(index)
        with on_device_of(self._data):
            if devices.is_cuda_array(self._data):
                index = own_index(index, self._data)
            self.overwrite()[index] = beside(raw_nested(value), self._data)

    __iadd__, __isub__ = _in_place("+", np.add), _in_place("-", np.subtract)
    __imul__, __itruediv__ = _in_place("*", np.multiply), _in_place("/", np.divide)
    __ifloordiv__, __imod__ = _in_place("//", np.floor_divide), _in_place("%", np.remainder)
    __ipow__, __imatmul__ = _in_place("**", np.power), _in_place("@", np.matmul)
    __iand__, __ior__ = _in_place("&", np.bitwise_and), _in_place("|", np.bitwise_or)
    __ilshift__, __irshift__ = _in_place("<<", np.left_shift), _in_place(">>", np.right_shift)
    __ixor__ = _in_place("^", np.bitwise_xor)

    def __float__(self) -> float:
        step = last_step(self)  # after its backward pass, a value has no gradient left to lose
        return float(self.item()) if step is not None and step.is_spent else super().__float__()

    def __reduce__(self) -> tuple[Any, ...]:
        state = {
            "grad": devices.portable(raw(self.grad)),
            "initializer": self.initializer,
            "is_parameter": self.is_parameter,
            "_is_result": self._is_result,
        }
        return Variable, (devices.portable(self._data), self._requires_grad), (None, state)

    def __copy__(self) -> "Variable":
        if self._origin is not None:
            return self.copy()
        return copy.deepcopy(self, {id(self.initializer): self.initializer})

    def __repr__(self) -> str:
        values = np.array2string(
            devices.to_device(self._data, devices.CPU), separator=", ", prefix="Variable("
        )
        device = "" if self.device == devices.CPU else f", device={self.device!r}"
        return f"Variable({values}, dtype={self.dtype}{device}, requires_grad={self._requires_grad})"


BOX_TYPES.add(Variable)


def _accumulate(gradients: dict[Variable, Any], claimed: set[int], create_graph: bool) -> None:
    with _accumulating:
        for leaf, g in gradients.items():
            if not leaf._requires_grad:
                continue
            if type(g) is np.ndarray:
                leaf.grad = _new_grad(leaf, g, claimed, create_graph)
            else:
                with on_device_of(leaf._data):
                    leaf.grad = _new_grad(leaf, g if is_tracked(g) else as_array(g), claimed, create_graph)


def _new_grad(leaf: Variable, g: Any, claimed: set[int], create_graph: bool) -> Any:
    """`leaf.grad + g`, in memory of its own. `claimed` holds the arrays that others already own."""
    if create_graph and not is_tracked(g):
        g = new_result(g, None)
    if leaf.grad is not None:
        g = g + leaf.grad if create_graph else as_array(g + raw(leaf.grad))
    if g.dtype is not leaf._data.dtype:
        g = cast(g, leaf._data.dtype)
    array = g.data if create_graph else g
    owner = array if array.base is None else overwrites.owner_of(array)
    is_usable = array.flags.carray if type(array) is np.ndarray else array.flags.c_contiguous
    is_whole = is_usable and (owner is array or owner.size == array.size)
    if not is_whole or id(owner) in claimed:
        return g.copy("C")
    claimed.add(id(owner))
    return g


def new_result(array: Array, origin: Any) -> Variable:
    """An operation's result, unchecked. `origin` is its step, or `None` if it was not recorded."""
    variable = _new(Variable)
    variable._data = array
    variable.grad = variable.initializer = variable._leaf = None
    variable.is_parameter = False
    variable._origin = origin
    variable._requires_grad = origin is not None
    variable._is_result = True
    return variable


def new_parameter(array: Array, requires_grad: bool, initializer: Any) -> Variable:
    """A parameter on a floating-point array, unchecked: the constructors' fast path."""
    variable = _new(Variable)
    variable._data = array
    variable.grad = variable._origin = None
    variable._leaf = _ITSELF
    variable.initializer = initializer
    variable.is_parameter = True
    variable._requires_grad = requires_grad
    variable._is_result = False
    return variable


def viewed_leaf(result: Array, argument: Any) -> Variable | None:
    """The leaf that `argument` is or views, if `result` is on the same memory."""
    if type(argument) is not Variable:
        return None
    data = argument._data
    if result is data or result.base is data or overwrites.owner_of(result) is overwrites.owner_of(data):
        return argument if argument._leaf is _ITSELF else argument._leaf
    return None


def gradients_of(result: Variable, grad: Any = None) -> dict[Variable, Array]:
    """What `result.backward(grad)` would add to each leaf's `.grad`, which is left alone."""
    return tape.propagate(last_step(result) or result, result._seed(grad, False))


def is_frozen(variable: Variable) -> bool:
    """Whether the user asked for no gradient, as opposed to an operation not needing one."""
    return variable._leaf is _ITSELF and not variable._requires_grad


def is_view(variable: Variable) -> bool:
    """Whether `variable` is a result on a leaf's memory."""
    return variable._leaf is not None and variable._leaf is not _ITSELF


def is_result(variable: Variable) -> bool:
    """Whether an operation made `variable`, or the Variable that it is a copy of."""
    return variable._is_result


def last_step(variable: Variable) -> tape.TapeStep | None:
    """The recorded operation that made `variable`."""
    return variable._origin if type(variable._origin) is tape.TapeStep else None


def parameter(array: Any) -> Variable:
    """Wrap `array`, without a copy, as a trainable leaf."""
    if is_tracked(array) and type(array) is not Variable:
        raise NotDifferentiableError(
            "parameter() would cut this value off from autograd.grad; use it as it is"
        )
    variable = Variable(array, requires_grad=True)
    variable.is_parameter = True
    return variable


def input(array: Any) -> Variable:
    """Wrap `array`, without a copy, as a Variable that takes no gradient."""
    return Variable(array)


@overload
def no_grad() -> contextlib.AbstractContextManager[None]: ...
@overload
def no_grad(array: Any) -> Variable: ...
def no_grad(array: Any = ...) -> Any:
    """`no_grad(array)` is `input(array)`. `with no_grad():` stops recording, on this thread."""
    return recording.paused() if array is ... else Variable(array)
