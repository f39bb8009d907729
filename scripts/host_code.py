"""Runs any kernel function on this CPU, so that checks can give it chosen words instead of Philox's."""

import ctypes

import llvmlite.binding as llvm
from numba import types

from nnparams.random.kernels.lowering import compile_module

TWO_POINTERS = """
declare i32 @body(ptr, ptr, ptr, ptr)
define void @fill(ptr %given, ptr %out) {
  %slot = alloca ptr
  call i32 @body(ptr %slot, ptr %slot, ptr %given, ptr %out)
  ret void
}
"""


def load(entry, body, argument_types, c_parameters):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True
    )
    engine = llvm.create_mcjit_compiler(compile_module(entry, body, argument_types, machine), machine)
    engine.finalize_object()
    function = ctypes.CFUNCTYPE(None, *c_parameters)(engine.get_function_address("fill"))
    function.engine = engine  # it owns the machine code
    return function


def on_arrays(body, *dtypes):
    """`body(given, out)`, a kernel function of two pointers, as a function of two arrays."""
    pointers = tuple(types.CPointer(getattr(types, dtype)) for dtype in dtypes)
    function = load(TWO_POINTERS, body, pointers, [ctypes.c_void_p] * 2)
    return lambda given, out: function(given.ctypes.data, out.ctypes.data)
