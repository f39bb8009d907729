"""What both loops share: reading a job, and turning a pair of words into a pair of stored items.

A job is a packed `Grid` followed by a packed `Law`.
"""

from typing import Any

from nnparams.random.grid import PACKED_SIZE
from nnparams.random.kernels.formats import FORMATS
from nnparams.random.kernels.intrinsics import fma, larger, offset, smaller
from nnparams.random.kernels.lowering import Function, inlined
from nnparams.random.kernels.samplers import SAMPLERS

Pointer = Any


@inlined
def axis(job: Pointer, number: int) -> tuple[int, int, int]:
    """An axis's extent, index step and byte step. Axis 0 is the innermost."""
    return job[3 + 3 * number], job[4 + 3 * number], job[5 + 3 * number]


@inlined
def count_from(job: Pointer, first_axis: int) -> int:
    """How many positions the axes from `first_axis` outwards have."""
    count = 1
    for number in range(first_axis, job[2]):
        count *= axis(job, number)[0]
    return count


@inlined
def locate(job: Pointer, first_axis: int, position: int) -> tuple[int, int]:
    """The element index and the byte offset of one of those positions."""
    index, place = job[0], job[1]
    for number in range(first_axis, job[2]):
        extent, index_step, byte_step = axis(job, number)
        outer = position // extent
        index += (position - outer * extent) * index_step
        place += (position - outer * extent) * byte_step
        position = outer
    return index, place


@inlined
def blocks_per_row(job: Pointer) -> int:
    """The most blocks that any one row touches."""
    lane = job[0] & 3
    for number in range(1, job[2]):
        lane = 3 if axis(job, number)[1] & 3 else lane
    return (lane + axis(job, 0)[0] + 3) >> 2


def law_reader(dtype: str) -> Function:
    real = FORMATS[dtype].real

    @inlined
    def read_law(job: Pointer) -> tuple[tuple[float, ...], tuple[float, ...]]:
        law = offset(job, PACKED_SIZE, real)
        return (law[0], law[1], law[2], law[3]), (law[4], law[5], law[6], law[7], law[8])

    return read_law


def pair_sampler(sampler: str, dtype: str) -> Function:
    sample, store = SAMPLERS[sampler], FORMATS[dtype].store
    scaled, bounded = sampler != "words", sampler != "normal"

    @inlined
    def finish(x: float, placement: tuple[float, ...]) -> Any:
        if not scaled:
            return x
        scale, shift, low, high = placement
        value = fma(x, scale, shift)
        if bounded:  # the bounds are values of the dtype, so rounding cannot cross them
            value = smaller(larger(value, low), high)
        return store(value)

    @inlined
    def sample_pair(first: int, second: int, law: Any) -> Any:
        x, y = sample(first, second, law[1])
        return finish(x, law[0]), finish(y, law[0])

    return sample_pair
