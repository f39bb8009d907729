"""The CPU's walk over a grid, in batches that stay in the first-level cache."""

from collections.abc import Callable

from nnparams.jit.control import loop, when
from nnparams.jit.maths import at_least, at_most
from nnparams.jit.memory import Pointer
from nnparams.jit.parallelism import divide, parallel
from nnparams.jit.tracing import current
from nnparams.jit.values import INT64, UINT64, Value, consecutive, interleave, shuffle, where
from nnparams.random.kernels.job import Job
from nnparams.random.kernels.philox import DigestWords

GROUP = 32  # blocks are sampled in whole groups, so that no loop needs a remainder
BATCH = 17 * GROUP  # blocks: 32 rows of a strip, however they straddle blocks
_VECTORS = 4  # a sampler is one long chain of dependent steps, so one vector alone leaves the core waiting


def _lanes(bits: int) -> int:
    return 8 * current().target.vector_bytes // bits


def _list_blocks(indices: Pointer, first: Value, rows: Value, index_step: Value, blocks: Value) -> Value:
    """List each row's blocks, pad the list to whole groups, and return its length."""
    lanes = _lanes(64)
    with when(blocks == 1):
        for row in loop(0, rows, lanes):
            several = consecutive(row, lanes)
            indices[several] = (first + several * index_step).to(UINT64) >> 2
    with when(blocks > 1):
        for row in loop(rows):
            start = (first + row * index_step) >> 2
            for block in loop(0, blocks, lanes):  # what runs over is replaced by the next row
                indices[consecutive(row * blocks + block, lanes)] = consecutive(start + block, lanes)
    indices[consecutive(rows * blocks, GROUP)] = 0
    return (rows * blocks + GROUP - 1) & -GROUP


def _sample(out: Pointer, indices: Pointer, count: Value, key: DigestWords, job: Job) -> None:
    # Two loops, so that each gets full vectors: Philox works in 64-bit lanes, and the rest in narrower.
    firsts, seconds = (Pointer.to_stack(job.word, 2 * BATCH) for _ in range(2))
    lanes = _VECTORS * _lanes(2 * job.word.bits)
    for block in loop(0, count, lanes):
        a, b, c, d = job.words(indices[consecutive(block, lanes)], key)
        pairs = consecutive(2 * block, 2 * lanes)
        firsts[pairs], seconds[pairs] = interleave(a, c), interleave(b, d)
    lanes = _VECTORS * _lanes(job.word.bits)
    for pair in loop(0, 2 * count, lanes):
        pairs = consecutive(pair, lanes)
        out[consecutive(2 * pair, 2 * lanes)] = interleave(*job.sample_pair(firsts[pairs], seconds[pairs]))


def _joined(parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    return shuffle(_joined(parts[:middle]), range(len(parts) * parts[0].lanes), _joined(parts[middle:]))


def _transposed(rows: list[Value]) -> list[Value]:
    """The columns of rows of 128 bits. Shuffles are quick while they stay within such a part of a vector."""
    side, lanes = rows[0].lanes, len(rows)
    vectors = [_joined(rows[i::side]) for i in range(side)]
    zipped = [part + i // 2 + i % 2 * lanes for part in range(0, lanes, side) for i in range(side)]
    for _ in range(side.bit_length() - 1):
        vectors = [
            shuffle(vectors[i], [lane + half for lane in zipped], vectors[i + side // 2])
            for i in range(side // 2)
            for half in (0, side // 2)
        ]
    return vectors


def _scatter(out: Pointer, row_of: Callable[[Value], Pointer], rows: Value, length: Value, job: Job) -> None:
    column_step, row_step = job.axis(0)[2], job.axis(1)[2]
    with when(column_step == out.itemsize):
        for row in loop(rows):
            out.moved(row * row_step).copy_from(row_of(row), length * out.itemsize)
    with when(column_step != out.itemsize):
        height, width = max(_lanes(job.item.bits), 4), 128 // job.item.bits
        tiled = where((row_step == out.itemsize) & (length >= width), rows & -height, 0)
        with when(tiled > 0):
            for left in loop(0, length, width):
                column = at_most(left, length - width)  # the last tile overlaps its neighbour
                for tile in loop(divide(tiled, height)[0]):
                    sources = [row_of(height * tile + i)[consecutive(column, width)] for i in range(height)]
                    for i, vector in enumerate(_transposed(sources)):
                        target = out.moved((column + i) * column_step + height * tile * out.itemsize)
                        target[consecutive(0, height)] = vector
                        # The next batch goes below this one, in more streams than the hardware follows.
                        target.moved((rows + height - 1) * out.itemsize).prefetch()
        for row in loop(tiled, rows):
            source, target = row_of(row), out.moved(row * row_step)
            for left in loop(0, length & -4, 4):
                for i in range(4):
                    target.store((left + i) * column_step, source[left + i])
            for column in loop(length & -4, length):
                target.store(column * column_step, source[column])


def fill(out: Pointer, key: DigestWords, job: Job) -> None:
    indices, scratch = Pointer.to_stack(INT64, BATCH + GROUP), Pointer.to_stack(job.item, 4 * BATCH)
    (width, _, column_step), (height, index_step, row_step) = job.axis(0), job.axis(1)
    span = job.blocks_per_row()
    most_rows = at_least(divide(BATCH, span)[0], 1)
    most_rows = where(most_rows > GROUP, most_rows & -GROUP, most_rows)  # whole groups, and whole tiles
    # A batch is several narrow rows, or one stretch of a wide one.
    bands, stretches = divide(height + most_rows - 1, most_rows)[0], divide(span + BATCH - 1, BATCH)[0]
    for plane, band, stretch in parallel(job.count_from(2), bands, stretches):
        index, place = job.locate(2, plane)
        row = band * most_rows
        rows, start = at_most(most_rows, height - row), index + row * index_step
        column = at_least(4 * BATCH * stretch - (start & 3), 0)
        first = start + column
        length = at_most(width - column, 4 * BATCH - (first & 3))
        with when(length > 0):
            target = out.moved(place + row * row_step + column * column_step)
            blocks = where(rows > 1, span, ((first & 3) + length + 3) >> 2)
            count = _list_blocks(indices, first, rows, index_step, blocks)
            packed = (column_step == out.itemsize) & ((rows == 1) | (row_step == length * out.itemsize))
            direct = packed & (rows * length == 4 * count)
            values = Pointer(where(direct, target.address, scratch.address), job.item)
            _sample(values, indices, count, key, job)
            with when(~direct):
                _scatter(target, _rows_in(scratch, first, index_step, blocks), rows, length, job)


def _rows_in(values: Pointer, first: Value, index_step: Value, blocks: Value) -> Callable[[Value], Pointer]:
    return lambda row: values.moved((4 * row * blocks + ((first + row * index_step) & 3)) * values.itemsize)
