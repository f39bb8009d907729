"""A GPU thread's share of a grid: every `threads`-th block."""

from nnparams.jit.control import Cell, as_long_as, loop, when
from nnparams.jit.memory import Pointer
from nnparams.jit.parallelism import divide, special_register
from nnparams.jit.tracing import current
from nnparams.jit.values import Value, interleave
from nnparams.random.kernels.job import Job
from nnparams.random.kernels.philox import DigestWords


def fill(out: Pointer, key: DigestWords, job: Job) -> None:
    trace, team = current(), special_register("ntid")
    next_task, threads = Cell(trace.task * team + special_register("tid")), trace.tasks * team
    (width, _, column_step), rows, span = job.axis(0), job.count_from(1), job.blocks_per_row()

    def sample(block: Value) -> list[Value]:
        a, b, c, d = job.words(block, key)
        return job.sample_pair(a, b) + job.sample_pair(c, d)

    def takes_vector(target: Pointer) -> Value:
        return (column_step == out.itemsize) & (target.as_integer() & (4 * out.itemsize - 1) == 0)

    def store_block(target: Pointer, a: Value, b: Value, c: Value, d: Value) -> None:
        """A GPU needs wide stores to reach its bandwidth."""
        target.store_aligned(interleave(interleave(a, c), interleave(b, d)))

    # A whole array needs no division and no bounds, but for its last, partial block.
    start = out.moved(job.first_byte)
    whole = (rows == 1) & (job.first_index & 3 == 0) & takes_vector(start)
    with when(whole), as_long_as(lambda: next_task.value < width >> 2):
        task = next_task.value
        store_block(start.moved(4 * out.itemsize * task), *sample((job.first_index >> 2) + task))
        next_task.value += threads

    for task in loop(next_task.value, rows * span, threads):
        row, block = divide(task, span)
        first, place = job.locate(1, row)
        column = 4 * block - (first & 3)
        values, target = sample((first + column) >> 2), out.moved(place + column * column_step)
        at_once = (column >= 0) & (column <= width - 4) & takes_vector(target)
        with when(at_once):
            store_block(target, *values)
        with when(~at_once):
            for lane, value in enumerate(values):
                with when((column + lane >= 0) & (column + lane < width)):
                    target.store(lane * column_step, value)
