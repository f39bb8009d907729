"""The operators, methods and NumPy protocols that make a differentiable value act as an array."""

import operator
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnparams import devices
from nnparams.autodiff.arrays import beside, on_device_of
from nnparams.autodiff.dispatch import (
    IMPLEMENTATIONS,
    NotDifferentiableError,
    call,
    call_without_rule,
    needs_gradient,
    raw_nested,
)
from nnparams.devices import Array
from nnparams.dtypes import DType, DTypeLike

if TYPE_CHECKING:  # a type checker sees only Variables, inside `autograd.grad` too
    from nnparams.autodiff.variable import Variable


def _of_data(name: str) -> Any:
    return property(operator.attrgetter(f"_data.{name}"))


def _unary(function: Any) -> Callable[[Any], "Variable"]:
    return lambda self: IMPLEMENTATIONS[function](self)


def _binary(function: Any) -> Callable[[Any, Any], "Variable"]:
    return lambda self, other: IMPLEMENTATIONS[function](self, other)


def _reflected(function: Any) -> Callable[[Any, Any], "Variable"]:
    return lambda self, other: IMPLEMENTATIONS[function](other, self)


def _plain(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Array]:
    def method(self: Any, other: Any) -> Array:
        with on_device_of(self._data):
            return function(self._data, beside(raw_nested(other), self._data))

    return method


def _plain_method(function: Any) -> Callable[..., Array]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


def _method(function: Any) -> Callable[..., "Variable"]:
    return _plain_method(function)


class ArrayMethods:
    """Shared by Variables and by what they become inside `autograd.grad`.

    There is no `__cuda_array_interface__` and no forwarding `__getattr__`: with either, CuPy would
    take the value for an array, and drop its gradient.
    """

    __slots__ = ()
    __array_priority__ = 200.0
    __hash__ = object.__hash__
    _data: Array
    requires_grad: bool

    shape: tuple[int, ...] = _of_data("shape")
    ndim: int = _of_data("ndim")
    size: int = _of_data("size")
    dtype: DType = _of_data("dtype")

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        return devices.device_of(self._data)

    @property
    def xp(self) -> ModuleType:
        """The array module: `numpy` or `cupy`."""
        return devices.array_module(self._data)

    def to(self, device: str) -> Self:
        """This value on `device`: itself if it is there, else a copy whose gradient comes back."""
        device = devices.resolve(device)
        return self if device == self.device else IMPLEMENTATIONS[devices.to_device](self, device)

    def numpy(self) -> np.ndarray:
        """The values as a host array, of their own, with no gradient."""
        return self._data.get() if devices.is_cuda_array(self._data) else self._data.copy("K")

    def item(self) -> Any:
        return self._data.item()

    def tolist(self) -> Any:
        return self._data.tolist()

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        return IMPLEMENTATIONS[np.astype](self, dtype, copy=copy)

    def reshape(self, *shape: Any, order: str = "C") -> Self:
        return call(np.reshape, (self, shape[0] if len(shape) == 1 else shape, order), {})

    def transpose(self, *axes: Any) -> Self:
        return call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, order: str = "C") -> "Variable":
        return self.ravel(order).copy()

    def clip(self, min: Any = None, max: Any = None) -> Self:
        return call(np.clip, (self, min, max), {})

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray:
        if self.requires_grad:
            raise NotDifferentiableError(
                "numpy.asarray or numpy.array would lose this Variable's gradient; "
                "use .numpy() for its values, or numpy.stack to join Variables"
            )
        return np.array(devices.to_device(self._data, devices.CPU), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return call_without_rule(getattr(ufunc, method), args, kwargs)
        if kwargs or ufunc not in IMPLEMENTATIONS:
            return call(ufunc, args, kwargs)
        return IMPLEMENTATIONS[ufunc](*args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, args, kwargs)

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator["Variable"]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __bool__(self) -> bool:
        return bool(self._data)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        # Python does not say who asks: it may be a log line, or `math.exp(v)` or `plain_array[0] = v`.
        if needs_gradient(self):
            raise NotDifferentiableError(
                "float(), math's functions and assignment into a plain array would lose this value's "
                "gradient; use .item() for the number alone, or NumPy's functions to keep the gradient"
            )
        return float(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    @property
    def T(self) -> Self:
        return IMPLEMENTATIONS[np.transpose](self)

    @property
    def mT(self) -> Self:
        return IMPLEMENTATIONS[np.matrix_transpose](self)

    __getitem__ = _binary(operator.getitem)
    __neg__, __pos__, __abs__ = _unary(np.negative), _unary(np.positive), _unary(np.absolute)
    __add__, __radd__ = _binary(np.add), _reflected(np.add)
    __sub__, __rsub__ = _binary(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _binary(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _binary(np.divide), _reflected(np.divide)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _binary(np.remainder), _reflected(np.remainder)
    __pow__, __rpow__ = _binary(np.power), _reflected(np.power)
    __matmul__, __rmatmul__ = _binary(np.matmul), _reflected(np.matmul)
    __eq__, __ne__ = _plain(operator.eq), _plain(operator.ne)
    __lt__, __le__ = _plain(operator.lt), _plain(operator.le)
    __gt__, __ge__ = _plain(operator.gt), _plain(operator.ge)
    __and__ = __rand__ = _plain(operator.and_)
    __or__ = __ror__ = _plain(operator.or_)
    __xor__ = __rxor__ = _plain(operator.xor)
    __lshift__, __rshift__ = _plain(operator.lshift), _plain(operator.rshift)
    __invert__ = _plain_method(np.invert)

    all, any, nonzero = _plain_method(np.all), _plain_method(np.any), _plain_method(np.nonzero)
    argmax, argmin, argsort = _plain_method(np.argmax), _plain_method(np.argmin), _plain_method(np.argsort)
    sum, mean, prod = _method(np.sum), _method(np.mean), _method(np.prod)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    cumsum, cumprod, round = _method(np.cumsum), _method(np.cumprod), _method(np.round)
    dot, trace, diagonal = _method(np.dot), _method(np.trace), _method(np.diagonal)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    take, repeat, copy = _method(np.take), _method(np.repeat), _method(np.copy)
