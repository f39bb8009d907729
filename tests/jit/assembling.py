"""What can be checked of a kernel's PTX with no GPU."""

import importlib.metadata
import re
import subprocess

import pytest

from nnparams.jit import targets


def exact_ptx(program, folder):
    """The PTX, once it has proved exact, self-contained, and acceptable to NVIDIA's assembler."""
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc-cu12")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("NVIDIA has no ptxas wheel for this platform")
    ptxas, code = next(file for file in files if file.stem == "ptxas").locate(), targets.ptx(program).decode()
    assert not re.search(r"\.extern|\.func|\bcall\b|\.approx|\.ftz|\.full|\.local", code)
    # Without an explicit rounding mode, the assembler may fuse a product into a sum.
    assert not re.search(r"\b(add|sub|mul|mad|div)\.f(32|64)", code)
    (folder / "kernel.ptx").write_text(code)
    for architecture in "sm_75", "sm_90":
        subprocess.run([ptxas, "-arch", architecture, "kernel.ptx"], cwd=folder, check=True)
    return code
