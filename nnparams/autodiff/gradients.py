"""Adding up the gradients of one value, in time that is linear in their own sizes."""

import math
from typing import Any

import numpy as np

from nnparams import devices, dtypes
from nnparams.autodiff.adding import add, add_to_rows
from nnparams.autodiff.arrays import as_array, cast, on_device_of, widen, zeros
from nnparams.autodiff.dispatch import IMPLEMENTATIONS, is_tracked
from nnparams.autodiff.indices import BASIC, Index, coordinates
from nnparams.buffers import FEWEST_BYTES
from nnparams.devices import Array


class Scattered:
    """The gradient of `x` in `x[index]`, for a rule to return: `values` at `index`, and zero elsewhere.

    Its zeros are never made, so the gradients of an array's n rows cost one array and not n.
    """

    __slots__ = ("index", "shape", "values")

    def __init__(self, values: Any, index: Index, shape: tuple[int, ...]) -> None:
        self.values, self.index, self.shape = values, index, shape

    def total(self) -> Any:
        values = self.values
        if type(values) is not np.ndarray:
            return IMPLEMENTATIONS[scatter](self.shape, (self.index,), values)
        total = zeros(self.shape, dtypes.working(values.dtype), values)
        add_at(total, self.index, values)
        return total


class Sum:
    """The gradients of one value so far. Plain ones go into an array of its own, in working precision."""

    __slots__ = ("plain", "recorded", "shape")

    def __init__(self, first: Any, second: Any) -> None:
        self.shape = first.shape
        self.recorded: list[Scattered] = []
        self.plain: Array = None
        if type(first) is type(second) is np.ndarray:
            self.plain = np.asarray(add(widen(first), second))
        else:
            self.add(first)
            self.add(second)

    def add(self, gradient: Any) -> None:
        if type(gradient) is type(self.plain) is np.ndarray and gradient.dtype is self.plain.dtype:
            add(self.plain, gradient, out=self.plain)
            return
        part = gradient if type(gradient) is Scattered else Scattered(gradient, (...,), self.shape)
        if is_tracked(part.values):
            self.recorded.append(part)
            return
        with on_device_of(part.values):
            dtype = dtypes.working(part.values.dtype)
            if self.plain is None:
                self.plain = zeros(self.shape, dtype, part.values)
            elif self.plain.dtype.itemsize < dtype.itemsize:
                self.plain = self.plain.astype(dtype)
            add_at(self.plain, part.index, part.values)

    def total(self) -> Any:
        if not self.recorded:
            return self.plain
        indices = tuple(part.index for part in self.recorded)
        total = IMPLEMENTATIONS[scatter](self.shape, indices, *(part.values for part in self.recorded))
        return total if self.plain is None else total + self.plain


def scatter(shape: tuple[int, ...], indices: tuple[Index, ...], *parts: Array) -> Array:
    """Zeros of `shape`, to which each of `parts` is added at its index."""
    dtype = max((dtypes.working(part.dtype) for part in parts), key=lambda dtype: dtype.itemsize)
    with on_device_of(parts[0]):
        total = zeros(shape, dtype, parts[0])
        for index, part in zip(indices, parts, strict=True):
            add_at(total, index, part)
    return total


def add_at(total: Array, index: Index, values: Array) -> None:
    """`numpy.add.at`, which sums in the same order each time on a GPU too."""
    if BASIC.issuperset(map(type, index)) and values.ndim:
        view = total[index]
        add(view, values, out=view)
        return
    if all(type(part) in BASIC or part.dtype == bool for part in index):
        total[index] += values  # no element is picked twice
        return
    values = cast(values, total.dtype)
    xp = devices.array_module(total)
    flat = xp.ascontiguousarray(total)
    if len(index) == 1:
        rows, width = index[0].ravel(), math.prod(total.shape[1:])
        rows = xp.where(rows < 0, rows + len(total), rows)
    else:
        rows, width = _places(total, index).ravel(), 1
    if values.size:
        _add_rows(flat.reshape(-1, width), rows, values.reshape(len(rows), width))
    if flat is not total:
        total[...] = flat


def _places(array: Array, index: Index) -> Array:
    """Where, in the flattened array, each element of `array[index]` lies."""
    xp, places = devices.array_module(array), 0
    for axis, size in enumerate(array.shape):
        places = places * size + xp.broadcast_to(coordinates(xp, array.shape, axis), array.shape)[index]
    return as_array(places)


def _add_rows(table: Array, rows: Array, values: Array) -> None:
    if type(table) is np.ndarray and values.nbytes >= FEWEST_BYTES:
        add_to_rows(rows, values, out=table)
        return
    if type(table) is np.ndarray:
        width = table.shape[1]  # NumPy's `add.at` has a fast loop for one axis only
        np.add.at(table.ravel(), (rows[:, None] * width + np.arange(width)).ravel(), values.ravel())
        return
    # CuPy's `add.at` is atomic, and so has no order. Sort, and add neighbours until each row is there once.
    xp = devices.array_module(table)
    order = rows.argsort()
    rows, values = rows[order], values[order]
    while True:
        is_second = (xp.arange(len(rows)) - xp.searchsorted(rows, rows)) % 2 == 1
        seconds = xp.flatnonzero(is_second)
        if not seconds.size:
            break
        values[seconds - 1] += values[seconds]
        rows, values = rows[~is_second], values[~is_second]
    table[rows] += values
