"""Run-time control flow. A Python loop or `if` in a kernel runs while it is traced, and so unrolls."""

import contextlib
from collections.abc import Callable, Iterator

from nnparams.jit.tracing import current, write
from nnparams.jit.values import (
    BOOL,
    INT64,
    POINTER,
    Operand,
    Type,
    Value,
    call,
    coerce,
    emit,
    lanes_of,
    type_of,
    where,
)


def on_stack(type: Type, count: int = 1, lanes: int = 1) -> Value:
    trace = current()
    address = Value(trace.name(), POINTER)
    trace.prologue.append(f"{address.text} = alloca {type.of(lanes)}, i32 {count}, align 64")
    return address


class Cell:
    """A variable: the only way for a value to leave a `loop` or a `when`."""

    def __init__(self, initial: Operand, type: Type | None = None, lanes: int | None = None) -> None:
        self.type, self.lanes = type or type_of(initial), lanes or max(current().lanes, lanes_of(initial))
        self._address, self._needs = on_stack(self.type, lanes=self.lanes), 0
        self._store(initial)

    def _store(self, operand: Operand) -> None:
        value = coerce(operand, self.type, self.lanes)
        if value.lanes != self.lanes:
            raise TypeError("a Cell made outside a loop over lanes holds one number; use a Reduction")
        self._needs |= value.needs
        write(f"store {value}, {self._address}")

    @property
    def value(self) -> Value:
        value = emit(self.type, self.lanes, f"load {self.type.of(self.lanes)}, {self._address}")
        value.needs = self._needs
        return value

    @value.setter
    def value(self, operand: Operand) -> None:
        mask = current().mask
        self._store(operand if mask is None or self.lanes == 1 else where(mask, operand, self.value))


def _label(name: str) -> None:
    write(f"{name[1:]}:")


@contextlib.contextmanager
def _branch(condition: Value, then: str | None = None) -> Iterator[None]:
    inside, after = current().name(), current().name()
    if condition.lanes > 1:
        condition = call(f"llvm.vector.reduce.or.v{condition.lanes}i1", BOOL, condition)
    write(f"br {condition}, label {inside}, label {after}")
    _label(inside)
    yield
    write(f"br label {then or after}")
    _label(after)


@contextlib.contextmanager
def when(condition: Operand) -> Iterator[None]:
    """A block whose loads, stores and assignments happen only where `condition` holds."""
    trace, condition = current(), coerce(condition, BOOL)
    if condition.lanes == 1:
        with _branch(condition):
            yield
    else:
        mask = condition if trace.mask is None else condition & trace.mask
        with _branch(mask), trace.setting(mask=mask):
            yield


def rarely(condition: Value, compute: Callable[[], Operand], otherwise: Value) -> Value:
    """`where(condition, compute(), otherwise)`, which skips the work when no lane needs it."""
    result = Cell(otherwise, lanes=max(condition.lanes, otherwise.lanes))
    with _branch(condition):
        result._store(where(condition, compute(), otherwise))
    return result.value


@contextlib.contextmanager
def as_long_as(condition: Callable[[], Operand]) -> Iterator[None]:
    """A block that repeats while `condition()`, a single truth value, holds."""
    top = current().name()
    write(f"br label {top}")
    _label(top)
    with _branch(coerce(condition(), BOOL), then=top):
        yield


def loop(start: Operand, stop: Operand = None, step: Operand = 1) -> Iterator[Value]:
    """`range`, upwards, at run time. The body is traced once, and must not `break`."""
    if stop is None:
        start, stop = 0, start
    counter = Cell(start, INT64, lanes=1)
    with as_long_as(lambda: counter.value < stop):
        position = counter.value
        yield position
        counter.value = position + step
