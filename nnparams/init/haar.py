"""Haar-distributed orthogonal or unitary matrices with no QR factorisation (Stewart, 1980).

The Householder vectors of a Gaussian matrix's QR are themselves independent Gaussians. So they are
drawn directly, and only their product is formed: a panel at a time, by matrix products.
"""

import functools
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.devices import Array

_LONGEST_SUM = 1 << 14  # a float32 dot product loses digits beyond this
_SHORTEST_REFLECTOR = 2.0**-60  # adding this is lost in rounding, unless a row is all zeros
_SMALL_TRIANGLE = 16
_MOST_FOR_LAPACK = 100**2  # elements


def _transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def _adjoint(matrices: Array) -> Array:
    return _transposed(matrices.conj())


def _along(xp: Any, lengths: Any, directions: Array) -> Array:
    """Numbers of these lengths, with the signs or the phases of `directions`."""
    if directions.dtype.kind != "c":
        return xp.copysign(lengths, directions)
    return lengths * xp.exp(1j * xp.angle(directions))


def _diagonal(xp: Any, matrices: Array) -> Array:
    """A writable view of each matrix's diagonal."""
    return xp.einsum("bii->bi", matrices)


@functools.lru_cache(32)
def _upper_mask(shape: tuple[int, int], dtype: dtypes.DType) -> np.ndarray:
    return np.triu(np.ones(shape, dtype))


def _gram(vectors: Array) -> Array:
    """Each pair of rows' dot product, summed in double precision."""
    parts = (vectors[..., at : at + _LONGEST_SUM] for at in range(0, vectors.shape[-1], _LONGEST_SUM))
    wide = np.promote_types(vectors.dtype, np.float64)
    return functools.reduce(np.add, ((part @ _adjoint(part)).astype(wide) for part in parts))


def _inverse_of_lower(xp: Any, lower: Array) -> Array:
    """Invert the small triangles on the diagonal, then join neighbours: far quicker than a general solver."""
    batch, size, _ = lower.shape
    if size <= _SMALL_TRIANGLE:
        return xp.linalg.inv(lower)
    padded = 1 << (size - 1).bit_length()
    result = xp.zeros((batch, padded, padded), lower.dtype)
    _diagonal(xp, result)[...] = 1
    result[:, :size, :size] = lower

    def triangles(side: int) -> Array:
        return xp.einsum("bninj->bnij", result.reshape(batch, -1, side, padded // side, side))

    side, small = _SMALL_TRIANGLE, triangles(_SMALL_TRIANGLE)
    small[...] = xp.linalg.inv(small)
    while side < padded:
        pair = triangles(2 * side)
        pair[..., side:, :side] = -(
            pair[..., side:, side:] @ pair[..., side:, :side] @ pair[..., :side, :side]
        )
        side *= 2
    return result[:, :size, :size]


def _panel_height(xp: Any, rows: int) -> int:
    """A power of two, and at most a quarter of the rows unless they are few."""
    return min(1 << max(rows.bit_length() - 3, 5), 256 if xp is np else 1024)


def orthonormalise(matrices: Array, gain: float) -> None:
    """Overwrite standard normal `(batch, rows, columns)` with `gain` × Haar-distributed matrices."""
    xp = devices.array_module(matrices)
    if matrices.shape[1] > matrices.shape[2]:
        matrices = _transposed(matrices)
    _, rows, columns = matrices.shape
    if xp is np and rows * columns <= _MOST_FOR_LAPACK and len(matrices) == 1 and matrices.dtype.kind != "c":
        _multiply_out_by_lapack(matrices[0], gain)
        return
    height = _panel_height(xp, rows)
    for start in reversed(range(0, rows, height)):
        _apply_panel(xp, matrices[:, start:, start:], min(height, rows - start), gain)


def _multiply_out_by_lapack(matrix: np.ndarray, gain: float) -> None:
    """The same product in one call, of `orgqr`: on a small matrix, calls cost more than arithmetic."""
    from numpy.linalg.lapack_lite import dorgqr

    rows, columns = matrix.shape
    vectors = (matrix + _SHORTEST_REFLECTOR) * _upper_mask(matrix.shape, dtypes.FLOAT64)
    leads = vectors.diagonal()
    lengthening = np.copysign(np.sqrt(np.vecdot(vectors, vectors)), leads)
    leads = leads + lengthening
    product, work = np.divide(vectors, leads[:, None], order="C"), np.empty(rows)
    dorgqr(columns, rows, rows, product, columns, leads / lengthening, work, rows, 0)
    np.multiply(product.T, np.copysign(gain, -leads), out=matrix.T, casting="same_kind")


def _apply_panel(xp: Any, matrices: Array, height: int, gain: float) -> None:
    """Fold the reflectors drawn in the top `height` rows into the product held below and to the right."""
    panel, below = matrices[:, :height], matrices[:, height:]
    square = (height, height), dtypes.component(matrices.dtype)
    upper = _upper_mask(*square) if xp is np else xp.triu(xp.ones(*square))
    vectors = panel.copy("K")
    head = vectors[..., :height]
    head *= upper
    leads = _diagonal(xp, head)
    leads += _along(xp, _SHORTEST_REFLECTOR, leads)

    # Lengthening each lead by its row's norm makes the row a Householder vector.
    gram = _gram(vectors)
    lengthening = _along(xp, xp.sqrt(_diagonal(xp, gram).real), leads)
    leads += lengthening
    signs = _along(xp, gain, -leads).astype(matrices.dtype)

    # The reflectors' product is I − V* T V, where T's inverse is V V*'s lower triangle, its diagonal halved.
    t_inverse = gram * (1 - upper) + lengthening[..., None] * _adjoint(head)
    minus_t = -_inverse_of_lower(xp, t_inverse.astype(matrices.dtype))

    xp.matmul(signs[..., None] * _adjoint(head) @ minus_t, vectors, out=panel)
    _diagonal(xp, panel[..., :height])[...] += signs
    tails = _adjoint(vectors[..., height:])
    for start in range(0, below.shape[1], 2 * height):  # a band at a time, to bound the temporary
        band = below[:, start : start + 2 * height]
        weights = band[..., height:] @ tails @ minus_t
        band[..., :height] = 0
        band += xp.matmul(weights, vectors, out=xp.empty_like(band))
