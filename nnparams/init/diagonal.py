"""Initializers that pass each input channel to one output."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnparams import arguments, devices
from nnparams.devices import Array
from nnparams.init.base import Initializer
from nnparams.init.block import Block, write_nothing
from nnparams.init.constants import rounded
from nnparams.init.fans import outputs_per_group, roles
from nnparams.init.laid_out import LaidOut
from nnparams.random.launch import Writer


def _diagonal_writer(block: Block, letters: str, groups: int, gain: float) -> Writer:
    """Writes `gain` where output `n` of a group meets input `n`, at the kernel's centre."""
    value = rounded("gain", gain, block.dtype)[()]
    per_group = outputs_per_group(block.whole, letters, groups)
    if 0 in block.shape:
        return write_nothing
    outputs, inputs = (block.window[letters.index(role)] for role in "oi")
    first_group, last_group = outputs.start // per_group, (outputs.stop - 1) // per_group
    channels = np.arange(inputs.start, min(inputs.stop, per_group, outputs.stop - first_group * per_group))
    rows = np.arange(first_group, last_group + 1)[:, None] * per_group + channels
    rows = rows[(outputs.start <= rows) & (rows < outputs.stop)]
    positions = {"o": rows - outputs.start, "i": rows % per_group - inputs.start, "b": slice(None)}

    index: list[Any] = []
    for role, size, span in zip(letters, block.whole, block.window, strict=True):
        if role == "k" and not span.start <= size // 2 < span.stop:
            return write_nothing
        index.append(size // 2 - span.start if role == "k" else positions[role])
    where = tuple(index)

    def write(out: Array, digest: bytes) -> None:
        out[where] = value

    return devices.bind(block.device, write)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Identity(Initializer):
    """`gain` on a matrix's main diagonal, and 0 elsewhere. The matrix need not be square."""

    gain: float = 1.0

    random = False
    _starts_from_zeros = True

    def __post_init__(self) -> None:
        self._settle(gain=arguments.real("gain", self.gain))

    def writer(self, block: Block) -> Writer:
        if len(block.whole) != 2:
            raise ValueError(
                f"shape={block.whole} is not a matrix; give identity (out, in), or use dirac for a kernel"
            )
        return _diagonal_writer(block, "oi", 1, self.gain)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dirac(LaidOut):
    """A convolution that passes its input through, in each of `groups`. The tap is at `size // 2`."""

    groups: int = 1

    random = False
    _starts_from_zeros = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(groups=arguments.integer("groups", self.groups, 1))

    def writer(self, block: Block) -> Writer:
        letters = roles(block.whole, self.layout)
        if letters.count("o") > 1 or letters.count("i") > 1:
            raise ValueError(f"layout={self.layout!r} does not suit dirac; give it one o axis and one i axis")
        return _diagonal_writer(block, letters, self.groups, 1.0)
