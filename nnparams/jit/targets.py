"""The two ends of the one source: object code for this CPU, and PTX for any GPU from Turing on."""

import functools
import os
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from nnparams.jit import entries
from nnparams.jit.tracing import Target

GPU = "nvptx64-nvidia-cuda", "sm_75", ""

# Kernels arrive as vectors, so the slowest passes have nothing to add.
_PASSES = {"loop_vectorization": False, "slp_vectorization": False, "loop_unrolling": False}
COMPILER = f"llvmlite {llvmlite.__version__} {llvm.llvm_version_info} {_PASSES}"


@functools.cache
def host() -> tuple[str, str, str]:
    """The triple, name and features of the CPU to compile for."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu = os.environ.get("NUMBA_CPU_NAME", "").lower()
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if cpu else llvm.get_host_cpu_features().flatten())
    return llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features


def host_target() -> Target:
    triple, cpu, listed = host()
    features = listed.split(",")
    if not triple.startswith("x86"):
        return Target(False, 16, converts_float16=triple.startswith(("aarch64", "arm64")))
    # A name alone does not tell the width. Too wide a guess costs little, as LLVM splits vectors.
    wide = "+avx" in features or (not listed and cpu not in ("generic", "x86-64"))
    return Target(False, 64 if "+avx512f" in features else 32 if wide else 16, "+f16c" in features)


def machine_for(triple: str, cpu: str, features: str) -> Any:
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=cpu != GPU[1])


def optimised(ir: str, machine: Any) -> Any:
    module = llvm.parse_assembly(ir)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    for name, value in _PASSES.items():
        setattr(options, name, value)
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def ptx(program: entries.Program) -> bytes:
    """Needs neither a GPU nor the CUDA toolkit."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = machine_for(*GPU)
    return machine.emit_assembly(optimised(entries.for_gpu(program), machine)).encode()


def assembly(program: entries.Program) -> str:
    """What the CPU would run, for people to read."""
    machine = machine_for(*host())
    return machine.emit_assembly(optimised(entries.for_cpu(program, host_target()), machine))
