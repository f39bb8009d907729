"""Initializers that pass each input channel to one output."""

import functools
from typing import Any

import numpy as np

from nnparams import arguments, devices, dtypes
from nnparams.devices import Array
from nnparams.init.base import Initializer
from nnparams.init.block import Block, write_nothing
from nnparams.init.constants import rounded
from nnparams.init.fans import outputs_per_group, roles, swapped
from nnparams.init.laid_out import LaidOut
from nnparams.init.recipes import checked, recipe
from nnparams.random.launch import Writer


def _diagonal_writer(block: Block, letters: str, groups: int, taps: dict[int, Any], value: Any) -> Writer:
    """Writes `value` where output `n` of a group meets input `n`, at the index `taps[axis]` of the kernel."""
    per_group = outputs_per_group(block.whole, letters, groups)
    if 0 in block.shape:
        return write_nothing
    outputs, inputs = (block.window[letters.index(role)] for role in "oi")
    first_group, last_group = outputs.start // per_group, (outputs.stop - 1) // per_group
    channels = np.arange(inputs.start, min(inputs.stop, per_group, outputs.stop - first_group * per_group))
    rows = np.arange(first_group, last_group + 1)[:, None] * per_group + channels
    rows = rows[(outputs.start <= rows) & (rows < outputs.stop)]
    order = sorted(range(len(letters)), key=lambda axis: "oibk".index(letters[axis]))
    where = rows - outputs.start, rows % per_group - inputs.start
    where += tuple(taps.get(axis, slice(None)) for axis in order[2:])
    in_order = order == sorted(order)

    def write(out: Array, digest: bytes) -> None:
        (out if in_order else out.transpose(order))[where] = value

    return devices.bind(block.device, write)


def _channel_roles(initializer: LaidOut, block: Block) -> str:
    letters = roles(block.whole, initializer.layout)
    if letters.count("o") != 1 or letters.count("i") != 1:
        raise ValueError(
            f"layout={initializer.layout!r} does not suit {type(initializer).__name__}; "
            "give it one o axis and one i axis"
        )
    return letters


class _Diagonal(Initializer):
    random = False
    _starts_from_zeros = True
    _factor = 1.0

    def _times(self, factor: float) -> Initializer:
        return self._with(_factor=factor + 0.0)


@recipe
class Identity(_Diagonal):
    """`gain` on a matrix's main diagonal, and 0 elsewhere. The matrix need not be square."""

    gain: float = checked(arguments.real, default=1.0)

    def writer(self, block: Block) -> Writer:
        if len(block.whole) != 2:
            raise ValueError(
                f"shape={block.whole} is not a matrix; give identity (out, in), or use dirac for a kernel"
            )
        return _diagonal_writer(
            block, "oi", 1, {}, rounded("gain", self._factor * self.gain, block.dtype)[()]
        )


@recipe
class Dirac(_Diagonal, LaidOut):
    """A convolution that passes its input through, in each of `groups`. The tap is at `size // 2`."""

    def writer(self, block: Block) -> Writer:
        letters = _channel_roles(self, block)
        taps = block.taps(letters, lambda size: size // 2)
        value = rounded("factor", self._factor, block.dtype)[()]
        write = _diagonal_writer(block, letters, self.groups or 1, taps, value)
        return write if block.holds(taps) else write_nothing


@recipe
class Bilinear(_Diagonal, LaidOut):
    """A transposed convolution that upsamples each channel by linear interpolation.

    The stride is `(size + 1) // 2`, for a kernel of `size`. With `downsample` the filter sums to 1, for
    an ordinary convolution of that stride. A channel axis of size 1 means a group for each channel.
    """

    downsample: bool = checked(arguments.flag, default=False)

    def writer(self, block: Block) -> Writer:
        letters = _channel_roles(self, block)
        outputs, inputs = (block.whole[letters.index(role)] for role in "oi")
        if inputs > outputs:  # the groups lie along the longer axis, whichever it is called
            letters, outputs, inputs = swapped(letters), inputs, outputs
        groups = self.groups or (outputs if inputs == 1 else 1)
        rounded("factor", self._factor, block.dtype)  # no tap is larger
        if 0 in block.shape:
            outputs_per_group(block.whole, letters, groups)
            return write_nothing
        tents = (
            self._tent(size, span)
            for role, size, span in zip(letters, block.whole, block.window, strict=True)
            if role == "k"
        )
        kernel = functools.reduce(np.multiply.outer, tents, np.array(self._factor))
        value = np.asarray(kernel).astype(dtypes.working(block.dtype)).astype(block.dtype)
        return _diagonal_writer(block, letters, groups, {}, devices.to_device(value, block.device))

    def _tent(self, size: int, span: slice) -> np.ndarray:
        stride = (size + 1) // 2
        heights = 1 - abs(np.arange(span.start, span.stop) - (size - 1) / 2) / stride
        return heights / stride if self.downsample else heights
