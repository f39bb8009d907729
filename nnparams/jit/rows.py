"""Reductions inside a formula, and the passes over a row that they make it take.

A formula is traced once for each pass. A reduction whose turn has come is added to, one that is finished
gives its result, and a later one gives a placeholder, on which only dead code depends.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from nnparams.jit import formats
from nnparams.jit.calls import Layout, Parameter, Static
from nnparams.jit.control import loop
from nnparams.jit.entries import FLOAT, INT, KEY
from nnparams.jit.maths import at_least, at_most
from nnparams.jit.parallelism import LANES, Reduction, divide, lanes, parallel, unravel
from nnparams.jit.tracing import GPU, current, tracing
from nnparams.jit.values import FLOAT64, INT64, UINT64, Operand, Type, Value, coerce, constant, type_of
from nnparams.jit.views import View
from nnparams.scopes import scoped

PIECE = 4096  # elements of an elementwise row that make one turn of the parallel loop
_TERMS = 128  # a lane adds this many in its own type, and then passes their sum to a float64
_ALONG_ROW = 1  # the bit of `Value.needs`; each reduction has one of those above it


class Index(Static):
    value: int | None


@functools.cache  # a plan is found by the argument's identity
def indices(axis: int | None = None) -> Static:
    """An argument that gives each element its index along `axis`, or else its row-major position."""
    return Index(axis)


class _Row(NamedTuple):
    reduce: Callable[[str, Value], Value]
    size: Value


_row: ContextVar[_Row] = ContextVar("nnparams.row")


def row_sum(x: Operand) -> Value:
    type = type_of(x)
    return _row.get().reduce("sum", coerce(x, type if type.kind == "f" else INT64))


def row_max(x: Value) -> Value:
    return _row.get().reduce("max", x)


def row_min(x: Value) -> Value:
    return _row.get().reduce("min", x)


def row_size() -> Value:
    return _row.get().size


def row_mean(x: Value) -> Value:
    return row_sum(x) / row_size()


class Quantity(NamedTuple):
    """A reduction or a result of a formula, and the first pass in which its value is known."""

    kind: str
    type: Type
    stage: int


class Schedule(NamedTuple):
    reductions: tuple[Quantity, ...]
    results: tuple[Quantity, ...]  # of the kind "element" or "row"
    is_tuple: bool


class Formula(NamedTuple):
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    along_row: tuple[bool, ...]  # whether each argument changes along a row

    def run(self, row: _Row, arguments: Sequence[Any]) -> Any:
        with scoped(_row, row):
            return self.function(*arguments, **dict(self.options))

    def schedule(self, parameters: Sequence[Parameter]) -> Schedule:
        reductions: list[Quantity] = []

        def quantity(kind: str, x: Operand) -> Quantity:
            needs = getattr(x, "needs", 0)
            earlier = [other.stage + 1 for bit, other in enumerate(reductions, 1) if needs >> bit & 1]
            return Quantity(kind, type_of(x), max(earlier, default=0))

        def reduce(kind: str, x: Value) -> Value:
            reductions.append(quantity(kind, x))
            return Value("poison", x.type, needs=1 << len(reductions))

        with tracing(GPU):
            given = list(map(_placeholder, parameters, self.along_row))
            returned = self.run(_Row(reduce, _placeholder(INT, False)), given)
        results = [
            quantity("element" if getattr(x, "needs", 0) & _ALONG_ROW else "row", x)
            for x in _listed(returned)
        ]
        return Schedule(tuple(reductions), tuple(results), isinstance(returned, tuple))


def _listed(returned: Any) -> tuple[Operand, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _placeholder(parameter: Parameter, along_row: bool) -> Any:
    if isinstance(parameter, Layout):
        type = formats.WORKING[parameter.dtype] if parameter.in_memory else INT64
        return Value("poison", type, needs=_ALONG_ROW * along_row)
    if isinstance(parameter, Static):
        return parameter.value
    if parameter == KEY:
        return (Value("poison", UINT64),) * 2
    return Value("poison", FLOAT64 if parameter == FLOAT else INT64, weak=True)


class Walk(NamedTuple):
    """The kernel of a formula. Its arrays share a shape: `kept` axes, and then those of a row.

    Lanes lie along the last axis of the row or, `across` rows, along the last of the kept axes.
    """

    formula: Formula
    schedule: Schedule
    kept: int
    across: bool
    width: int

    def __call__(self, *given: Any) -> None:
        count = len(self.formula.along_row)
        arguments, outputs = given[:count], given[count:]
        *outer, last = kept = outputs[0].shape[: self.kept]
        if not self.across:
            for index in parallel(*kept):
                self._row(index, arguments, outputs)
            return
        piece, skew = (self.width, 0) if len(outputs[0].shape) > self.kept else (PIECE, _skew(outputs[0]))
        for *outside, number in parallel(*outer, divide(last + skew + piece - 1, piece)[0]):
            start = number * piece - skew
            for i in lanes(at_least(start, 0), at_most(start + piece, last), self.width):
                self._row((*outside, i), arguments, outputs)

    def _row(self, index: tuple[Value, ...], arguments: Sequence[Any], outputs: Sequence[View]) -> None:
        reductions, results, _ = self.schedule
        extents = outputs[0].shape[self.kept :]
        start = (*index, *(0 for _ in extents))
        size = coerce(math.prod(extents), INT64)
        size = Value(size.text, INT64, weak=True)
        known = [constant(1, reduction.type) for reduction in reductions]
        varying = [number for number, along_row in enumerate(self.formula.along_row) if along_row]
        constants = [
            x[start] if isinstance(x, View) and number not in varying else x
            for number, x in enumerate(arguments)
        ]

        def evaluate(place: tuple[Any, ...] | None, partials: dict[int, Reduction]) -> tuple[Operand, ...]:
            numbers = iter(range(len(known)))

            def reduce(kind: str, x: Value) -> Value:
                number = next(numbers)
                if number in partials:
                    partials[number].add(x)
                return known[number]

            loaded = list(constants)
            for number in varying:
                view = arguments[number]
                loaded[number] = view[place] if place else constant(1, view.type)
            return _listed(self.formula.run(_Row(reduce, size), loaded))

        def store(kind: str, place: tuple[Any, ...], values: Sequence[Operand]) -> None:
            for output, result, value in zip(outputs, results, values, strict=True):
                if result.kind == kind:
                    output[place] = value

        # Elements are written in the last pass, so that an output may be an input.
        stages = [quantity.stage for quantity in (*reductions, *results) if quantity.kind != "row"]
        passes = max(stages, default=-1) + 1
        for stage in range(passes):
            due = {number: quantity for number, quantity in enumerate(reductions) if quantity.stage == stage}
            totals = {number: _start(quantity, wide=True) for number, quantity in due.items()}
            for stretch in self._stretches(extents):
                partials = {number: _start(quantity, wide=False) for number, quantity in due.items()}
                for within in stretch:
                    values = evaluate((*index, *within), partials)
                    if stage == passes - 1:
                        store("element", (*index, *within), values)
                for number, partial in partials.items():
                    totals[number].add(partial.partial.value)
            for number, total in totals.items():
                known[number] = total.result().to(due[number].type)
        if any(result.kind == "row" for result in results):
            store("row", start, evaluate(None, {}))

    def _stretches(self, extents: Sequence[Value]) -> Iterator[Iterator[tuple[Value, ...]]]:
        """A row's indices, in stretches that are short enough to sum in float32."""
        *outer, last = extents
        length = _TERMS * (1 if self.across else LANES)
        for position in loop(math.prod(outer)):
            outside = unravel(position, outer)
            for begin in loop(0, last, length):
                inner = (loop if self.across else lanes)(begin, at_most(begin + length, last))
                yield ((*outside, i) for i in inner)


def _start(quantity: Quantity, wide: bool) -> Reduction:
    widened = wide and quantity.kind == "sum" and quantity.type.kind == "f"
    return getattr(Reduction, quantity.kind)(FLOAT64 if widened else quantity.type)


def _skew(out: View) -> Operand:
    """How far `out` starts past a cache line, in whole blocks of four. A store across lines costs two."""
    return 0 if current().target.gpu else (out.pointer.as_integer() & 63) // out.pointer.itemsize & -4
