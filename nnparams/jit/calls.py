"""From a call to a launch. What depends only on the arguments' layouts is worked out once, as a plan."""

import functools
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnparams import devices, dtypes
from nnparams.devices import Array
from nnparams.dtypes import DType
from nnparams.jit import entries, formats, loading, pool, signatures
from nnparams.jit.memory import Pointer
from nnparams.jit.values import Value
from nnparams.jit.views import POSITIONS, Positions, View

Runner = Callable[..., Any]
"""Takes the arguments, and then the arrays of `out`."""

Tracer = Any
"""Called with what the kernel sees of each parameter. Equal ones share a kernel."""

_MOST_PLANS = 1024  # for each kernel
_BYTES_PER_TASK, _FEWEST_TASKS = 1 << 17, 4  # less takes no longer than sharing it out


class Static(NamedTuple):
    """A parameter that is fixed when the kernel is compiled."""

    value: Hashable


class Layout(NamedTuple):
    """What a kernel knows of an array when it is compiled. A stride of `None` is read when it runs."""

    dtype: str
    strides: tuple[int | None, ...]

    @property
    def in_memory(self) -> bool:
        return self.dtype != POSITIONS

    @property
    def itemsize(self) -> int:
        return formats.STORED[self.dtype].bits // 8 if self.in_memory else 1


Parameter = Layout | Static | str
"""Or the kind of a number or key, from `entries`."""


def _is_constant(argument: Any) -> bool:
    return argument is None or isinstance(argument, bool | Static)


def _plain(argument: Any) -> Any:
    """The argument as one of the exact types that a launch reads."""
    if (
        type(argument) in (np.ndarray, float, int)
        or _is_constant(argument)
        or devices.is_cuda_array(argument)
    ):
        return argument
    if type(argument) is bytes and len(argument) == entries.KEY_SIZE:
        return argument
    if isinstance(argument, np.ndarray | np.generic):
        return np.asarray(argument)
    raise TypeError(
        f"a kernel cannot take {argument!r}; pass arrays, numbers, None or a key's digest, "
        "and any other constant by keyword"
    )


def name_of(dtype: DType) -> str:
    name = dtypes.name(dtype)
    if name not in formats.STORED or not dtype.isnative:
        raise TypeError(f"a kernel cannot take dtype {dtype}; use one of {', '.join(formats.STORED)}")
    return name


def parameter_for(argument: Any) -> Parameter:
    """For anything but an array."""
    if _is_constant(argument):
        return argument if isinstance(argument, Static) else Static(argument)
    return {float: entries.FLOAT, int: entries.INT, bytes: entries.KEY}[type(argument)]


def device_of(arguments: Sequence[Any], out: Sequence[Array]) -> str:
    """Where the arrays are. NumPy's scalars, and its inputs of no axes, may join a GPU's."""
    arrays = [x for x in arguments if devices.is_cuda_array(x) or (type(x) is np.ndarray and x.ndim)] + list(
        out
    )
    found = sorted({devices.device_of(array) for array in arrays}) or [devices.CPU]
    if len(found) > 1:
        raise ValueError(f"the arrays are on {' and '.join(found)}; move them to one device")
    return found[0]


def _check_writable(array: Array) -> None:
    if not devices.is_array(array):
        raise TypeError(f"out={array!r} is not an array; pass an array or a tuple of them")
    if devices.is_broadcast(array) or not getattr(array.flags, "writeable", True):
        raise ValueError("an array in out is read-only or broadcast; pass array.copy()")


