"""A kernel's numbers. Each operator writes one instruction, which is exact or correctly rounded.

A value is one number, or on the CPU a vector of lanes. Formulas need not know which: a single number
spreads over the lanes that it meets.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnparams.jit.tracing import current, write


class Type(NamedTuple):
    kind: str  # NumPy's letter, or "p" for a pointer
    bits: int
    ir: str

    def of(self, lanes: int) -> str:
        return self.ir if lanes == 1 else f"<{lanes} x {self.ir}>"

    def suffix(self, lanes: int) -> str:
        """How the names of LLVM's intrinsics spell it."""
        return f"v{lanes}" * (lanes > 1) + f"{'f' if self.kind == 'f' else 'i'}{self.bits}"


def integer(bits: int, kind: str = "i") -> Type:
    return Type(kind, bits, f"i{bits}")


BOOL, POINTER = integer(1, "b"), Type("p", 64, "ptr")
INT32, INT64, UINT32, UINT64 = integer(32), integer(64), integer(32, "u"), integer(64, "u")
FLOAT32, FLOAT64 = Type("f", 32, "float"), Type("f", 64, "double")
REALS = {32: FLOAT32, 64: FLOAT64}

Operand = Any
"""A `Value`, or a Python number."""

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "p": 3}


def _operator(function: Callable[[Operand, Operand], "Value"]) -> tuple[Any, Any]:
    return function, lambda a, b: function(b, a)


def _instruction(**by_kind: str) -> Callable[[Operand, Operand], "Value"]:
    def apply(a: Operand, b: Operand) -> "Value":
        if not (type(a) is type(b) is Value and (a.type, a.lanes, a.weak) == (b.type, b.lanes, b.weak)):
            a, b = unify(a, b)
        opcode = by_kind.get(a.type.kind)
        if opcode is None:
            raise TypeError(f"{[*by_kind.values()][-1]} is not defined on {a.type.ir}; convert with .to()")
        return emit(BOOL if "cmp" in opcode else a.type, a.lanes, f"{opcode} {a}, {b.text}", a, b)

    return apply


def _comparison(name: str) -> Any:
    return _instruction(f=f"fcmp o{name}", i=f"icmp s{name}", u=f"icmp u{name}")


def _bitwise(name: str) -> Callable[[Operand, Operand], "Value"]:
    return _instruction(b=name, i=name, u=name)


_plus, _minus, _times = (_instruction(f=f"f{name}", i=name, u=name) for name in ("add", "sub", "mul"))
_over, _truncated = _instruction(f="fdiv"), _instruction(i="sdiv", u="udiv")


def _add(a: Operand, b: Operand) -> "Value":
    total = _plus(a, b)
    for one, other in (a, b), (b, a):
        if isinstance(one, Value) and one.step and lanes_of(other) == 1 and total.type == one.type:
            total.first, total.step = one.first + other, one.step
    return total


def _subtract(a: Operand, b: Operand) -> "Value":
    return a + -b if isinstance(a, Value) and a.step else _minus(a, b)


def _multiply(a: Operand, b: Operand) -> "Value":
    product = _times(a, b)
    for one, other in (a, b), (b, a):
        if isinstance(one, Value) and one.step and isinstance(other, int):
            product.first, product.step = one.first * other, one.step * other
    return product


def _divide(a: Operand, b: Operand) -> "Value":
    a, b = unify(a, b)
    return _over(a if a.type.kind == "f" else a * 1.0, b)


def _floor_divide(a: Operand, b: Operand) -> "Value":
    a, b = unify(a, b)
    quotient = _truncated(a, where(b == 0, 1, b))  # lanes that are masked off hold 0, and must not trap
    return quotient if quotient.type.kind == "u" else quotient - ((quotient * b != a) & ((a ^ b) < 0))


