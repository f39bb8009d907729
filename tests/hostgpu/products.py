"""cuBLAS's matrix products, by NumPy."""

import numpy as np

from tests.hostgpu.memory import CUDA_TYPES, listed, matrix, strided, vector


@np.errstate(all="ignore")
def gemm(dtype, handle, flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    wide = np.dtype("f" if np.dtype(dtype).itemsize == 2 else dtype)

    def operand(address, flip, rows, columns, leading):
        stored = matrix(address, dtype, *((columns, rows) if flip else (rows, columns)), leading).astype(wide)
        return (stored, stored.T, stored.T.conj())[flip]

    out, alpha, beta = matrix(c, dtype, m, n, ldc), vector(alpha, wide, 1), vector(beta, wide, 1)
    product = alpha * (operand(a, flip_a, m, k, lda) @ operand(b, flip_b, k, n, ldb))
    out[...] = product + beta * out if beta[0] else product


def gemm_ex(handle, flip_a, flip_b, m, n, k, alpha, a, kind, lda, b, b_kind, ldb, beta, c, c_kind, ldc, *how):
    assert kind == b_kind == c_kind
    gemm(CUDA_TYPES[kind], handle, flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)


def gemm_strided(
    handle, flip_a, flip_b, m, n, k, alpha, a, kind, lda, da, b, _, ldb, db, beta, c, __, ldc, dc, count, *how
):
    dtype = CUDA_TYPES[kind]
    batches = (strided(address, dtype, stride, count) for address, stride in ((a, da), (b, db), (c, dc)))
    for x, y, z in zip(*batches, strict=True):
        gemm(dtype, handle, flip_a, flip_b, m, n, k, alpha, x, lda, y, ldb, beta, z, ldc)


def gemm_batched(dtype, handle, flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, count):
    for x, y, z in listed(count, a, b, c):
        gemm(dtype, handle, flip_a, flip_b, m, n, k, alpha, x, lda, y, ldb, beta, z, ldc)
