"""The two levels of parallel work, which mean the same on both devices.

| | CPU | GPU |
|---|---|---|
| `parallel` | threads | teams (CUDA's blocks) |
| `lanes` | a vector's lanes | a team's threads |
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from nnparams.jit.control import Cell, as_long_as, loop, when
from nnparams.jit.maths import maximum, minimum
from nnparams.jit.memory import Pointer
from nnparams.jit.tracing import current, write
from nnparams.jit.values import (
    INT32,
    INT64,
    UINT32,
    UINT64,
    Operand,
    Type,
    Value,
    call,
    coerce,
    consecutive,
    constant,
    emit,
    halves,
)

LANES = 16  # on every CPU, since the order of a sum follows it
LARGEST_TEAM = 256

_SHARED = Value("@shared", Type("p", 64, "ptr addrspace(3)"))


def special_register(name: str) -> Value:
    return call(f"llvm.nvvm.read.ptx.sreg.{name}.x", UINT32).to(INT64)


def _barrier() -> None:
    # The intrinsic's name depends on LLVM's version, and the instruction's does not.
    write('call void asm sideeffect "bar.sync 0;", "~{memory}"() convergent')


def divide(a: Operand, b: Operand) -> tuple[Value, Value]:
    """`divmod` of numbers that are not negative, which is cheaper."""
    quotient = (coerce(a, UINT64) // b).to(INT64)
    if isinstance(b, Value) and quotient.lanes == 1 and not current().target.gpu:
        # LLVM would work out all that follows from it at each turn of the innermost loop. This hides it.
        quotient = emit(INT64, 1, f'call i64 asm "", "=r,0"({quotient}) memory(none)', quotient)
    return quotient, a - quotient * b


def unravel(position: Value, extents: Sequence[Operand]) -> tuple[Value, ...]:
    """The indices of a position in row-major order."""
    inner = []
    for extent in extents[:0:-1]:
        position, index = divide(position, extent)
        inner.append(index)
    return (position, *inner[::-1])[: len(extents)]


def parallel(*extents: Operand) -> Iterator[tuple[Value, ...]]:
    """A kernel's outermost loop, over tuples of indices. No turn may touch what another writes."""
    trace, count = current(), math.prod(extents)
    if trace.target.gpu:
        positions = loop(trace.task, count, trace.tasks)
    else:
        positions = loop(*(divide(count * (trace.task + end), trace.tasks)[0] for end in (0, 1)))
    for position in positions:
        yield unravel(position, extents)


def lanes(start: Operand, stop: Operand = None, width: int = LANES) -> Iterator[Value]:
    """A `range` whose turns run side by side. No turn may touch what another writes."""
    trace = current()
    if trace.lanes:
        raise RuntimeError("loops over lanes cannot nest; make the inner one a loop()")
    if stop is None:
        start, stop = 0, start
    if trace.target.gpu:
        with trace.setting(lanes=1):
            yield from loop(start + special_register("tid"), stop, special_register("ntid"))
        _barrier()
        return
    left = coerce(stop - start, INT64) & (width - 1)
    with trace.setting(lanes=width):
        for first in loop(start, stop - left, width):
            yield consecutive(first, width)
        mask = consecutive(0, width).to(INT32) < left.to(INT32)
        with when((left > 0) & (stop > start)), trace.setting(mask=mask):
            yield consecutive(stop - left, width)


@contextlib.contextmanager
def once() -> Iterator[None]:
    """Outside a loop over lanes, a team's threads all do the same. Only one of them runs this block."""
    trace = current()
    if trace.lanes or not trace.target.gpu:
        yield
        return
    _barrier()
    with when(special_register("tid") == 0):
        yield
    _barrier()


class Reduction:
    """A running sum or extreme, in a fixed order.

    Made outside a loop over lanes and added to inside, it gives one result. Made inside, it gives one
    for each lane.
    """

    def __init__(self, combine: Callable[[Value, Value], Value], identity: Value) -> None:
        trace = current()
        self._combine, self._joins_lanes = combine, not trace.lanes
        self.partial = Cell(identity, lanes=trace.lanes or (1 if trace.target.gpu else LANES))

    @classmethod
    def sum(cls, type: Type) -> "Reduction":
        return cls(lambda a, b: a + b, constant(0, type))

    @classmethod
    def max(cls, type: Type) -> "Reduction":
        return cls(maximum, constant(_limits(type)[0], type))

    @classmethod
    def min(cls, type: Type) -> "Reduction":
        return cls(minimum, constant(_limits(type)[1], type))

    def add(self, value: Operand) -> None:
        self.partial.value = self._combine(self.partial.value, coerce(value, self.partial.type))

    def result(self) -> Value:
        value = self.partial.value
        if self._joins_lanes and current().target.gpu:
            return self._of_team(value)
        while self._joins_lanes and value.lanes > 1:
            value = self._combine(*halves(value))
        return value

    def _of_team(self, value: Value) -> Value:
        current().define(f"@shared = internal addrspace(3) global [{LARGEST_TEAM} x i64] undef, align 8")
        shared, member = Pointer(_SHARED, value.type), special_register("tid")
        shared[member], reach = value, Cell(special_register("ntid") >> 1)
        _barrier()
        with as_long_as(lambda: reach.value > 0):
            with when(member < reach.value):
                shared[member] = self._combine(shared[member], shared[member + reach.value])
            reach.value >>= 1
            _barrier()
        total = shared[0]
        _barrier()
        return total


def _limits(type: Type) -> tuple[float, float]:
    if type.kind == "f":
        return -math.inf, math.inf
    lowest = -(1 << type.bits - 1) if type.kind == "i" else 0
    return lowest, lowest + (1 << type.bits) - 1