class Value:
    """The result of an instruction.

    A `weak` value stands for a Python number, and takes the width of what it meets, as in NumPy.
    Lanes that are known to rise evenly have a `first` and a `step`, so that they load as one vector.
    `needs` is a set of bits, passed from operands to results, by which a driver learns what depends on what.
    """

    __slots__ = ("first", "lanes", "needs", "step", "text", "type", "weak")
    __array_ufunc__ = None  # a NumPy scalar on the left defers to us

    def __init__(self, text: str, type: Type, lanes: int = 1, weak: bool = False, needs: int = 0) -> None:
        self.text, self.type, self.lanes, self.weak, self.needs = text, type, lanes, weak, needs
        self.first: Any = None
        self.step = 0

    def __str__(self) -> str:
        return f"{self.type.of(self.lanes)} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known until it runs; use where() or when(), and & | ~")

    __add__, __radd__ = _operator(_add)
    __sub__, __rsub__ = _operator(_subtract)
    __mul__, __rmul__ = _operator(_multiply)
    __truediv__, __rtruediv__ = _operator(_divide)
    __floordiv__, __rfloordiv__ = _operator(_floor_divide)
    __mod__, __rmod__ = _operator(lambda a, b: a - a // b * b)
    __and__, __rand__ = _operator(_bitwise("and"))
    __or__, __ror__ = _operator(_bitwise("or"))
    __xor__, __rxor__ = _operator(_bitwise("xor"))
    __lshift__, __rlshift__ = _operator(_instruction(i="shl", u="shl"))
    __rshift__, __rrshift__ = _operator(_instruction(i="ashr", u="lshr"))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    __eq__: Any = _instruction(f="fcmp oeq", i="icmp eq", u="icmp eq", b="icmp eq")
    __ne__: Any = _instruction(f="fcmp une", i="icmp ne", u="icmp ne", b="icmp ne")

    def __neg__(self) -> "Value":
        return emit(self.type, self.lanes, f"fneg {self}", self) if self.type.kind == "f" else 0 - self

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self) if self.type.kind == "f" else where(self < 0, -self, self)

    def __invert__(self) -> "Value":
        return self ^ (True if self.type == BOOL else -1)

    def to(self, type: Type) -> "Value":
        """The nearest value of `type`. Integers wrap, and a float is cut towards zero."""
        own = self.type
        if own == type or own.ir == type.ir:
            return Value(self.text, type, self.lanes, needs=self.needs) if self.weak or own != type else self
        if type == BOOL:
            return self != 0
        if own.kind == "f":
            opcode = ("fpext" if own.bits < type.bits else "fptrunc") if type.kind == "f" else None
            opcode = opcode or ("fptosi" if type.kind == "i" else "fptoui")
        elif type.kind == "f":
            opcode = "sitofp" if own.kind == "i" else "uitofp"
        else:
            opcode = "trunc" if own.bits > type.bits else "sext" if own.kind == "i" else "zext"
        return self.cast(opcode, type)

    def view(self, type: Type) -> "Value":
        """The same bits, as another type of the same width."""
        return self.cast("bitcast", type)

    def cast(self, opcode: str, type: Type) -> "Value":
        result = emit(type, self.lanes, f"{opcode} {self} to {type.of(self.lanes)}", self)
        result.weak = False
        return result


def emit(type: Type, lanes: int, instruction: str, *operands: Value) -> Value:
    trace = current()
    result = Value(trace.name(), type, lanes, weak=bool(operands))
    trace.lines.append(f"{result.text} = {instruction}")
    for operand in operands:
        result.weak &= operand.weak
        result.needs |= operand.needs
    return result


def constant(number: Any, type: Type, lanes: int = 1) -> Value:
    if type.kind == "f":  # LLVM spells either width as a double's bits
        text = "0x" + struct.pack(">d", np.float32(number) if type.bits == 32 else number).hex()
    else:
        text = str(int(number) % (1 << type.bits))
    return Value(text if lanes == 1 else f"splat ({type.ir} {text})", type, lanes)


