"""Runs the CUDA kernels' own IR on the CPU, one GPU thread after another, behind the CuPy stand-in."""

import ctypes
import functools
import itertools
import re

from nnparams.random.kernels import cuda_loop
from scripts import host_code

REGISTERS = "tid", "ntid", "ctaid", "nctaid"


def _host_entry():
    """The kernel's entry, with the special registers as parameters and no by-value copy."""
    entry = re.sub(r"declare i32 @llvm.nvvm.*|ptx_kernel|byval\(.*\) align 8", "", cuda_loop.ENTRY)
    entry = re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"add i32 %\1, 0", entry)
    return entry.replace("%digest) {", f"%digest, {', '.join(f'i32 %{name}' for name in REGISTERS)}) {{")


@functools.cache
def load(sampler, dtype, device):
    """Stands in for the `cupy.RawKernel` that the PTX would give."""
    parameters = ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int32] * len(REGISTERS)
    fill = host_code.load(_host_entry(), cuda_loop.build(sampler, dtype), cuda_loop.ARGUMENTS, parameters)

    def launch(grid, block, arguments):
        out, record = arguments
        assert (record.size, record.nbytes) == (1, cuda_loop.RECORD_SIZE)
        assert f"cuda:{out.device.id}" == device == f"cuda:{type(out.device)().id}"
        teams, members = min(*grid, 3), min(*block, 5)  # few threads, so that each loops
        for team, member in itertools.product(range(teams), range(members)):
            fill(out.data.ptr, record.ctypes.data, member, members, team, teams)

    return launch