def planned(function: Callable[..., Any], make_plan: Callable[..., Runner]) -> Callable[..., Any]:
    """A function that finds its plan, or gets it from `make_plan(arguments, out, **options)`, and runs it."""
    plans: dict[Hashable, tuple[Runner, list[Any]]] = {}  # each keeps alive what its key has addresses of
    signature: Callable[..., Any] = lambda *_: None  # noqa: E731  (the first call loads the real one)

    def remember(key: Hashable, given: tuple[Any, ...], count: int, options: dict[str, Any]) -> Any:
        plan = make_plan(given[:count], given[count:], **options)
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        plans[key] = found = plan, [getattr(x, "dtype", x) for x in given]
        return found

    def call_slowly(given: tuple[Any, ...], count: int, options: dict[str, Any]) -> Any:
        nonlocal signature
        for array in given[count:]:
            _check_writable(array)
        given = tuple(map(_plain, given))
        if any(map(devices.is_cuda_array, given)):
            device = device_of(given[:count], given[count:])
            given = (
                *(devices.to_device(x, device) if type(x) is np.ndarray else x for x in given[:count]),
                *given[count:],
            )
            layouts: Hashable = tuple(
                (devices.device_of(x), x.dtype, x.shape, x.strides)
                if devices.is_array(x)
                else parameter_for(x)
                for x in given
            )
        else:
            signature = signatures.reader()
            layouts = signature(*given)
        key = layouts, count, *options.items()
        return (plans.get(key) or remember(key, given, count, options))[0](*given)

    @functools.wraps(function)
    def call(*arguments: Any, out: Any = (), **options: Any) -> Any:
        given = arguments + out if type(out) is tuple else (*arguments, out)
        found = plans.get((signature(*given), len(arguments), *options.items()))
        return found[0](*given) if found else call_slowly(given, len(arguments), options)

    return call


def _body(trace: Tracer, parameters: tuple[Parameter, ...], layout: Pointer, *arguments: Value) -> None:
    seen: list[Any] = []
    given, words = iter(arguments), map(layout.__getitem__, range(_layout_words(parameters)))
    for parameter in parameters:
        argument = next(given)
        if isinstance(parameter, Layout):
            shape, strides = ([next(words) for _ in parameter.strides] for _ in range(2))
            known = [
                read if fixed is None else fixed
                for fixed, read in zip(parameter.strides, strides, strict=True)
            ]
            seen.append(
                View(argument, parameter.dtype, shape, known)
                if parameter.in_memory
                else Positions(shape, known)
            )
        else:
            seen.append(parameter.value if isinstance(parameter, Static) else argument)
    trace(*seen)


def _layout_words(parameters: Sequence[Parameter]) -> int:
    return sum(2 * len(parameter.strides) for parameter in parameters if isinstance(parameter, Layout))


def _kind(parameter: Parameter) -> str:
    if isinstance(parameter, str):
        return parameter
    return entries.ARRAY if isinstance(parameter, Layout) and parameter.in_memory else entries.UNUSED


def program(name: str, trace: Tracer, parameters: tuple[Parameter, ...]) -> entries.Program:
    body = functools.partial(_body, trace, parameters)
    return entries.Program(name, body, [*map(_kind, parameters)], 8 * _layout_words(parameters))


@functools.cache
def _kernel(name: str, trace: Tracer, parameters: tuple[Parameter, ...], device: str) -> Any:
    return loading.load(program(name, trace, parameters), device)


def launcher(
    name: str,
    trace: Tracer,
    parameters: Sequence[Parameter],
    words: Sequence[int],
    device: str,
    size: int,
    teams: tuple[int, int],
) -> Runner:
    """Runs the kernel of `trace`. `words` are each array's shape and then its strides.

    `size` is the bytes that it moves, and `teams` how many teams can share the work, of how many threads.
    """
    kernel, layout = _kernel(name, trace, tuple(parameters), device), struct.pack(f"={len(words)}q", *words)
    if device != devices.CPU:
        return functools.partial(kernel, teams, layout)
    tasks = min(size // _BYTES_PER_TASK, teams[0])
    if size < _FEWEST_TASKS * _BYTES_PER_TASK or tasks < 2:
        return functools.partial(kernel, loading.SERIAL, layout)
    return lambda *arguments: kernel(pool.schedule(tasks), layout, *arguments)
