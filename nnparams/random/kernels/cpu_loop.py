"""The CPU's walk over a grid, in batches that stay in the first-level cache."""

from typing import Any

from numba import int64, types, uint8, uint64

from nnparams.random.kernels.formats import FORMATS
from nnparams.random.kernels.intrinsics import copy, larger, offset, smaller, stack_array
from nnparams.random.kernels.job import (
    Pointer,
    axis,
    blocks_per_row,
    count_from,
    law_reader,
    locate,
    pair_sampler,
)
from nnparams.random.kernels.lowering import Function, inlined, interleaved

BATCH = 512  # blocks
GROUP = 32  # blocks are sampled in whole groups, so that no loop needs a scalar remainder

ARGUMENTS = (types.CPointer(uint8), uint64, uint64, types.CPointer(int64))

# An ndarray's data pointer follows its object header. Reading it here saves a microsecond a call.
ENTRY = f"""
declare i32 @body(ptr, ptr, ptr, i64, i64, ptr)
define void @fill(ptr %job, ptr %array, ptr %digest) "prefer-vector-width"="512" {{
  %result = alloca ptr
  %exception = alloca ptr
  %field = getelementptr i8, ptr %array, i64 {object.__basicsize__}
  %out = load ptr, ptr %field
  %stream = load i64, ptr %digest, align 1
  %second = getelementptr i64, ptr %digest, i64 1
  %key = load i64, ptr %second, align 1
  call i32 @body(ptr %result, ptr %exception, ptr %out, i64 %stream, i64 %key, ptr %job)
  ret void
}}
"""

_per_block, _per_element = stack_array(BATCH), stack_array(4 * BATCH)


@inlined
def _list_blocks(indices: Pointer, first: int, rows: int, index_step: int, blocks: int) -> int:
    """List each row's blocks, pad the list to whole groups, and return the number of groups."""
    if blocks < rows:  # the longer loop goes inside
        for block in range(blocks):
            for row in range(rows):
                indices[row * blocks + block] = ((first + row * index_step) >> 2) + block
    else:
        for row in range(rows):
            for block in range(blocks):
                indices[row * blocks + block] = ((first + row * index_step) >> 2) + block
    groups = (rows * blocks + GROUP - 1) // GROUP
    for spare in range(rows * blocks, groups * GROUP):
        indices[spare] = 0
    return groups


def build(sampler: str, dtype: str) -> Function:
    word, words_of, _, item, _ = FORMATS[dtype]
    read_law, sample_pair = law_reader(dtype), pair_sampler(sampler, dtype)
    itemsize = item.bitwidth // 8

    # Two loops, so that each gets full vectors: Philox works in 64-bit lanes, and the rest in narrower.
    @interleaved
    def draw(words: Pointer, indices: Pointer, groups: int, stream: int, key: int) -> None:
        for i in range(groups * GROUP):
            a, b, c, d = words_of(indices[i], stream, key)
            words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3] = a, b, c, d

    @interleaved
    def transform(out: Pointer, words: Pointer, groups: int, law: Any) -> None:
        for i in range(2 * groups * GROUP):
            out[2 * i], out[2 * i + 1] = sample_pair(words[2 * i], words[2 * i + 1], law)

    @inlined
    def scatter(
        out: Pointer, values: Pointer, job: Pointer, first: int, rows: int, blocks: int, length: int
    ) -> None:
        column_step, (_, index_step, row_step) = axis(job, 0)[2], axis(job, 1)
        if column_step == itemsize:
            for row in range(rows):
                start = 4 * row * blocks + ((first + row * index_step) & 3)
                copy(
                    offset(out, row * row_step, item),
                    offset(values, start * itemsize, item),
                    length * itemsize,
                )
        else:
            for column in range(length):
                for row in range(rows):
                    start = 4 * row * blocks + ((first + row * index_step) & 3)
                    offset(out, row * row_step + column * column_step, item)[0] = values[start + column]

    def fill(out: Pointer, stream: int, key: int, job: Pointer) -> None:
        indices, words, scratch = _per_block(int64), _per_element(word), _per_element(item)
        (width, _, column_step), (height, index_step, row_step) = axis(job, 0), axis(job, 1)
        law, span = read_law(job), blocks_per_row(job)
        for plane in range(count_from(job, 2)):
            index, place = locate(job, 2, plane)
            row = column = 0
            while row < height:
                # A batch is several narrow rows, or one stretch of a wide one.
                first = index + row * index_step + column
                rows = larger(smaller(BATCH // span, height - row), 1)
                length = smaller(width - column, 4 * BATCH - (first & 3))
                blocks = span if rows > 1 else ((first & 3) + length + 3) >> 2
                groups = _list_blocks(indices, first, rows, index_step, blocks)
                target = offset(out, place + row * row_step + column * column_step, item)
                packed = column_step == itemsize and (rows == 1 or row_step == length * itemsize)
                direct = packed and rows * length == 4 * GROUP * groups
                draw(words, indices, groups, stream, key)
                transform(target if direct else scratch, words, groups, law)
                if not direct:
                    scatter(target, scratch, job, first, rows, blocks, length)
                column += length
                if column == width:
                    row, column = row + rows, 0

    return fill
