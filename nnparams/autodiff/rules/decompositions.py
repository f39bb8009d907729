"""Cholesky's, the eigenvalue and the singular value decompositions, and the pseudoinverse.

Each factor is an operation of its own, on the matrix and on all the plain factors. So the vectors'
rule, which divides by the gaps between values, runs only if the vectors are used.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import devices
from nnparams.autodiff.arrays import cast, on_device_of, widen
from nnparams.autodiff.dispatch import NotDifferentiableError, implements, needs_gradient, raw
from nnparams.autodiff.operation import Rule, operation
from nnparams.autodiff.rules.linalg import as_result_of, solve, strictly, transposed
from nnparams.autodiff.rules.masks import masked
from nnparams.autodiff.rules.reductions import floating

_DEFAULT_CUTOFF = 1e-15  # NumPy's


def _matrices(name: str, a: Any, triangle: str | None = None) -> Any:
    """`a` in working precision, or the symmetric matrices that its lower or upper `triangle` stands for."""
    if a.ndim < 2 or (triangle and a.shape[-1] != a.shape[-2]):
        raise np.linalg.LinAlgError(f"{name} needs {'square ' * bool(triangle)}matrices, not shape {a.shape}")
    a = widen(floating(a))
    if triangle is None:
        return a
    lower = a if triangle == "L" else transposed(a)
    return np.tril(lower) + transposed(np.tril(lower, -1))


def _factors(name: str, *rules: Rule) -> Callable[..., list[Any]]:
    """From `(a, *plain factors)` to the factors with their history, given each one's `rule(g, *factors)`."""

    def factor(place: int) -> Callable[..., Any]:
        def rule(g: Any, z: Any, a: Any, *known: Any) -> Any:
            return rules[place](g, *track(a, *known))

        return operation(name, lambda a, *known: known[place], rule, reads="a known", private="known")

    def track(a: Any, *known: Any) -> list[Any]:
        return [apply(a, *known) for apply in operations]

    operations = [factor(place) for place in range(len(rules))]
    return track


def _over_gaps(numerators: Any, values: Any) -> Any:
    """`numerators[i, j] / (values[j] − values[i])`, with zeros on the diagonal."""
    is_diagonal = devices.array_module(raw(values)).eye(values.shape[-1], dtype=bool)
    return masked(numerators, ~is_diagonal) / (values[..., None, :] - values[..., None] + is_diagonal)


def _cholesky_rule(g: Any, z: Any, a: Any) -> Any:
    inner = transposed(z) @ g
    inner = (np.tril(inner) + np.tril(inner, -1)) * 0.5
    return solve(transposed(z), transposed(solve(transposed(z), inner)))


_cholesky = operation("cholesky", strictly(np.linalg.cholesky), _cholesky_rule, reads="z")


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    lower = _cholesky(_matrices("cholesky", a, "U" if upper else "L"))
    return cast(transposed(lower) if upper else lower, a.dtype)


_eigh = _factors(
    "eigh",
    lambda g, w, v: (v * g[..., None, :]) @ transposed(v),
    lambda g, w, v: v @ _over_gaps(transposed(v) @ g, w) @ transposed(v),
)


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO={UPLO!r} is unknown; use 'L' or 'U'")
    symmetric = _matrices("eigh", a, UPLO.upper())
    with on_device_of(raw(a)):
        factors = _eigh(symmetric, *strictly(np.linalg.eigh)(raw(symmetric)))
    return as_result_of(np.linalg.eigh, factors, a.dtype)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO)[0]


def _left_vectors_rule(g: Any, u: Any, s: Any, vh: Any) -> Any:
    count, row = s.shape[-1], s[..., None, :]
    thin, g_thin = u[..., :count], g[..., :count]
    inner = transposed(thin) @ g_thin
    gradient = thin @ (_over_gaps(inner - transposed(inner), s * s) * row)
    if u.shape[-2] > count:
        outside = g_thin - thin @ inner
        if u.shape[-1] > count + 1 and raw(g)[..., count:].any():
            raise NotDifferentiableError(
                "the vectors of svd beyond min(rows, columns) are an arbitrary basis, which has no gradient; "
                "use full_matrices=False, and I − U Uᵀ to project on them"
            )
        if u.shape[-1] > count:
            outside = outside - u[..., count:] @ (transposed(g[..., count:]) @ thin)
        gradient = gradient + outside / row
    return gradient @ vh[..., :count, :]


def _singular_values_rule(g: Any, u: Any, s: Any, vh: Any) -> Any:
    return (u[..., : s.shape[-1]] * g[..., None, :]) @ vh[..., : s.shape[-1], :]


_svd = _factors(
    "svd",
    _left_vectors_rule,
    _singular_values_rule,
    lambda g, u, s, vh: transposed(_left_vectors_rule(transposed(g), transposed(vh), s, transposed(u))),
)


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    matrices = _matrices("svd", a, "L" if hermitian else None)
    decompose = strictly(np.linalg.svd)
    with on_device_of(raw(a)):
        if not (compute_uv or needs_gradient(a)):  # the values alone take a fraction of the time
            return cast(_values_alone(matrices), a.dtype)
        factors = _svd(matrices, *decompose(raw(matrices), full_matrices and compute_uv))
    return as_result_of(np.linalg.svd, factors, a.dtype) if compute_uv else cast(factors[1], a.dtype)


_values_alone = operation("svd", strictly(lambda a: np.linalg.svd(a, compute_uv=False)))


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _pinv_rule(g: Any, z: Any, a: Any, cutoff: Any) -> Any:
    """Golub and Pereyra's derivative, which holds while the rank stays the same."""
    zt, gt = transposed(z), transposed(g)
    left, right = gt @ (z @ zt), (zt @ z) @ gt
    return left - a @ (z @ left) + right - (right @ z) @ a - zt @ g @ zt


_pinv = operation("pinv", strictly(np.linalg.pinv), _pinv_rule, reads="z a")


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _DEFAULT_CUTOFF) -> Any:
    matrices = _matrices("pinv", a, "L" if hermitian else None)
    rounding = max(a.shape[-2:]) * float(np.finfo(matrices.dtype).eps)
    cutoff = np.asarray(rcond if rcond is not None else rounding if rtol is None else rtol)
    if cutoff.max() > max(rounding, _DEFAULT_CUTOFF):
        u, s, vh = svd(matrices, full_matrices=False)
        values = s.numpy()
        is_kept = values > cutoff[..., None] * values[..., :1]
        if (~is_kept & (values > rounding * values[..., :1])).any():
            # What is cut off is more than rounding, so the rule for a constant rank does not hold.
            return cast(transposed(vh) @ transposed(u / np.where(is_kept, s, np.inf)[..., None, :]), a.dtype)
    return cast(_pinv(matrices, cutoff), a.dtype)
