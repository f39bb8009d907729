"""Machine code ready to call: from the disk cache, else from LLVM."""

import ctypes
import functools
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from nnparams import devices
from nnparams.jit import cache, entries
from nnparams.jit.entries import Program
from nnparams.jit.tracing import Target
from nnparams.scopes import fork_safe_lock

SERIAL = bytes(8)
"""The schedule that runs a kernel on the calling thread."""

_FASTCALL = 0x80
_MOST_TEAMS = 1 << 14  # enough for any GPU; beyond, each team loops, and shares its set-up

# Threads that want one kernel compile it once, and a fork never catches the compiler halfway.
_lock = fork_safe_lock()


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def c_api(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython's, with a prototype of our own: those of `ctypes.pythonapi` are shared."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _targets() -> ModuleType:
    from nnparams.jit import targets  # LLVM is slow to import

    return targets


def fma_bytes() -> int:
    """The width of this CPU's registers, if it is an x86 that fuses multiplies and adds, and else 0."""
    width = _targets().host_target().vector_bytes
    return width if width > 16 and "-fma" not in _targets().host()[2].split(",") else 0


def _file_name(name: str, device: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9-]+', '_', name)[:64]}-{device}"


def native(name: str, trace: Callable[[Target], str], function: str) -> int:
    """Load the IR that `trace` writes, for good, and return the address of a function in it."""
    with _lock:
        targets = _targets()
        llvm, ir, machine = targets.llvm, trace(targets.host_target()), targets.machine_for(*targets.host())
        code = cache.fetch(
            _file_name(name, "cpu"),
            f"{targets.COMPILER} {targets.host()} {ir}",
            lambda: machine.emit_object(targets.optimised(ir, machine)),
        )
        for symbol in set(re.findall(r"@(Py\w+)", ir)):
            llvm.add_symbol(symbol, ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p).value)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _keep(engine)
        return engine.get_function_address(function)


def _keep(owner: object) -> None:
    """Never free `owner`, not even at exit, when a thread may still be running its code."""
    c_api("Py_IncRef", None, ctypes.py_object)(owner)


def builtin(name: str, trace: Callable[[Target], str], self: object = None) -> Callable[..., Any]:
    """The IR's `@kernel` as a function of CPython's own kind, which is several times quicker than ctypes'."""
    definition = _MethodDef(name.encode(), native(name, trace, "kernel"), _FASTCALL, None)
    _keep(definition)
    make = c_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return make(ctypes.addressof(definition), self, None)


def load(program: Program, device: str) -> Callable[..., None]:
    """`kernel(schedule, layout, *arguments)`. On a GPU, the schedule is `(teams, threads in each)`."""
    if device == devices.CPU:
        return builtin(program.name, functools.partial(entries.for_cpu, program))
    kernel = _on_gpu(program, device)
    record = np.dtype([("bytes", np.uint8, entries.record_size(program))])

    def launch(schedule: tuple[int, int], layout: bytes, *arguments: Any) -> None:
        packed = np.frombuffer(entries.record(program, layout, arguments), record)
        kernel((min(schedule[0], _MOST_TEAMS),), schedule[1:], (packed,))  # an array of one goes by value

    return devices.bind(device, launch)


def _on_gpu(program: Program, device: str) -> Any:
    import tempfile

    with _lock:
        targets = _targets()
        recipe = f"{targets.COMPILER} {targets.GPU} {entries.for_gpu(program)}"
        code = cache.fetch(_file_name(program.name, "cuda"), recipe, lambda: targets.ptx(program))
    # CuPy takes PTX only from a file, which it has read by the time `get_function` returns.
    with tempfile.TemporaryDirectory() as folder, devices.activate(device):
        path = Path(folder, "kernel.ptx")
        path.write_bytes(code)
        return devices.module_for(device).RawModule(path=str(path)).get_function("kernel")
