"""What both loops share: reading a job, and turning a pair of words into a pair of stored items."""

from nnparams.jit import formats
from nnparams.jit.control import Cell, loop
from nnparams.jit.maths import at_least, at_most, fma
from nnparams.jit.memory import Pointer
from nnparams.jit.parallelism import divide
from nnparams.jit.values import UINT32, UINT64, Operand, Value, where
from nnparams.random.grid import PACKED_SIZE
from nnparams.random.kernels import philox
from nnparams.random.kernels.samplers import SAMPLERS
from nnparams.random.laws import PACKED_LAW_SIZE

JOB_SIZE = PACKED_SIZE + PACKED_LAW_SIZE


class Job:
    """A packed `Grid` followed by a packed `Law`."""

    def __init__(self, fields: Pointer, sampler: str, dtype: str) -> None:
        self._fields, self._sampler, self._dtype = fields, SAMPLERS[sampler], dtype
        self.first_index, self.first_byte, self._axes = fields[0], fields[1], fields[2]
        self.item = formats.STORED[dtype]
        self.word, self.words = (UINT64, philox.words64) if dtype == "float64" else (UINT32, philox.words32)
        law = fields.moved(PACKED_SIZE, formats.WORKING[dtype])
        self._scale, self._shift, self._low, self._high, *self._cut = (law[number] for number in range(9))

    def axis(self, number: Operand) -> list[Value]:
        """An axis's extent, index step and byte step. Axis 0 is the innermost."""
        return [self._fields[3 * number + field] for field in (3, 4, 5)]

    def count_from(self, first_axis: int) -> Value:
        """How many positions the axes from `first_axis` outwards have."""
        count = Cell(1)
        for number in loop(first_axis, self._axes):
            count.value *= self.axis(number)[0]
        return count.value

    def locate(self, first_axis: int, position: Value) -> tuple[Value, Value]:
        """The element index and the byte offset of one of those positions."""
        index, place, outer = Cell(self.first_index), Cell(self.first_byte), Cell(position)
        for number in loop(first_axis, self._axes):
            extent, index_step, byte_step = self.axis(number)
            outer.value, steps = divide(outer.value, extent)
            index.value += steps * index_step
            place.value += steps * byte_step
        return index.value, place.value

    def blocks_per_row(self) -> Value:
        """The most blocks that any one row touches."""
        lane = Cell(self.first_index & 3)
        for number in loop(1, self._axes):
            lane.value = where(self.axis(number)[1] & 3, 3, lane.value)
        return (lane.value + self.axis(0)[0] + 3) >> 2

    def sample_pair(self, first: Value, second: Value) -> list[Value]:
        return [self._finish(x) for x in self._sampler.sample(first, second, self._cut)]

    def _finish(self, x: Value) -> Value:
        if self._sampler.scaled:
            x = fma(x, self._scale, self._shift)
        if self._sampler.bounded:  # the bounds are values of the dtype, so rounding cannot cross them
            x = at_most(at_least(x, self._low), self._high)
        return formats.encode(x, self._dtype, finite=True)
