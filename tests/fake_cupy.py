"""A strict stand-in for the `cupy` module, so that device code is tested with no GPU.

Its arrays live in host memory, but refuse what CuPy's refuse: host arrays as operands, even 0-d,
implicit conversion to NumPy, operands on two devices, and the keywords that only NumPy has.
`array.host` is the NumPy array behind one, and `array.data.ptr` is its real address.
"""

import builtins
import contextvars
import inspect
import operator
import sys
from types import SimpleNamespace

import numpy as np

DEVICE_COUNT = 2
_current_device = contextvars.ContextVar("fake_cupy.device", default=0)
_SCALARS = (bool, int, float, complex, np.generic)
_this_module = sys.modules[__name__]


class Device:
    def __init__(self, device=None):
        self.id = _current_device.get() if device is None else int(device)
        self._tokens = []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        self._tokens.append(_current_device.set(self.id))
        return self

    def __exit__(self, *exception):
        _current_device.reset(self._tokens.pop())

    def synchronize(self):
        """Every operation has finished by the time it returns."""


cuda = SimpleNamespace(
    Device=Device,
    runtime=SimpleNamespace(getDeviceCount=lambda: DEVICE_COUNT, getDevice=_current_device.get),
)


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host, base=None):
        self.host, self.base = host, base
        self.device = Device() if base is None else base.device

    shape = property(lambda self: self.host.shape)
    ndim = property(lambda self: self.host.ndim)
    size = property(lambda self: self.host.size)
    dtype = property(lambda self: self.host.dtype)
    strides = property(lambda self: self.host.strides)
    itemsize = property(lambda self: self.host.itemsize)
    nbytes = property(lambda self: self.host.nbytes)
    data = property(lambda self: SimpleNamespace(ptr=self.host.ctypes.data))
    T = property(lambda self: self.transpose())

    @property
    def flags(self):
        flags = self.host.flags
        return SimpleNamespace(
            c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous, owndata=self.base is None
        )

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, function, method, *inputs, **kwargs):
        if not builtins.all(
            isinstance(x, (ndarray, np.ndarray, *_SCALARS)) for x in inputs + kwargs.get("out", ())
        ):
            return NotImplemented
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return getattr(ufunc(function), method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        module = linalg if function.__module__ == "numpy.linalg" else _this_module
        if not hasattr(module, function.__name__) or not set(types) <= {ndarray, np.ndarray}:
            return NotImplemented
        return getattr(module, function.__name__)(*args, **kwargs)

    def __getitem__(self, index):
        index = _host_index(index)
        has_ellipsis = builtins.any(part is ... for part in index)
        return _wrap(self.host[index if has_ellipsis else (*index, ...)], [self])

    def __setitem__(self, index, value):
        self.host[_host_index(index)] = _operand(value)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __float__(self):
        return float(self.host)

    def __format__(self, spec):
        return format(self.host, spec)

    def __repr__(self):
        return repr(self.host)

    def __neg__(self):
        return np.negative(self)

    def __abs__(self):
        return np.absolute(self)

    def __invert__(self):
        return np.invert(self)

    def __reduce__(self):
        return array, (self.get(),)

    def get(self):
        return self.host.copy()

    def set(self, host):
        self.host[...] = host

    def item(self):
        return self.host.item()

    def tolist(self):
        return self.host.tolist()

    def fill(self, value):
        self.host.fill(_operand(value))

    def copy(self, order="C"):
        with self.device:
            return ndarray(self.host.copy(order))

    def astype(self, dtype, order="K", copy=True):
        return _call(np.ndarray.astype, self, dtype, order=order, copy=copy)

    def view(self, dtype=None):
        return _wrap(self.host.view(np.dtype(dtype or self.dtype)), [self])

    def reshape(self, *shape, order="C"):
        return _wrap(self.host.reshape(*shape, order=order.upper()), [self])

    def transpose(self, *axes):
        return _wrap(self.host.transpose(*axes), [self])

    def flatten(self, order="C"):
        return _call(np.ndarray.flatten, self, order)


def _operand(value):
    """What NumPy should see of an argument to a kernel."""
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, ndarray):
        if value.device != Device():
            raise ValueError(f"Array device ({value.device.id}) differs from the current one ({Device().id})")
        return value.host
    if type(value) in (list, tuple):
        return type(value)(map(_operand, value))
    if hasattr(type(value), "__array_ufunc__"):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _host_index(index):
    """Unlike operands, indices may be host arrays and lists."""
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(part if isinstance(part, np.ndarray) else _operand(part) for part in parts)


