"""The machine operations that kernels are made of. Each is exact or correctly rounded.

numba widens mixed arithmetic to 64 bits, so these take their width from their first argument. That
lets one sampler serve float32, with 32-bit words, and float64, with 64-bit ones.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nnparams.random.kernels.coefficients import Polynomial
from nnparams.random.kernels.lowering import Function, inlined

_REAL = {32: types.float32, 64: types.float64}
_SIGNED = {32: types.int32, 64: types.int64}
_GLOBAL_MEMORY = 1  # NVPTX's address space


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    kind = arguments[0].type
    callee = builder.module.declare_intrinsic(name, [kind], ir.FunctionType(kind, [kind] * len(arguments)))
    return builder.call(callee, arguments)


def _first(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return arguments[0]


def _reinterpret(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def like(_: Any, model: Any, value: Any) -> Any:
    """`value` converted to the type of `model`."""
    return model(model, value), lambda context, builder, _, args: context.cast(builder, args[1], value, model)


@intrinsic
def by_width(_: Any, model: Any, narrow: Any, wide: Any) -> Any:
    """`narrow` if `model` has 32 bits and `wide` if it has 64, converted to the type of `model`."""
    position, kind = (1, narrow) if model.bitwidth == 32 else (2, wide)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[position], kind, model)

    return model(model, narrow, wide), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a × b + c`, rounded once."""
    return a(a, a, a), lambda _, builder, __, args: _call(builder, "llvm.fma", *args)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    """The instruction: `math.sqrt` would call libm, which a GPU does not have."""
    return x(x), lambda _, builder, __, args: _call(builder, "llvm.sqrt", *args)


@intrinsic
def signed(_: Any, word: Any) -> Any:
    return _SIGNED[word.bitwidth](word), _first


@intrinsic
def to_real(_: Any, integer: Any) -> Any:
    """The nearest float of the same width."""
    real = _REAL[integer.bitwidth]
    return real(integer), lambda context, builder, _, args: context.cast(builder, args[0], integer, real)


@intrinsic
def to_bits(_: Any, real: Any) -> Any:
    return _SIGNED[real.bitwidth](real), _reinterpret


@intrinsic
def from_bits(_: Any, integer: Any) -> Any:
    return _REAL[integer.bitwidth](integer), _reinterpret


@inlined
def smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inlined
def larger(a: Any, b: Any) -> Any:
    return a if a > b else b


def horner(polynomial: Polynomial) -> Function:
    """A kernel function that evaluates `polynomial` by fused multiply-adds."""

    @intrinsic
    def evaluate(_: Any, x: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (point,) = arguments
            total, *rest = map(point.type, np.array(getattr(polynomial, x.name), x.name).tolist())
            for coefficient in rest:
                total = _call(builder, "llvm.fma", total, point, coefficient)
            return total

        return x(x), emit

    return evaluate


def stack_array(length: int) -> Function:
    """A kernel function that gives a pointer to `length` uninitialised items of a type."""

    @intrinsic
    def allocate(_: Any, kind: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            with builder.goto_entry_block():
                memory = builder.alloca(context.get_value_type(kind.instance_type), length)
            memory.align = 64
            return memory

        return types.CPointer(kind.instance_type)(kind), emit

    return allocate


@intrinsic
def offset(_: Any, pointer: Any, size: Any, kind: Any) -> Any:
    """A pointer to `kind`, `size` bytes past `pointer`."""
    result = types.CPointer(kind.instance_type)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        moved = builder.gep(builder.bitcast(arguments[0], cgutils.voidptr_t), [arguments[1]])
        return builder.bitcast(moved, context.get_value_type(result))

    return result(pointer, types.int64, kind), emit


@intrinsic
def address(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda _, builder, __, args: builder.ptrtoint(args[0], ir.IntType(64))


@intrinsic
def copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy `size` bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cgutils.raw_memcpy(builder, *arguments, itemsize=1)
        return context.get_dummy_value()

    return types.void(target, source, types.int64), emit


@intrinsic
def store_block(_: Any, pointer: Any, values: Any) -> Any:
    """One aligned store of four items to a GPU's memory, which needs it to reach its bandwidth."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.Constant(ir.VectorType(arguments[1].type.element, 4), ir.Undefined)
        for lane in range(4):
            item = builder.extract_value(arguments[1], lane)
            vector = builder.insert_element(vector, item, ir.IntType(32)(lane))
        target = builder.addrspacecast(arguments[0], vector.type.as_pointer(_GLOBAL_MEMORY))
        builder.store(vector, target, align=values.dtype.bitwidth // 2)
        return context.get_dummy_value()

    return types.void(pointer, values), emit
