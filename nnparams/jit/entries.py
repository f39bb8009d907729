"""The entry of a kernel on each device, generated from the kinds of its parameters.

A launch hands over a layout, which is the bytes that stay the same from call to call, and then the
arguments. These are packed in 8-byte words, which every task reads.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from nnparams.jit.control import when
from nnparams.jit.memory import Pointer
from nnparams.jit.parallelism import special_register
from nnparams.jit.tracing import GPU, Target, Trace, tracing, write
from nnparams.jit.values import FLOAT64, INT64, POINTER, UINT64, Type, Value, call

ARRAY, FLOAT, INT, KEY, UNUSED = "array", "float", "int", "key", "unused"
KEY_SIZE = 16
_WORDS = {ARRAY: 1, FLOAT: 1, INT: 1, KEY: KEY_SIZE // 8, UNUSED: 0}

OBJECT_FIELDS = object.__basicsize__  # an ndarray's data pointer and a float's value come first there
_BYTES_DATA = bytes.__basicsize__ - 1
_GLOBAL = Type("p", 64, "ptr addrspace(1)")

BUILTIN = "ptr @kernel(ptr %self, ptr %arguments, i64 %count)"
"""The head of a function that CPython calls as METH_FASTCALL."""
SELF, OBJECTS = Value("%self", POINTER), Pointer(Value("%arguments", POINTER), POINTER)


class Program(NamedTuple):
    """`body(layout, *arguments)`. An array comes as its address, and a key as two words."""

    name: str
    body: Callable[..., None]
    parameters: Sequence[str]
    layout_size: int


def bytes_of(address: Value) -> Pointer:
    """The contents of a `bytes` object, as words."""
    return Pointer(address, INT64).moved(_BYTES_DATA)


def _places(frame: Pointer, parameters: Sequence[str]) -> Iterator[tuple[str, Pointer]]:
    for number, kind in enumerate(parameters):
        yield kind, frame.moved(8 * _frame_words(parameters[:number]))


def _frame_words(parameters: Sequence[str]) -> int:
    return sum(_WORDS[kind] for kind in parameters)


def _run_body(trace: Trace, program: Program, frame: Pointer, layout: Pointer) -> None:
    arguments: list[Any] = []
    for kind, place in _places(frame, program.parameters):
        if kind == ARRAY:
            arguments.append(place[0].cast("inttoptr", _GLOBAL if trace.target.gpu else POINTER))
        elif kind == UNUSED:
            arguments.append(None)
        elif kind == KEY:
            arguments.append((place[0].to(UINT64), place[1].to(UINT64)))
        else:
            arguments.append(place.moved(0, FLOAT64 if kind == FLOAT else INT64)[0])
            arguments[-1].weak = True
    program.body(layout, *arguments)
    write("ret void")


def for_cpu(program: Program, target: Target) -> str:
    """IR for the builtin `kernel(schedule, layout, *arguments)`, which releases the GIL."""
    words = _frame_words(program.parameters)
    with tracing(target) as trace:
        with trace.function("internal void @task(ptr %frame, i64 %task, i64 %tasks) noinline"):
            frame = Pointer(Value("%frame", POINTER), INT64)
            trace.task, trace.tasks = Value("%task", INT64), Value("%tasks", INT64)
            _run_body(trace, program, frame, Pointer(frame.moved(0, POINTER)[words], INT64))
        with trace.function(BUILTIN):
            schedule, frame = bytes_of(OBJECTS[0]), Pointer.to_stack(INT64, words + 1)
            frame[words] = bytes_of(OBJECTS[1]).as_integer()
            for number, (kind, place) in enumerate(_places(frame, program.parameters), 2):
                if kind == INT:
                    place[0] = call("PyLong_AsUnsignedLongLongMask", INT64, OBJECTS[number])
                elif kind == KEY:
                    place.copy_from(bytes_of(OBJECTS[number]), KEY_SIZE)
                elif kind != UNUSED:
                    place[0] = Pointer(OBJECTS[number], INT64).load(OBJECT_FIELDS)
            state, dispatcher = call("PyEval_SaveThread", POINTER), schedule[0]
            with when(dispatcher == 0):
                write(f"call void @task({frame.address}, i64 0, i64 1)")
            with when(dispatcher != 0):
                share_out = dispatcher.cast("inttoptr", POINTER).text
                write(f"call void {share_out}({schedule.address}, ptr @task, {frame.address})")
            call("PyEval_RestoreThread", None, state)
            call("Py_IncRef", None, SELF)
            write(f"ret {SELF}")  # which is None
    return trace.text()


def record_size(program: Program) -> int:
    return 8 * _frame_words(program.parameters) + program.layout_size


def for_gpu(program: Program) -> str:
    """IR for a kernel of one by-value record, so that a launch copies nothing from the host."""
    head = f"ptx_kernel void @kernel(ptr byval([{record_size(program)} x i8]) align 8 %record) convergent"
    with tracing(GPU) as trace, trace.function(head):
        frame = Pointer(Value("%record", POINTER), INT64)
        trace.task, trace.tasks = special_register("ctaid"), special_register("nctaid")
        _run_body(trace, program, frame, frame.moved(8 * _frame_words(program.parameters)))
    return trace.text()


_PACKERS: dict[str, Callable[[Any], bytes]] = {
    ARRAY: lambda array: struct.pack("=Q", array.data.ptr),
    FLOAT: struct.Struct("=d").pack,
    INT: lambda number: struct.pack("=Q", number % 2**64),
    KEY: bytes,
    UNUSED: lambda _: b"",
}


def record(program: Program, layout: bytes, arguments: Sequence[Any]) -> bytes:
    return b"".join(
        [*(_PACKERS[kind](x) for kind, x in zip(program.parameters, arguments, strict=True)), layout]
    )
