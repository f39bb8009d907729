"""Loads and stores. Nothing here checks bounds."""

from nnparams.jit.control import on_stack
from nnparams.jit.tracing import current, write
from nnparams.jit.values import (
    BOOL,
    INT32,
    INT64,
    Operand,
    Type,
    Value,
    call,
    coerce,
    constant,
    emit,
    lanes_of,
)


class Pointer:
    """Items of one type, indexed as in C. An index with lanes moves a vector, under the current mask."""

    def __init__(self, address: Value, type: Type) -> None:
        self.address, self.type, self.itemsize = address, type, type.bits // 8

    @classmethod
    def to_stack(cls, type: Type, count: int) -> "Pointer":
        return cls(on_stack(type, count), type)

    def moved(self, size: Operand, type: Type | None = None) -> "Pointer":
        """The pointer `size` bytes on."""
        size = coerce(size, INT64)
        address = emit(self.address.type, size.lanes, f"getelementptr i8, {self.address}, {size}")
        return Pointer(address, type or self.type)

    def __getitem__(self, index: Operand) -> Value:
        return self.load(index * self.itemsize)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.store(index * self.itemsize, value)

    def as_integer(self) -> Value:
        return self.address.cast("ptrtoint", INT64)

    def _resolve(self, offset: Operand) -> tuple[Value, int, Value | None]:
        """The address, or one for each lane; the lanes; and the mask, if the access takes one."""
        lanes, mask = lanes_of(offset), current().mask
        if lanes == 1:
            return self.moved(offset).address, 1, None
        if offset.step == self.itemsize:
            return self.moved(offset.first).address, lanes, mask
        return self.moved(offset).address, lanes, constant(True, BOOL, lanes) if mask is None else mask

    def _alignment(self) -> int:
        return self.itemsize if current().target.gpu else 1  # NumPy's arrays may start anywhere

    def load(self, offset: Operand) -> Value:
        """The item at `offset` bytes. Lanes that are masked off read as zero."""
        address, lanes, mask = self._resolve(offset)
        if mask is None:
            return emit(self.type, lanes, f"load {self.type.of(lanes)}, {address}, align {self._alignment()}")
        name = _masked("load" if address.lanes == 1 else "gather", self.type, lanes, address)
        return call(
            name, self.type, address, constant(1, INT32), mask, constant(0, self.type, lanes), lanes=lanes
        )

    def store(self, offset: Operand, operand: Operand) -> None:
        address, lanes, mask = self._resolve(offset)
        value = coerce(operand, self.type, lanes)
        if value.lanes != lanes:
            raise TypeError("every lane would write the same element; index it by the lane, or reduce first")
        if mask is None:
            write(f"store {value}, {address}, align {self._alignment()}")
        else:
            name = _masked("store" if address.lanes == 1 else "scatter", self.type, lanes, address)
            call(name, None, value, address, constant(1, INT32), mask)

    def store_aligned(self, vector: Value) -> None:
        """One store of a whole vector, to a multiple of its size."""
        write(f"store {vector}, {self.address}, align {vector.lanes * self.itemsize}")

    def copy_from(self, source: "Pointer", size: Operand) -> None:
        """Copy `size` bytes, on the CPU."""
        call(
            "llvm.memcpy.p0.p0.i64",
            None,
            self.address,
            source.address,
            coerce(size, INT64),
            constant(0, BOOL),
        )

    def prefetch(self) -> None:
        """Ask the CPU for this line, which is soon to be written. Any address will do."""
        call("llvm.prefetch.p0", None, self.address, *(constant(flag, INT32) for flag in (1, 3, 1)))


def _masked(operation: str, type: Type, lanes: int, address: Value) -> str:
    return f"llvm.masked.{operation}.{type.suffix(lanes)}.{f'v{lanes}' * (address.lanes > 1)}p0"
