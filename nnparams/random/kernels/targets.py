"""The two ends of the one source: object code for this CPU, and PTX for any GPU from Turing on."""

from typing import Any

import llvmlite.binding as llvm

from nnparams.random.kernels import cpu_loop, cuda_loop
from nnparams.random.kernels.lowering import compile_module


def _module(loop: Any, sampler: str, dtype: str, machine: llvm.TargetMachine) -> Any:
    return compile_module(loop.ENTRY, loop.build(sampler, dtype), loop.ARGUMENTS, machine)


def object_code(sampler: str, dtype: str, machine: llvm.TargetMachine) -> bytes:
    return machine.emit_object(_module(cpu_loop, sampler, dtype, machine))


def ptx(sampler: str, dtype: str) -> bytes:
    """Needs neither a GPU nor the CUDA toolkit."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu="sm_75", opt=3)
    return machine.emit_assembly(_module(cuda_loop, sampler, dtype, machine)).encode()
