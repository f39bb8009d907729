"""All that a plan depends on, as a key. Machine code reads it, as Python would outlast a small kernel."""

import functools
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams.jit import entries, loading
from nnparams.jit.control import Cell, loop, when
from nnparams.jit.memory import Pointer
from nnparams.jit.tracing import Target, tracing, write
from nnparams.jit.values import INT32, INT64, POINTER, Value, call, where

# Offsets in NumPy's `PyArrayObject_fields`, which are compiled into every extension, and so are stable.
_NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = 8, 16, 24, 40, 48
_WRITEABLE = 0x400
_TYPE, _LENGTH = -8, 0  # from the end of the object's header


def _visit(put: Callable[[Value], None]) -> None:
    """An array gives its layout, a number its type, bytes their length, and all else its identity."""
    array_type, float_type, int_type, bytes_type = (entries.bytes_of(entries.SELF)[i] for i in range(4))
    for number in loop(Value("%count", INT64)):
        argument = Pointer(entries.OBJECTS[number], INT64)
        fields = argument.moved(entries.OBJECT_FIELDS)
        kind = fields.load(_TYPE)
        known = (kind == array_type) | (kind == float_type) | (kind == int_type) | (kind == bytes_type)
        put(where(known, kind, ~argument.as_integer()))
        with when(kind == bytes_type):
            put(fields.load(_LENGTH))
        with when(kind == array_type):
            ndim = fields.moved(_NDIM, INT32)[0]
            put(fields.load(_DTYPE))
            put(ndim | fields.moved(_FLAGS, INT32)[0] & _WRITEABLE)
            for axis in loop(ndim):
                for field in _SHAPE, _STRIDES:
                    put(Pointer(fields.moved(field, POINTER)[0], INT64)[axis])


def _ir(target: Target) -> str:
    with tracing(target) as trace, trace.function(entries.BUILTIN):
        size = Cell(0)

        def count(word: Value) -> None:
            size.value += 1

        def put(word: Value) -> None:
            entries.bytes_of(result)[size.value] = word
            count(word)

        _visit(count)
        result = call("PyBytes_FromStringAndSize", POINTER, Value("null", POINTER), 8 * size.value)
        size.value = 0
        with when(result.cast("ptrtoint", INT64) != 0):
            _visit(put)
        write(f"ret {result}")
    return trace.text()


@functools.cache
def reader() -> Callable[..., Any]:
    """A function of any arguments. Its keys hold addresses, so keep their dtypes and constants alive."""
    return loading.builtin("signature", _ir, struct.pack("=4Q", *map(id, (np.ndarray, float, int, bytes))))
