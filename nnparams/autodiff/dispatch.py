"""Sends NumPy's functions, called on differentiable values, to the implementations in `rules`."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from nnparams.autodiff.arrays import on_device_of
from nnparams.autodiff.bridge import BOX_TYPES, EAGER, level_of, value_of
from nnparams.autodiff.recording import paused_level

Function = TypeVar("Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
CONSTANT_FUNCTIONS: set[Any] = set()
"""Functions such as `argmax` and `less`, whose results have no gradient and are plain arrays."""

_PYTORCH_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}
_WRITERS = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}


class NotDifferentiableError(TypeError, NotImplementedError):
    """A gradient would have to pass through something that has no rule."""


class UnsupportedArgument(Exception):
    """An implementation declines an argument. The text is that argument, as in `mode='wrap'`."""


def implements(*functions: Any) -> Callable[[Function], Function]:
    """Register the differentiable form of NumPy functions. Its parameters follow NumPy's order."""

    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def decline(**arguments: Any) -> None:
    """Refuse any of these arguments that was given."""
    for name, value in arguments.items():
        if value is not None:
            raise UnsupportedArgument(f"{name}=")


def is_tracked(value: Any) -> bool:
    """Whether `value` is a Variable or a value inside `autograd.grad`, rather than a plain one."""
    return type(value) in BOX_TYPES


def raw(value: Any) -> Any:
    """The plain array inside a tracked value. Anything else comes back as it is."""
    while type(value) in BOX_TYPES:
        value = value_of(value)
    return value


def leaves(value: Any) -> Iterator[Any]:
    """Everything inside nested lists, tuples and dicts."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def needs_gradient(value: Any) -> bool:
    """Whether a gradient should reach `value`, or anything nested in it."""
    return any(
        is_tracked(leaf)
        and level_of(leaf) > paused_level()
        and (level_of(leaf) > EAGER or leaf.requires_grad)
        for leaf in leaves(value)
    )


def raw_nested(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(raw_nested, value))
    if type(value) is dict:
        return {key: raw_nested(item) for key, item in value.items()}
    return raw(value)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a NumPy function or ufunc on arguments of which some are tracked."""
    implementation = IMPLEMENTATIONS.get(function)
    if implementation is None:
        return call_without_rule(function, args, kwargs)
    if isinstance(function, np.ufunc) and (kwargs or len(args) > function.nin):
        return call_without_rule(function, args, kwargs, f"{next(iter(kwargs), 'out')}=")
    try:
        return implementation(*args, **kwargs)
    except UnsupportedArgument as error:
        declined = str(error)
    except TypeError:
        declined = _surplus_arguments(implementation, args, kwargs)
        if not declined:
            raise
        if theirs := next((name for name in kwargs if name in _PYTORCH_KEYWORDS), None):
            raise TypeError(
                f"{function.__name__} has no {theirs}=; use {_PYTORCH_KEYWORDS[theirs]}="
            ) from None
    return call_without_rule(function, args, kwargs, declined)


def _surplus_arguments(implementation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    signature = inspect.signature(implementation)
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return (
            ", ".join(f"{name}=" for name in kwargs if name not in signature.parameters) or "these arguments"
        )
    return ""


def call_without_rule(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], declined: str = ""
) -> Any:
    """Run `function` on the plain arrays, provided that this loses no gradient and hides no write."""
    owner = getattr(function, "__self__", None)
    is_ufunc_method = isinstance(owner, np.ufunc)
    name = f"{owner.__name__}.{function.__name__}" if owner and is_ufunc_method else function.__name__
    written = [kwargs.get("out")]
    if function in _WRITERS or (is_ufunc_method and function.__name__ == "at"):
        written.append(args[0] if args else kwargs)
    if any(map(is_tracked, leaves(written))):
        raise NotDifferentiableError(f"{name} cannot write into a Variable; give it variable.overwrite()")
    if function not in CONSTANT_FUNCTIONS and needs_gradient((args, kwargs)):
        if declined == "out=":
            raise NotDifferentiableError(
                f"{name} has no gradient rule with out=, which is also what a += b means for a plain array; "
                "use the result, as in a = a + b, or .detach() if no gradient should pass through it"
            )
        raise NotDifferentiableError(
            f"{name} has no gradient rule{declined and ' with '}{declined}; rewrite the call, define an "
            "autograd primitive, or use .detach() if no gradient should pass through it"
        )
    with on_device_of(raw(next(filter(is_tracked, leaves((args, kwargs))), None))):
        return function(*raw_nested(args), **raw_nested(kwargs))