def _wrap(result, sources=()):
    """A device array for NumPy's result, with CuPy's `.base`. A scalar becomes a 0-d array."""
    if isinstance(result, (list, tuple)):
        parts = [_wrap(part, sources) for part in result]
        return parts if isinstance(result, list) else tuple(parts)
    result = np.asarray(result)
    for source in sources:
        if isinstance(source, ndarray) and result is source.host:
            return source
        if isinstance(source, ndarray) and np.may_share_memory(result, source.host):
            return ndarray(result, source if source.base is None else source.base)
    return ndarray(result)


def _call(function, *args, **kwargs):
    result = function(*_operand(args), **{name: _operand(value) for name, value in kwargs.items()})
    return _wrap(result, [*args, *kwargs.values()])


class ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if builtins.any(isinstance(arg, (list, tuple)) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        options = {} if out is None else {"out": out}
        return _call(self._function, *args, dtype=dtype, casting=casting, **options)

    def at(self, a, indices, b):
        self._function.at(_operand(a), _host_index(indices), _operand(b))

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        return _call(self._function.reduce, array, axis, dtype, out, keepdims)


def _define_operator(name, function, in_place=True):
    def forward(self, other):
        return NotImplemented if getattr(other, "__array_ufunc__", True) is None else function(self, other)

    setattr(ndarray, f"__{name}__", forward)
    if in_place:
        setattr(ndarray, f"__r{name}__", lambda self, other: function(other, self))
        setattr(ndarray, f"__i{name}__", lambda self, other: ufunc(function)(self, other, out=self))


for _name, _function in {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}.items():  # fmt: skip
    _define_operator(_name, _function)
for _name, _function in {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal,
}.items():  # fmt: skip
    _define_operator(_name, _function, in_place=False)

# CuPy's parameters, where they are fewer than NumPy's. NumPy gets each by name, but the first.
_PARAMETERS = {
    "sum prod mean": "a axis dtype out keepdims",
    "var std": "a axis dtype out ddof keepdims",
    "max min amax amin all any": "a axis out keepdims",
    "argmax argmin": "a axis out keepdims",
    "cumsum cumprod": "a axis dtype out",
    "sort argsort": "a axis kind",
    "take": "a indices axis out",
    "clip": "a a_min a_max out",
    "broadcast_to": "array shape",
    "copy ravel": "a order",
    "zeros ones empty": "shape dtype order",
    "concatenate stack": "tup axis out dtype casting",
}
_AS_IN_NUMPY = """
    allclose append arange argpartition argwhere around array_equal array_split ascontiguousarray atleast_1d
    atleast_2d atleast_3d column_stack copyto count_nonzero diag diagonal diff dot dsplit dstack einsum
    empty_like expand_dims eye fill_diagonal flatnonzero flip fliplr flipud full full_like hsplit hstack
    identity inner isclose linspace moveaxis nan_to_num nonzero ones_like outer pad partition put_along_axis
    real repeat reshape roll rollaxis rot90 round searchsorted sinc split squeeze swapaxes take_along_axis
    tensordot tile trace transpose tril triu vdot vsplit vstack where zeros_like
"""
_METHODS = """
    all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel repeat
    round squeeze std sum swapaxes take trace var
"""


def _restricted(function, parameters):
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind, default=None) for name in parameters])

    def call(*args, **kwargs):
        given = signature.bind(*args, **kwargs).arguments
        return _call(function, given.pop(parameters[0]), **given)

    return call


def _unrestricted(function):
    return lambda *args, **kwargs: _call(function, *args, **kwargs)


for _names, _parameters in _PARAMETERS.items():
    globals().update({name: _restricted(getattr(np, name), _parameters.split()) for name in _names.split()})
globals().update({name: _unrestricted(getattr(np, name)) for name in _AS_IN_NUMPY.split()})
globals().update({name: ufunc(value) for name, value in vars(np).items() if isinstance(value, np.ufunc)})
for _name in _METHODS.split():
    setattr(ndarray, _name, globals()[_name])

linalg = SimpleNamespace(
    **{
        name: _unrestricted(getattr(np.linalg, name))
        for name in ("cholesky", "det", "eigh", "inv", "norm", "qr", "slogdet", "solve", "svd")
    }
)


def _as_strided(x, shape=None, strides=None):
    return _call(np.lib.stride_tricks.as_strided, x, shape, strides)


lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_as_strided))
shape, ndim, size = map(operator.attrgetter, ("shape", "ndim", "size"))


def array(obj, dtype=None):
    return ndarray(np.array(asnumpy(obj), dtype))


def asarray(a, dtype=None):
    if isinstance(a, ndarray) and a.device == Device():
        return a.astype(dtype or a.dtype, copy=False)
    return array(a, dtype)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def result_type(*operands):
    return np.result_type(*(x.dtype if isinstance(x, ndarray) else x for x in operands))


def iscomplexobj(x):
    return x.dtype.kind == "c"


def may_share_memory(a, b):
    return np.may_share_memory(a.host, b.host)
