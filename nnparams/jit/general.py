"""The driver for kernels that write their own loops, such as gathers and scatters over windows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from nnparams import devices
from nnparams.jit import calls
from nnparams.jit.calls import Layout, Runner

_TEAM = 64


class _Bound(NamedTuple):
    function: Callable[..., None]
    options: tuple[tuple[str, Any], ...]

    def __call__(self, *arguments: Any) -> None:
        self.function(*arguments, **dict(self.options))


def _plan(
    function: Callable[..., None],
    effort: int,
    arguments: tuple[Any, ...],
    out: tuple[Any, ...],
    **options: Any,
) -> Runner:
    given = *arguments, *out
    arrays = [x for x in given if devices.is_array(x)]
    parameters = [
        Layout(calls.name_of(x.dtype), tuple(step if step == x.itemsize else None for step in x.strides))
        if devices.is_array(x)
        else calls.parameter_for(x)
        for x in given
    ]
    return calls.launcher(
        function.__name__,
        _Bound(function, tuple(options.items())),
        parameters,
        [word for array in arrays for word in (*array.shape, *array.strides)],
        calls.device_of(arguments, out),
        effort * sum(array.nbytes for array in arrays),
        (max(array.size for array in arrays) // _TEAM + 1, _TEAM),
    )


def kernel(function: Callable[..., None], effort: int = 1) -> Callable[..., None]:
    """Compile a function whose work is all inside one `parallel` loop.

    Call the result with the function's arguments, and give the last ones, which it writes, as `out=`.
    It sees each array as a `View`. Keywords, `None` and bools are constants. `effort` is about how long
    it takes, in passes over its arrays, and decides from what size it uses threads.
    """
    return calls.planned(function, functools.partial(_plan, function, effort))
