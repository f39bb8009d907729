"""Random orthogonal matrices and convolutions."""

from dataclasses import dataclass

from nnparams import arguments, devices, dtypes
from nnparams.devices import Array
from nnparams.init import haar
from nnparams.init.block import Block, write_nothing
from nnparams.init.fans import extent, roles
from nnparams.init.laid_out import LaidOut
from nnparams.random import bounds, laws
from nnparams.random.launch import Writer


def _orthogonal_writer(block: Block, letters: str, gain: float) -> Writer:
    bounds.check_magnitude("gain", gain)
    bounds.check_range(f"gain={gain!r}", dtypes.name(block.dtype), gain, gain)
    if 0 in block.shape:
        return write_nothing
    sides = tuple(extent(block.whole, letters, wanted) for wanted in ("b", "o", "ik"))
    work = Block.entire(sides, dtypes.working(block.dtype), block.device)
    draw_gaussian = work.sampler(laws.normal(0.0, 1.0, dtypes.name(work.dtype)))

    # The matrices' axes in the weight's terms: batch, then outputs, then the rest as they come.
    order = sorted(range(len(letters)), key=lambda axis: (letters[axis] != "b", letters[axis] != "o"))
    unflattened = [block.whole[axis] for axis in order]
    restored = [order.index(axis) for axis in range(len(order))]
    in_place = order == sorted(order) and block == Block.entire(block.whole, work.dtype, block.device)
    try:
        allocate = None if in_place else work.allocator()
    except MemoryError:
        raise MemoryError(
            f"shape={block.whole} is too large for this machine's memory; "
            "an orthogonal matrix is computed whole, even for a window"
        ) from None

    def write(out: Array, digest: bytes) -> None:
        matrices = allocate() if allocate else out.reshape(sides)
        draw_gaussian(matrices, digest)
        haar.orthonormalise(matrices, gain)
        if allocate:
            out[...] = matrices.reshape(unflattened).transpose(restored)[block.window]

    return devices.bind(block.device, write)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Haar(LaidOut):
    gain: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(gain=arguments.positive("gain", self.gain))


class Orthogonal(_Haar):
    """`gain` × a Haar-distributed matrix with orthonormal rows or columns (Saxe et al., 2014).

    Its rows are the outputs, and its columns the inputs and the kernel.
    """

    def writer(self, block: Block) -> Writer:
        return _orthogonal_writer(block, roles(block.whole, self.layout), self.gain)


class DeltaOrthogonal(_Haar):
    """An orthogonal matrix at the kernel's centre, `(size − 1) // 2`, and 0 elsewhere (Xiao et al., 2018)."""

    _starts_from_zeros = True

    def writer(self, block: Block) -> Writer:
        letters = roles(block.whole, self.layout)
        tap = {
            axis: (block.whole[axis] - 1) // 2 - block.start[axis]
            for axis, role in enumerate(letters)
            if role == "k"
        }
        whole, start, shape, strides = (
            tuple(value for axis, value in enumerate(values) if axis not in tap) for values in block[:4]
        )
        centre = Block(whole, start, shape, strides, block.dtype, block.device)
        write_centre = _orthogonal_writer(centre, letters.replace("k", ""), self.gain)
        if not all(0 <= at < block.shape[axis] for axis, at in tap.items()):
            return write_nothing
        index = tuple(tap.get(axis, slice(None)) for axis in range(len(letters)))
        return lambda out, digest: write_centre(out[index], digest)
