"""The initializers of ArrayFire-ML's `nn` module, with its positional arguments.

`dims` is two integers, `out, in`, or one tuple: `uniform(128, 784, -0.1, 0.1)`.
"""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import arguments, init
from nnparams.arguments import ShapeLike
from nnparams.autodiff import Variable, input, parameter
from nnparams.autodiff import no_grad as noGrad
from nnparams.constructors import construct
from nnparams.dtypes import DTypeLike

__all__ = [
    "constant",
    "glorotNormal",
    "glorotUniform",
    "identity",
    "input",
    "lecunNormal",
    "lecunUniform",
    "noGrad",
    "normal",
    "parameter",
    "uniform",
]

_TYPES = {"f16": "float16", "f32": "float32", "f64": "float64"}
_SPELLINGS = {"shape": "dims", "low": "min", "high": "max", "std": "stdv", "value": "val", "dtype": "type"}
_OUR_KEYWORD = re.compile(rf"\b({'|'.join(_SPELLINGS)})(?==| has)")


def _overloaded(function: Callable[..., Variable]) -> Callable[..., Variable]:
    """Lets `dims` be given as two numbers, as ArrayFire's second overload of each function does."""
    at = list(inspect.signature(function).parameters).index("dims")

    @functools.wraps(function)
    def call(*given: Any, **keywords: Any) -> Variable:
        if len(given) > at + 1 and not arguments.is_sequence(given[at]):
            return function(*given[:at], given[at : at + 2], *given[at + 2 :], **keywords)
        return function(*given, **keywords)

    return call


def _make(
    kind: type[init.Initializer], dims: ShapeLike, dtype: DTypeLike, calc_grad: bool, **keywords: Any
) -> Variable:
    if isinstance(dtype, str):
        dtype = _TYPES.get(dtype.lower(), dtype)
    try:
        return construct(kind, (dims,), dtype, None, None, arguments.flag("calc_grad", calc_grad), keywords)
    except (TypeError, ValueError) as error:
        raise type(error)(_OUR_KEYWORD.sub(lambda found: _SPELLINGS[found[1]], str(error))) from None


@_overloaded
def uniform(
    dims: ShapeLike, min: float = 0, max: float = 1, type: DTypeLike = np.float32, calc_grad: bool = True
) -> Variable:
    """Uniform on `[min, max)`."""
    return _make(init.Uniform, dims, type, calc_grad, low=min, high=max)


@_overloaded
def normal(
    dims: ShapeLike, stdv: float = 1, mean: float = 0, type: DTypeLike = np.float32, calc_grad: bool = True
) -> Variable:
    """N(mean, stdv²). The deviation comes first."""
    return _make(init.Normal, dims, type, calc_grad, mean=mean, std=stdv)


@_overloaded
def lecunUniform(dims: ShapeLike, type: DTypeLike = np.float32, calc_grad: bool = True) -> Variable:
    """Uniform with variance `1 / fan_in`."""
    return _make(init.LecunUniform, dims, type, calc_grad)


@_overloaded
def lecunNormal(dims: ShapeLike, type: DTypeLike = np.float32, calc_grad: bool = True) -> Variable:
    """Normal with variance `1 / fan_in`."""
    return _make(init.LecunNormal, dims, type, calc_grad)


@_overloaded
def glorotUniform(dims: ShapeLike, type: DTypeLike = np.float32, calc_grad: bool = True) -> Variable:
    """Uniform with variance `2 / (fan_in + fan_out)`."""
    return _make(init.GlorotUniform, dims, type, calc_grad)


@_overloaded
def glorotNormal(dims: ShapeLike, type: DTypeLike = np.float32, calc_grad: bool = True) -> Variable:
    """Normal with variance `2 / (fan_in + fan_out)`."""
    return _make(init.GlorotNormal, dims, type, calc_grad)


@_overloaded
def identity(dims: ShapeLike, type: DTypeLike = np.float32, calc_grad: bool = True) -> Variable:
    """1 on a matrix's main diagonal, and 0 elsewhere."""
    return _make(init.Identity, dims, type, calc_grad)


@_overloaded
def constant(val: float, dims: ShapeLike, type: DTypeLike = np.float32, calc_grad: bool = True) -> Variable:
    """`val` throughout."""
    return _make(init.Constant, dims, type, calc_grad, value=val)
