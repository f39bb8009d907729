"""A GPU thread's share of a grid: every `threads`-th block."""

from typing import Any

from numba import int64, types, uint8, uint64

from nnparams.random.grid import PACKED_SIZE
from nnparams.random.kernels.formats import FORMATS
from nnparams.random.kernels.intrinsics import address, offset, store_block
from nnparams.random.kernels.job import (
    Pointer,
    axis,
    blocks_per_row,
    count_from,
    law_reader,
    locate,
    pair_sampler,
)
from nnparams.random.kernels.lowering import Function, inlined
from nnparams.random.keys import DIGEST_SIZE
from nnparams.random.laws import PACKED_LAW_SIZE

ARGUMENTS = (types.CPointer(uint8), uint64, uint64, types.CPointer(int64), int64, int64)

RECORD_SIZE = DIGEST_SIZE + PACKED_SIZE + PACKED_LAW_SIZE

# The digest and the job travel as one by-value argument, so a launch copies nothing from the host.
ENTRY = f"""
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
declare i32 @body(ptr, ptr, ptr, i64, i64, ptr, i64, i64)
define ptx_kernel void @fill(ptr %out, ptr byval([{RECORD_SIZE} x i8]) align 8 %digest) {{
  %result = alloca ptr
  %exception = alloca ptr
  %stream = load i64, ptr %digest, align 8
  %second = getelementptr i64, ptr %digest, i64 1
  %key = load i64, ptr %second, align 8
  %job = getelementptr i64, ptr %digest, i64 2
  %member = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %members = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %team = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %teams = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %before = mul i32 %team, %members
  %thread32 = add i32 %before, %member
  %threads32 = mul i32 %teams, %members
  %thread = zext i32 %thread32 to i64
  %threads = zext i32 %threads32 to i64
  call i32 @body(ptr %result, ptr %exception, ptr %out, i64 %stream, i64 %key, ptr %job,
                 i64 %thread, i64 %threads)
  ret void
}}
"""


def build(sampler: str, dtype: str) -> Function:
    words_of, item = FORMATS[dtype].words, FORMATS[dtype].item
    read_law, sample_pair = law_reader(dtype), pair_sampler(sampler, dtype)
    itemsize = item.bitwidth // 8

    @inlined
    def sample(block: int, stream: int, key: int, law: Any) -> Any:
        a, b, c, d = words_of(block, stream, key)
        return sample_pair(a, b, law) + sample_pair(c, d, law)

    @inlined
    def takes_vector(target: Pointer, column_step: int) -> bool:
        return column_step == itemsize and address(target) % (4 * itemsize) == 0

    def fill(out: Pointer, stream: int, key: int, job: Pointer, task: int, threads: int) -> None:
        law, (width, _, column_step) = read_law(job), axis(job, 0)
        rows, span = count_from(job, 1), blocks_per_row(job)

        # A whole array needs no division and no bounds, but for its last, partial block.
        start = offset(out, job[1], item)
        if rows == 1 and job[0] & 3 == 0 and takes_vector(start, column_step):
            while task < width >> 2:
                values = sample((job[0] >> 2) + task, stream, key, law)
                store_block(offset(start, 4 * itemsize * task, item), values)
                task += threads

        while task < rows * span:
            row = task // span
            first, place = locate(job, 1, row)
            column = 4 * (task - row * span) - (first & 3)
            values = sample((first + column) >> 2, stream, key, law)
            target = offset(out, place + column * column_step, item)
            if 0 <= column <= width - 4 and takes_vector(target, column_step):
                store_block(target, values)
            else:
                for lane in range(4):
                    if 0 <= column + lane < width:
                        offset(target, lane * column_step, item)[0] = values[lane]
            task += threads

    return fill
