"""Thrust's sorts, CuPy's partitions and CUB's reductions and scans, by NumPy."""

import math

import numpy as np

from tests.hostgpu.memory import vector

CUB_TYPES = "bBhHiIqQefdFD?"
SUM, MIN, MAX, ARGMIN, ARGMAX, CUMSUM, CUMPROD, PRODUCT = range(8)
CUB_OPERATIONS = {
    SUM: np.add.reduce,
    MIN: np.minimum.reduce,
    MAX: np.maximum.reduce,
    CUMSUM: np.add.accumulate,
    CUMPROD: np.multiply.accumulate,
    PRODUCT: np.multiply.reduce,
}


def sort(dtype, data, keys, shape, descending=False):
    assert not descending
    vector(data, dtype, math.prod(shape)).reshape(shape).sort(kind="stable")


def argsort(dtype, indices, data, keys, shape, descending=False):
    assert not descending
    values = vector(data, dtype, math.prod(shape)).reshape(shape)
    vector(indices, np.intp, values.size)[:] = values.argsort(kind="stable").ravel()


def partition_kernels(dtype):
    """For `partition` and `argpartition`, whose kernels count on a warp's lockstep, with no barrier.

    Both kernels take the values and then, for `argpartition`, the indices to move in their place.
    """

    def put_in_order(places, *arrays):
        values, *indices = (vector(array.data.ptr, array.dtype, array.size) for array in arrays)
        moved = indices[0] if indices else values
        keys = values[moved[places]] if indices else values[places]
        moved[places] = moved[places][keys.argsort(kind="stable")]

    def select(grid, block, args):
        *arrays, _, size, _, parts = args
        for i in range(parts):
            put_in_order(slice(i * size // parts, (i + 1) * size // parts), *arrays)

    def merge(grid, block, args):
        *arrays, k, size, parts, step = args
        for i in range(grid[0]):
            starts = [j * step * size // parts for j in (2 * i, 2 * i + 1)]
            put_in_order(np.add.outer(starts, np.arange(k)).ravel(), *arrays)

    return select, merge


@np.errstate(all="ignore")
def cub(source, out, segments, length, operation, kind):
    """A reduction or a scan of each segment, in the input's own dtype."""
    x = vector(source, CUB_TYPES[kind], segments * length).reshape(segments, length)
    if operation in (ARGMIN, ARGMAX):  # CUB writes a pair, whose first member is an int index
        vector(out, "i", 1)[0] = x.argmin() if operation == ARGMIN else x.argmax()
    else:
        result = CUB_OPERATIONS[operation](x, 1, x.dtype)
        vector(out, x.dtype, result.size)[:] = result.ravel()