def lanes_of(operand: Operand) -> int:
    return operand.lanes if isinstance(operand, Value) else 1


def type_of(operand: Operand) -> Type:
    if isinstance(operand, Value):
        return operand.type
    return BOOL if isinstance(operand, bool) else INT64 if isinstance(operand, int | np.integer) else FLOAT64


def coerce(operand: Operand, type: Type, lanes: int = 1) -> Value:
    """`operand` as `type`, in at least so many lanes."""
    if not isinstance(operand, Value):
        return constant(operand, type, lanes)
    value = operand.to(type)
    if value.lanes >= lanes:
        return value
    return shuffle(emit(type, 2, f"insertelement {type.of(2)} poison, {value}, i32 0", value), [0] * lanes)


def _claim(operand: Operand) -> tuple[int, bool, int, str]:
    kind, bits, _ = type_of(operand)
    return _RANKS[kind], isinstance(operand, Value) and not operand.weak, bits, kind


def unify(*operands: Operand) -> list[Value]:
    """The operands in one type: of the highest kind among them, and the widest that is not weak."""
    leader = max(operands, key=_claim)
    common, lanes = type_of(leader), max(map(lanes_of, operands))
    values = [coerce(operand, common, lanes) for operand in operands]
    if isinstance(leader, Value) and not leader.weak:
        return values
    return [Value(x.text, common, lanes, True, x.needs) for x in values]


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` where `condition` holds, and `b` elsewhere. Both are computed."""
    a, b = unify(a, b)
    lanes, weak = max(a.lanes, lanes_of(condition)), a.weak
    condition, a, b = coerce(condition, BOOL), coerce(a, a.type, lanes), coerce(b, b.type, lanes)
    result = emit(a.type, lanes, f"select {condition}, {a}, {b}", condition, a, b)
    result.weak = weak
    return result


def call(name: str, result: Type | None, *arguments: Value, lanes: int = 1) -> Any:
    """Call an intrinsic or a function of the process."""
    returned = result.of(lanes) if result else "void"
    current().define(f"declare {returned} @{name}({', '.join(x.type.of(x.lanes) for x in arguments)})")
    instruction = f"call {returned} @{name}({', '.join(map(str, arguments))})"
    return emit(result, lanes, instruction, *arguments) if result else write(instruction)


def intrinsic(name: str, *operands: Operand) -> Value:
    values = unify(*operands)
    type, lanes = values[0].type, values[0].lanes
    return call(f"llvm.{name}.{type.suffix(lanes)}", type, *values, lanes=lanes)


def shuffle(value: Value, order: Sequence[int], other: Value | None = None) -> Value:
    """The lanes that `order` numbers, out of those of `value` and then `other`."""
    if len(order) == 1:
        return emit(value.type, 1, f"extractelement {value}, i32 {order[0]}", value)
    other = value if other is None else other
    listed = f"{INT32.of(len(order))} <{', '.join(f'i32 {lane}' for lane in order)}>"
    return emit(value.type, len(order), f"shufflevector {value}, {other}, {listed}", value, other)


def interleave(a: Value, b: Value) -> Value:
    """`a[0], b[0], a[1], b[1], ...`"""
    if a.lanes == 1:
        half = coerce(a, a.type, 2)
        return emit(a.type, 2, f"insertelement {half}, {b}, i32 1", a, b)
    return shuffle(a, [lane + side for lane in range(a.lanes) for side in (0, a.lanes)], b)


def halves(value: Value) -> tuple[Value, Value]:
    middle = value.lanes // 2
    return shuffle(value, range(middle)), shuffle(value, range(middle, value.lanes))


def consecutive(first: Operand, lanes: int) -> Value:
    """`first, first + 1, ...`"""
    ramp = Value(f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>", INT64, lanes)
    ramp.first, ramp.step = constant(0, INT64), 1
    return ramp + first
