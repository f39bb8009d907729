"""The factorizations of cuSOLVER and cuBLAS, by SciPy's LAPACK. A failure shows only in `info`."""

import numpy as np
from scipy.linalg import get_lapack_funcs

from tests.hostgpu.memory import CUDA_TYPES, listed, matrix, strided, vector

LOWER, INFO_BYTES = 0, 4  # CUBLAS_FILL_MODE_LOWER, and the size of a status or a pivot


def _lapack(name, dtype, info, *arguments, **options):
    *results, vector(info, "i", 1)[0] = get_lapack_funcs(name, dtype=dtype)(*arguments, **options)
    return results


def _real(dtype):
    return np.finfo(dtype).dtype


def getrf(dtype, handle, m, n, a, lda, work, pivots, info):
    a = matrix(a, dtype, m, n, lda)
    a[...], swaps = _lapack("getrf", dtype, info, a)
    vector(pivots, "i", len(swaps))[:] = swaps + 1


def getrs(dtype, handle, flip, n, columns, a, lda, pivots, b, ldb, info):
    a, b, swaps = matrix(a, dtype, n, n, lda), matrix(b, dtype, n, columns, ldb), vector(pivots, "i", n) - 1
    (b[...],) = _lapack("getrs", dtype, info, a, swaps, b, trans=flip)


def getrf_batched(dtype, handle, n, a, lda, pivots, info, count):
    for i, (x,) in enumerate(listed(count, a)):
        getrf(dtype, handle, n, n, x, lda, None, pivots + INFO_BYTES * n * i, info + INFO_BYTES * i)


def getrs_batched(dtype, handle, flip, n, columns, a, lda, pivots, b, ldb, info, count):
    for i, (x, y) in enumerate(listed(count, a, b)):
        getrs(dtype, handle, flip, n, columns, x, lda, pivots + INFO_BYTES * n * i, y, ldb, info)


def getri_batched(dtype, handle, n, a, lda, pivots, c, ldc, info, count):
    for i, (x, y) in enumerate(listed(count, a, c)):
        factors, swaps = matrix(x, dtype, n, n, lda), vector(pivots + INFO_BYTES * n * i, "i", n) - 1
        inverse = matrix(y, dtype, n, n, ldc)
        (inverse[...],) = _lapack("getrs", dtype, info + INFO_BYTES * i, factors, swaps, np.eye(n))
        zeros = np.flatnonzero(factors.diagonal() == 0)
        vector(info, "i", count)[i] = zeros[0] + 1 if zeros.size else 0


def potrf(dtype, handle, side, n, a, lda, work, size, info):
    a = matrix(a, dtype, n, n, lda)
    (a[...],) = _lapack("potrf", dtype, info, a, lower=side == LOWER, clean=False)


def potrf_batched(dtype, handle, side, n, a, lda, info, count):
    for i, (x,) in enumerate(listed(count, a)):
        potrf(dtype, handle, side, n, x, lda, None, 0, info + INFO_BYTES * i)


def geqrf(dtype, handle, m, n, a, lda, tau, work, size, info):
    a = matrix(a, dtype, m, n, lda)
    a[...], vector(tau, dtype, min(m, n))[:], _ = _lapack("geqrf", dtype, info, a)


def orgqr(dtype, handle, m, n, k, a, lda, tau, work, size, info):
    a = matrix(a, dtype, m, n, lda)
    a[...], _ = _lapack("orgqr", dtype, info, a, vector(tau, dtype, k))


def _eigh(dtype, wants_vectors, side, n, a, lda, values, info):
    a, name = matrix(a, dtype, n, n, lda), "heevd" if np.dtype(dtype).kind == "c" else "syevd"
    vector(values, _real(dtype), n)[:], a[...] = _lapack(name, dtype, info, a, wants_vectors, side == LOWER)


def xsyevd(handle, options, wants_vectors, side, n, kind, a, lda, values_kind, values, *rest):
    _eigh(CUDA_TYPES[kind], wants_vectors, side, n, a, lda, values, info=rest[-1])


def syevj_batched(dtype, handle, wants_vectors, side, n, a, lda, values, work, size, info, options, count):
    batches = strided(a, dtype, lda * n, count), strided(values, _real(dtype), n, count)
    for i, (x, w) in enumerate(zip(*batches, strict=True)):
        _eigh(dtype, wants_vectors, side, n, x, lda, w, info + INFO_BYTES * i)


def _svd(dtype, a, values, info):
    left, vector(values, _real(dtype), min(a.shape))[:], right = _lapack("gesvd", dtype, info, a)
    return left, right


def gesvd(dtype, handle, job_u, job_vt, m, n, a, lda, values, u, ldu, vt, ldvt, work, size, real_work, info):
    """Each job asks for All of a factor, the Slim one, the slim one Over `a`, or None."""
    if m < n:
        raise RuntimeError(f"CUSOLVER_STATUS_INVALID_VALUE: gesvd takes no wide matrix, but got {m} by {n}")
    left, right = _svd(dtype, matrix(a, dtype, m, n, lda), values, info)
    for job, factor, address, leading in (chr(job_u), left, u, ldu), (chr(job_vt), right, vt, ldvt):
        factor = factor if job == "A" else factor[:, :n]
        if job == "O":
            address, leading = a, lda
        if job != "N":
            matrix(address, dtype, *factor.shape, leading)[...] = factor


def gesvdj_batched(
    dtype, handle, wants_vectors, m, n, a, lda, values, u, ldu, v, ldv, work, size, info, options, count
):
    if max(m, n) > 32:
        raise RuntimeError(f"CUSOLVER_STATUS_INVALID_VALUE: gesvdjBatched stops at 32, but got {m} by {n}")
    batches = (strided(x, dtype, stride, count) for x, stride in ((a, lda * n), (u, ldu * m), (v, ldv * n)))
    spectra = strided(values, _real(dtype), min(m, n), count)
    for i, (s, x, y, z) in enumerate(zip(spectra, *batches, strict=True)):
        left, right = _svd(dtype, matrix(x, dtype, m, n, lda), s, info + INFO_BYTES * i)
        if wants_vectors:
            matrix(y, dtype, m, m, ldu)[...], matrix(z, dtype, n, n, ldv)[...] = left, right.T.conj()
