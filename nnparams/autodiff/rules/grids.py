"""Evenly spaced values, and differences along a grid."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnparams import devices, dtypes
from nnparams.autodiff.arrays import beside, cast, widen
from nnparams.autodiff.dispatch import UnsupportedArgument, implements, needs_gradient, raw, raw_nested
from nnparams.autodiff.gradients import Scattered
from nnparams.autodiff.indices import along
from nnparams.autodiff.operands import operands
from nnparams.autodiff.operation import operation
from nnparams.autodiff.rules.reductions import floating


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = operands(start, stop)
    span = floating(stop - start)
    shares, step = np.linspace(0, 1, num, endpoint, retstep=True, dtype=dtypes.working(span.dtype))
    shares = beside(shares.reshape((-1,) + (1,) * span.ndim), raw(span))
    with devices.activate(span.device):
        points = widen(start) * (1 - shares) + widen(stop) * shares  # this form is exact at both ends
    points = np.moveaxis(points, 0, axis).astype(span.dtype if dtype is None else dtype, copy=False)
    return (points, span * float(step)) if retstep else points


def _slopes_forward(f: Any, spacing: Any, axis: int, edge_order: Any) -> Any:
    return np.gradient(f, spacing if spacing.ndim else spacing.item(), axis=axis, edge_order=edge_order)


def _slopes_rule(g: Any, z: Any, f: Any, spacing: Any, axis: int, edge_order: Any) -> Scattered:
    """A slope uses at most three neighbours, so NumPy shows their weights on three combs of ones."""
    size, teeth = f.shape[axis], np.arange(3)[:, None]
    points = np.arange(size)
    weights = _slopes_forward(
        1.0 * (points % 3 == teeth), devices.to_device(spacing, devices.CPU), 1, edge_order
    )
    first = np.clip(points - 1, 0, max(size - 3, 0))
    neighbours = np.minimum(first + (teeth - first) % 3, size - 1)
    weights = weights.astype(g.dtype).reshape(weights.shape + (1,) * (f.ndim - 1 - axis))
    parts = np.expand_dims(g, axis) * beside(weights, raw(g))
    return Scattered(parts, along(axis, beside(neighbours, raw(g))), f.shape)


_slopes = operation("gradient", _slopes_forward, _slopes_rule, reads="spacing")


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    if needs_gradient(varargs):
        raise UnsupportedArgument("a Variable as the spacing")
    (f,) = operands(f)
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = [devices.to_device(spacing, devices.CPU) for spacing in raw_nested(varargs) or (1,)]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ValueError(f"gradient got {len(spacings)} spacing(s) for the axes {axes}; give one for each")
    wide = widen(floating(f))
    slopes = [cast(_slopes(wide, *pair, edge_order), f.dtype) for pair in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)
