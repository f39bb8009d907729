"""Kernels ready to call: from memory, else from the disk cache, else from the compiler."""

import ctypes
import logging  # noqa: F401  (see the lock)
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from nnparams import devices
from nnparams.random import cache
from nnparams.scopes import fork_safe_lock

Kernel = Callable[..., None]

_CPU_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.py_object, ctypes.c_char_p)
_loaded: dict[tuple[str, str, str], Kernel] = {}
_engines: list[Any] = []  # they own the machine code, which must last as long as the process

# Threads that want one kernel compile it once, and a fork never catches the compiler halfway.
# Later fork hooks run first. logging's must be earlier, or it would hold a lock that numba needs.
_lock = fork_safe_lock()


def kernel(sampler: str, dtype: str, device: str) -> Kernel:
    """On the CPU, `kernel(job, array, digest)`, which releases the GIL. On a GPU, a `cupy.RawKernel`."""
    name = sampler, dtype, device
    if name not in _loaded:
        with _lock:
            if name not in _loaded:
                _loaded[name] = _load_cpu(sampler, dtype) if device == devices.CPU else _load_cuda(*name)
    return _loaded[name]


def _targets() -> ModuleType:
    from nnparams.random.kernels import targets

    return targets


def _load_cpu(sampler: str, dtype: str) -> Kernel:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu = os.environ.get("NUMBA_CPU_NAME", "").lower()
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if cpu else llvm.get_host_cpu_features().flatten())
    cpu, triple = cpu or llvm.get_host_cpu_name(), llvm.get_process_triple()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)
    code = cache.fetch(
        f"{sampler}-{dtype}-cpu",
        f"{triple} {cpu} {features}",
        lambda: _targets().object_code(sampler, dtype, machine),
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return _CPU_SIGNATURE(engine.get_function_address("fill"))


def _load_cuda(sampler: str, dtype: str, device: str) -> Kernel:
    import tempfile

    code = cache.fetch(f"{sampler}-{dtype}-cuda", "ptx", lambda: _targets().ptx(sampler, dtype))
    # CuPy takes PTX only from a file, which it has read by the time `get_function` returns.
    with tempfile.TemporaryDirectory() as folder, devices.activate(device):
        path = Path(folder, "fill.ptx")
        path.write_bytes(code)
        return devices.module_for(device).RawModule(path=str(path)).get_function("fill")
