"""Sums, products, moments and extremes. Half precision is accumulated in float32."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from nnparams import dtypes
from nnparams.autodiff.arrays import cast, spread, widen
from nnparams.autodiff.dispatch import UnsupportedArgument, decline, implements
from nnparams.autodiff.indices import along
from nnparams.autodiff.operation import operation
from nnparams.autodiff.rules.indexing import flat_or_axis
from nnparams.autodiff.rules.masks import masked
from nnparams.devices import Array

ReducedAxes = tuple[int, ...] | None


def _axes(a: Any, axis: Any) -> ReducedAxes:
    if type(axis) is int:
        return (normalize_axis_index(axis, a.ndim),)
    return None if axis is None else normalize_axis_tuple(axis, a.ndim)


def _count(x: Any, axes: ReducedAxes) -> int:
    return x.size if axes is None else math.prod(x.shape[axis] for axis in axes)


def _with_kept_axes(reduced: Any, x: Any, axes: ReducedAxes) -> Any:
    if axes is None or reduced.ndim == x.ndim:
        return reduced
    return reduced.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _spread(g: Any, z: Any, x: Any, axes: ReducedAxes, keepdims: bool) -> Any:
    return spread(_with_kept_axes(g, x, axes), x.shape)


def _sum_forward(x: Array, axes: ReducedAxes, keepdims: bool) -> Array:
    if x.dtype.itemsize == 2 and dtypes.is_half(x.dtype):
        return x.sum(axis=axes, dtype=dtypes.FLOAT32, keepdims=keepdims).astype(x.dtype)
    return x.sum(axis=axes, keepdims=keepdims)


def _mean_forward(x: Array, axes: ReducedAxes, keepdims: bool) -> Array:
    if not dtypes.is_float(x.dtype):
        return x.mean(axis=axes, keepdims=keepdims)
    total = x.sum(axis=axes, dtype=dtypes.working(x.dtype), keepdims=keepdims)
    return cast(total / _count(x, axes), x.dtype)


def _mean_rule(g: Any, z: Any, x: Any, axes: ReducedAxes, keepdims: bool) -> Any:
    return _spread(cast(widen(g) / max(_count(x, axes), 1), g.dtype), z, x, axes, keepdims)


def _extreme_rule(g: Any, z: Any, x: Any, axes: ReducedAxes, keepdims: bool) -> Any:
    """Ties share the gradient evenly. A NaN is the extreme of any slice that has one."""
    chosen = (x == _with_kept_axes(z, x, axes)) | (x != x)
    ties = chosen.sum(axis=axes, dtype=dtypes.working(g.dtype), keepdims=True)
    return masked(cast(_with_kept_axes(g, x, axes) / ties, g.dtype), chosen)


def _cumsum_rule(g: Any, z: Any, x: Any, axis: int) -> Any:
    backwards = along(axis, slice(None, None, -1))
    return _cumsum(g[backwards], axis)[backwards]


def _cumsum_forward(x: Array, axis: int) -> Array:
    return cast(widen(x).cumsum(axis), x.dtype) if dtypes.is_half(x.dtype) else x.cumsum(axis)


_sum = operation("sum", _sum_forward, _spread, reads="")
_mean = operation("mean", _mean_forward, _mean_rule, reads="")
_max = operation(
    "max", lambda x, axes, keepdims: x.max(axis=axes, keepdims=keepdims), _extreme_rule, reads="z x"
)
_min = operation(
    "min", lambda x, axes, keepdims: x.min(axis=axes, keepdims=keepdims), _extreme_rule, reads="z x"
)
_cumsum = operation("cumsum", _cumsum_forward, _cumsum_rule, reads="")
root_of_squares = operation(
    "sqrt", np.sqrt, lambda g, z, x: masked(g, z != 0) / (2 * z + (z == 0)), reads="z"
)
"""A square root whose gradient at 0 is 0 and not ∞, as suits a norm or a standard deviation."""


def _prepared(a: Any, dtype: Any, out: Any) -> Any:
    if out is not None or (dtype is not None and not dtypes.is_float(np.dtype(dtype))):
        raise UnsupportedArgument("out=" if out is not None else f"dtype={np.dtype(dtype)}")
    return a if dtype is None else a.astype(dtype, copy=False)


def floating(a: Any) -> Any:
    """Leave integers, which have no gradient and their own promotion rules, to NumPy."""
    if not dtypes.is_float(a.dtype):
        raise UnsupportedArgument(f"dtype={a.dtype}")
    return a


@implements(np.sum)
def sum_(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return _sum(_prepared(a, dtype, out), _axes(a, axis), keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return _mean(_prepared(a, dtype, out), _axes(a, axis), keepdims)


@implements(np.max, np.amax)
def max_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    decline(out=out)
    return _max(a, _axes(a, axis), keepdims)


@implements(np.min, np.amin)
def min_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    decline(out=out)
    return _min(a, _axes(a, axis), keepdims)


def _wide_variance(a: Any, axis: Any, ddof: float, keepdims: bool) -> Any:
    x, axes = widen(floating(a)), _axes(a, axis)
    return _sum(np.square(x - _mean(x, axes, True)), axes, keepdims) / max(_count(x, axes) - ddof, 0)


@implements(np.var)
def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False
) -> Any:
    a = _prepared(a, dtype, out)
    return cast(_wide_variance(a, axis, ddof, keepdims), a.dtype)


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False
) -> Any:
    a = _prepared(a, dtype, out)
    return cast(root_of_squares(_wide_variance(a, axis, ddof, keepdims)), a.dtype)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """Multiplies in pairs. Dividing the product by each factor would fail at zeros."""
    a = floating(_prepared(a, dtype, out))
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    count = _count(a, axes)
    if count == 0:
        return _sum(a, axes, keepdims) + 1
    others = [size for other, size in enumerate(a.shape) if other not in axes]
    x = np.moveaxis(widen(a), axes, range(len(axes))).reshape(count, *others)
    while len(x) > 1:
        half = len(x) // 2
        pairs = x[:half] * x[half : 2 * half]
        x = np.concatenate([pairs, x[-1:]]) if len(x) % 2 else pairs
    product = x[0].astype(a.dtype)
    return product.reshape([1 if i in axes else n for i, n in enumerate(a.shape)]) if keepdims else product


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return _cumsum(*flat_or_axis(_prepared(a, dtype, out), axis))


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """A scan that doubles its reach each round, and so needs no division either."""
    a, axis = flat_or_axis(floating(_prepared(a, dtype, out)), axis)
    x, reach = widen(a), 1
    while reach < a.shape[axis]:
        extended = x[along(axis, slice(reach, None))] * x[along(axis, slice(-reach))]
        x, reach = np.concatenate([x[along(axis, slice(reach))], extended], axis), 2 * reach
    return x.astype(a.dtype)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1)
