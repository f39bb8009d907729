"""NumPy views of the addresses that CuPy passes to NVIDIA's libraries."""

import ctypes

import ml_dtypes
import numpy as np

CUDA_TYPES = {0: "f", 1: "d", 2: "e", 4: "F", 5: "D", 14: ml_dtypes.bfloat16}


def vector(address, dtype, count):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype) if size else np.empty(0, dtype)


def matrix(address, dtype, rows, columns, leading):
    """Column-major, with `leading` elements from one column to the next."""
    if leading < max(rows, 1):
        raise RuntimeError(f"CUBLAS_STATUS_INVALID_VALUE: leading dimension {leading} for {rows} rows")
    flat = vector(address, dtype, max((columns - 1) * leading + rows, 0))
    return np.ndarray((rows, columns), dtype, flat.view("B"), 0, (flat.itemsize, leading * flat.itemsize))


def listed(count, *arrays):
    """A batch's addresses, one tuple for each member, from arrays of pointers."""
    return zip(*(vector(array, np.uintp, count).tolist() for array in arrays), strict=True)


def strided(address, dtype, stride, count):
    """The addresses of a batch's members, which lie `stride` elements apart."""
    return [address + i * stride * np.dtype(dtype).itemsize for i in range(count)]
