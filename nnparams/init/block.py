"""The part of an array that one call writes, and the memory that it goes to."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnparams import devices, dtypes
from nnparams.arguments import Shape, Window, window_at
from nnparams.devices import Array
from nnparams.dtypes import DType
from nnparams.jit import fills
from nnparams.random import launch
from nnparams.random.grid import Grid
from nnparams.random.laws import Law

_HOST_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else math.inf


class Block(NamedTuple):
    """`shape` elements from `start`, out of an array of shape `whole`."""

    whole: Shape
    start: Shape
    shape: Shape
    strides: Shape
    dtype: DType
    device: str

    @classmethod
    def packed(cls, whole: Shape, start: Shape, shape: Shape, dtype: DType, device: str) -> "Block":
        """A block for a fresh, row-major array."""
        strides = [dtype.itemsize]
        for size in shape[:0:-1]:
            strides.append(strides[-1] * size)
        return cls(whole, start, shape, tuple(strides[::-1][: len(shape)]), dtype, device)

    @classmethod
    def entire(cls, shape: Shape, dtype: DType, device: str) -> "Block":
        return cls.packed(shape, (0,) * len(shape), shape, dtype, device)

    @classmethod
    def of(cls, array: Array) -> "Block":
        """All of an existing array."""
        origin = (0,) * array.ndim
        return cls(array.shape, origin, array.shape, array.strides, array.dtype, devices.device_of(array))

    def fresh(self, dtype: DType | None = None) -> "Block":
        """The same elements, for a fresh array."""
        return self.packed(self.whole, self.start, self.shape, dtype or self.dtype, self.device)

    def inner(self, window: Window) -> "Block":
        """A window of the block, with its bounds spelled out, for a fresh array."""
        start = tuple(begin + span.start for begin, span in zip(self.start, window, strict=True))
        shape = tuple(span.stop - span.start for span in window)
        return self.packed(self.whole, start, shape, self.dtype, self.device)

    def along(self, axis: int, whole: int, start: int, size: int) -> "Block":
        """The block with another extent and window along one axis."""
        wholes, starts, sizes = (
            (*values[:axis], value, *values[axis + 1 :])
            for values, value in zip(self[:3], (whole, start, size), strict=True)
        )
        return self._replace(whole=wholes, start=starts, shape=sizes)

    def taps(self, letters: str, centre: Callable[[int], int]) -> dict[int, int]:
        """For each kernel axis, the index of `centre(size)` from the block's start."""
        kernel = (axis for axis, role in enumerate(letters) if role == "k")
        return {axis: centre(self.whole[axis]) - self.start[axis] for axis in kernel}

    def holds(self, taps: dict[int, int]) -> bool:
        return all(0 <= at < self.shape[axis] for axis, at in taps.items())

    @property
    def window(self) -> Window:
        return window_at(self.start, self.shape)

    @property
    def view(self) -> Any:
        """The window as an index that gives a view, even of an array with no axes."""
        return *self.window, ...

    @property
    def xp(self) -> Any:
        return devices.module_for(self.device)

    def allocator(self, zeroed: bool = False) -> Callable[[], Array]:
        """A function that makes a fresh array for the block."""
        if self.device == devices.CPU:
            check_fits(self.shape, self.dtype)
        allocate = functools.partial(self.xp.zeros if zeroed else self.xp.empty, self.shape, self.dtype)
        return devices.bind(self.device, allocate)

    def sampler(self, law: Law) -> launch.Writer:
        """A writer of a real law's values at the block's indices."""
        if 0 in self.shape:
            return write_nothing
        return launch.writer(law, Grid.of(self.whole, self.start, self.shape, self.strides), self.device)

    def repeater(self, value: np.ndarray) -> launch.Writer:
        """A writer of one value, given as a 0-d array of the block's dtype."""
        return fills.filler(value, math.prod(self.shape), self.device)


def write_nothing(out: Array, digest: bytes) -> None:
    """The writer of a block that is empty, or already right."""


def check_fits(shape: Shape, dtype: DType) -> None:
    """The system may promise more memory than it has, and kill the process when the fill takes it."""
    size = math.prod(shape) * dtype.itemsize
    if size > _HOST_MEMORY:
        raise MemoryError(
            f"shape={shape} in {dtype} needs {size / 2**30:,.1f} GiB, but this machine has "
            f"{_HOST_MEMORY / 2**30:,.1f} GiB of memory; make a part of it with generate(window=...)"
        )


def writable(array: Any) -> Array:
    """`array` as a plain NumPy or CuPy array that may be written."""
    if not devices.is_array(array):
        raise TypeError(
            f"array is a {type(array).__module__}.{type(array).__name__}, which cannot be filled in place; "
            "pass a NumPy or CuPy array or a Variable. For a new array use .generate(shape), "
            "and for a torch tensor nnparams.interop.torch.fill_"
        )
    if not isinstance(array, np.ndarray):
        return array
    if not array.flags.writeable:
        raise ValueError("array is read-only; pass a writable one, such as array.copy()")
    return array.view(np.ndarray)


def check_memory(
    shape: Shape, strides: Shape, dtype: DType, names: tuple[str, ...] = dtypes.INEXACT_NAMES
) -> None:
    """Refuse an array whose elements are not of a type in `names`, each in memory of its own."""
    if dtypes.name(dtype) not in names or not dtype.isnative:
        raise TypeError(f"array has dtype {dtype}; pass one of {', '.join(names)}")
    reach = dtype.itemsize
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < reach and 0 not in shape:
            raise ValueError(
                f"array has strides {strides}, so its elements may share memory; pass array.copy()"
            )
        reach += stride * (size - 1)
