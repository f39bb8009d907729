"""Arrays as a kernel sees them."""

from collections.abc import Sequence
from typing import Any

from nnparams.jit import formats
from nnparams.jit.memory import Pointer
from nnparams.jit.parallelism import once
from nnparams.jit.values import INT64, Operand, Value, coerce

POSITIONS = "positions"
"""In place of a dtype: there is no memory, and each element is its own offset."""


def _offset(index: Any, strides: Sequence[Operand]) -> Operand:
    """The sum of products. A stride that is known to be 0 leaves its index out, lanes and all."""
    index = index if isinstance(index, tuple) else (index,)
    if len(index) != len(strides):
        raise IndexError(f"the array has {len(strides)} axes, but was given {len(index)} indices")
    pairs = zip(index, strides, strict=True)
    return sum(i * stride for i, stride in pairs if isinstance(stride, Value) or stride)


class View:
    """An array inside a kernel. It takes one index for each axis, none negative."""

    def __init__(
        self, address: Value, dtype: str, shape: Sequence[Value], strides: Sequence[Operand]
    ) -> None:
        self.pointer = Pointer(address, formats.STORED[dtype])
        self.dtype, self.shape, self.strides = dtype, tuple(shape), tuple(strides)
        self.type = formats.WORKING[dtype]

    def __getitem__(self, index: Any) -> Value:
        return formats.decode(self.pointer.load(_offset(index, self.strides)), self.dtype)

    def __setitem__(self, index: Any, value: Operand) -> None:
        with once():
            self.pointer.store(_offset(index, self.strides), formats.encode(value, self.dtype))


class Positions(View):
    def __init__(self, shape: Sequence[Value], strides: Sequence[Operand]) -> None:
        self.dtype, self.type, self.shape, self.strides = POSITIONS, INT64, tuple(shape), tuple(strides)

    def __getitem__(self, index: Any) -> Value:
        return coerce(_offset(index, self.strides), INT64)
