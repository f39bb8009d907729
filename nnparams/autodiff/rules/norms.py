"""The norms of vectors and matrices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnparams.autodiff.arrays import cast, widen
from nnparams.autodiff.dispatch import implements
from nnparams.autodiff.rules.decompositions import svdvals
from nnparams.autodiff.rules.reductions import floating, root_of_squares


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    wide = widen(floating(x))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if (ord is None and axis is None) or len(axes) == 1:
        found = _of_vectors(wide, 2 if ord is None else ord, axes)
    elif len(axes) == 2:
        found = _of_matrices(wide, ord, *axes)
    else:
        raise ValueError(f"norm takes one axis or two, not the axes {axes} of shape {x.shape}; set axis=")
    return cast(found if keepdims else found.squeeze(axes), x.dtype)


def _of_vectors(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(order, str):
        raise ValueError(f"ord={order!r} is no norm of vectors; use a number")
    if order == 2:
        return root_of_squares(np.square(x).sum(axes, keepdims=True))
    if order in (np.inf, -np.inf):
        return (np.max if order > 0 else np.min)(abs(x), axes, keepdims=True)
    if order in (0, 1):
        return (abs(x) if order else np.sign(abs(x))).sum(axes, keepdims=True)
    return (abs(x) ** order).sum(axes, keepdims=True) ** (1 / order)


def _of_matrices(x: Any, order: Any, rows: int, columns: int) -> Any:
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, (rows, columns))
    if order not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError(f"ord={order!r} is no norm of matrices; use 'fro', 'nuc', ±1, ±2 or ±inf")
    reduce: Any = np.sum if order == "nuc" else np.max if order > 0 else np.min
    if order in ("nuc", 2, -2):
        values = svdvals(np.moveaxis(x, (rows, columns), (-2, -1)))
        return np.expand_dims(reduce(values, -1), (rows, columns))
    summed, compared = (rows, columns) if order in (1, -1) else (columns, rows)
    return reduce(abs(x).sum(summed, keepdims=True), compared, keepdims=True)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    found = _of_vectors(widen(floating(x)), ord, axes)
    return cast(found if keepdims else found.squeeze(axes), x.dtype)
