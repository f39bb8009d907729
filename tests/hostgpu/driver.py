"""Loads `runtime.c` ahead of CuPy's stubs, and compiles the PTX that it is handed."""

import ctypes
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from cuda import pathfinder

from tests.hostgpu import libraries, translate

HERE = Path(__file__).parent
CACHE = Path(sys.prefix, "kernels")
FLAGS = "-shared -fPIC -w -O1 -march=native -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno"


def _compiled(source):
    """The path of a shared library of C source, which is compiled once."""
    digest = hashlib.sha256((FLAGS + source + (HERE / "ptx.h").read_text()).encode()).hexdigest()
    path = CACHE / f"{digest[:32]}.so"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            built = Path(folder, path.name)
            command = ["gcc", *FLAGS.split(), f"-I{HERE}", "-xc", "-", "-o", built, "-lm", "-ldl"]
            subprocess.run(command, input=source, text=True, check=True)
            built.replace(path)
    return str(path)


# An exception cannot pass through C, so each callback prints it and returns a failure, on which CuPy raises.
@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)
def _load(text, is_path):
    ptx = Path(text.decode()).read_text() if is_path else text.decode()
    try:
        return ctypes.CDLL(_compiled(translate.to_c(ptx)), os.RTLD_NOW)._handle
    except BaseException:
        traceback.print_exc()
        (CACHE / "untranslated.ptx").write_text(ptx)
        return None


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_long), ctypes.c_int)
def _call(name, arguments, count):
    try:
        libraries.CALLED_FROM_C[name.decode()](*arguments[:count])
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


@functools.cache
def _runtime():
    return ctypes.CDLL(_compiled((HERE / "runtime.c").read_text()), ctypes.RTLD_GLOBAL)


def _variable(name):
    return ctypes.c_long.in_dll(_runtime(), f"hostgpu_{name}").value


def launches():
    """How many kernels have been launched, not counting cuBLAS's and the like."""
    return _variable("launches")


def last_launch():
    return {name: _variable(f"last_{name}") for name in ("device", "stream")}


def start():
    CACHE.mkdir(exist_ok=True)
    os.environ.update(
        CUPY_COMPILE_WITH_PTX="1",
        CUPY_CACHE_DIR=str(CACHE / "ptx"),
        CUPY_CI="hostgpu",  # or CuPy insists on finding the libraries that `libraries` replaces
    )
    for name, callback in {"hostgpu_load": _load, "hostgpu_call": _call}.items():
        ctypes.c_void_p.in_dll(_runtime(), name).value = ctypes.cast(callback, ctypes.c_void_p).value
    ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path, ctypes.RTLD_GLOBAL)
