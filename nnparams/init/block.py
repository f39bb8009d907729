"""The part of an array that one call writes, and the memory that it goes to."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnparams import devices, dtypes, threads
from nnparams.devices import Array
from nnparams.dtypes import DType
from nnparams.init.arguments import Shape, Window
from nnparams.random import launch
from nnparams.random.grid import Grid
from nnparams.random.laws import Law

_FEWEST_BYTES_FOR_THREADS = 1 << 23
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

    @property
    def window(self) -> Window:
        return tuple(slice(begin, begin + size) for begin, size in zip(self.start, self.shape, strict=True))

    @property
    def xp(self) -> Any:
        return devices.module_for(self.device)

    def allocator(self, zeroed: bool = False) -> Callable[[], Array]:
        """A function that makes a fresh array for the block."""
        size = math.prod(self.shape) * self.dtype.itemsize
        # The system may promise more than it has, and kill the process when the fill takes it.
        if self.device == devices.CPU and size > _HOST_MEMORY:
            raise MemoryError(
                f"shape={self.shape} in {self.dtype} needs {size / 2**30:,.1f} GiB, but this machine has "
                f"{_HOST_MEMORY / 2**30:,.1f} GiB of memory; make a part of it with generate(window=...)"
            )
        allocate = functools.partial(self.xp.zeros if zeroed else self.xp.empty, self.shape, self.dtype)
        return devices.bind(self.device, allocate)

    def sampler(self, law: Law) -> launch.Writer:
        """A writer of the law's values at the block's indices."""
        if 0 in self.shape:
            return write_nothing
        return launch.writer(law, Grid.of(self.whole, self.start, self.shape, self.strides), self.device)

    def repeater(self, value: np.ndarray) -> launch.Writer:
        """A writer of one value, given as a 0-d array of the block's dtype."""
        scalar = value[()]

        def write(out: Array, digest: bytes) -> None:
            out.fill(scalar)

        def write_in_parts(out: Array, digest: bytes) -> None:
            memory = out.reshape(-1) if out.flags.c_contiguous else out
            parts = np.array_split(memory, threads.count())
            threads.for_each(lambda part: np.copyto(part, value), parts)

        is_large = math.prod(self.shape) * self.dtype.itemsize >= _FEWEST_BYTES_FOR_THREADS
        return write_in_parts if is_large and self.device == devices.CPU else devices.bind(self.device, write)


def write_nothing(out: Array, digest: bytes) -> None:
    """The writer of a block that is empty, or already right."""


def check_writable(array: Any) -> None:
    if not devices.is_array(array):
        raise TypeError(
            f"array is a {type(array).__module__}.{type(array).__name__}, which cannot be filled in place; "
            "pass a NumPy or CuPy array or a Variable. For a new array use .generate(shape), "
            "and for a torch tensor nnparams.interop.torch.fill_"
        )
    if not dtypes.is_float(array.dtype) or not array.dtype.isnative:
        raise TypeError(f"array has dtype {array.dtype}; pass one of {', '.join(dtypes.NAMES)}")
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError("array is read-only; pass a writable one, such as array.copy()")
    if not array.flags.c_contiguous and array.size:
        reach = array.itemsize
        for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if size > 1 and stride < reach:
                raise ValueError(
                    f"array has strides {array.strides}, so its elements may share memory; pass array.copy()"
                )
            reach += stride * (size - 1)
