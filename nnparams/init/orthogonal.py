"""Random orthogonal matrices and convolutions."""

from nnparams import arguments, devices, dtypes
from nnparams.devices import Array
from nnparams.init import haar, sampling
from nnparams.init.block import Block, write_nothing
from nnparams.init.fans import extent, outputs_per_group, roles
from nnparams.init.laid_out import LaidOut
from nnparams.init.recipes import checked, recipe
from nnparams.random import bounds, laws
from nnparams.random.launch import Writer


def _orthogonal_writer(block: Block, letters: str, groups: int, gain: float) -> Writer:
    outputs = outputs_per_group(block.whole, letters, groups)
    if not gain:
        return sampling.writer(block, laws.constant(0.0, dtypes.name(block.dtype)))
    bounds.check_magnitude("gain", gain)
    bounds.check_range(f"gain={gain!r}", dtypes.name(block.dtype), gain, gain)
    if 0 in block.shape:
        return write_nothing
    sides = extent(block.whole, letters, "b") * groups, outputs, extent(block.whole, letters, "ik")
    work = Block.entire(sides, dtypes.working(block.dtype), block.device)
    draw_gaussian = sampling.writer(work, laws.normal(0.0, 1.0, dtypes.name(work.dtype)))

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


@recipe
class Orthogonal(LaidOut):
    """`gain` × a Haar-distributed matrix with orthonormal rows or columns (Saxe et al., 2014).

    Its rows are the outputs, and its columns the inputs and the kernel. Each of `groups` has its own.
    """

    gain: float = checked(arguments.non_negative, default=1.0)

    _computes_whole = True

    def writer(self, block: Block) -> Writer:
        return _orthogonal_writer(block, roles(block.whole, self.layout), self.groups or 1, self.gain)


@recipe
class DeltaOrthogonal(LaidOut):
    """An orthogonal matrix at the kernel's centre, `(size − 1) // 2`, and 0 elsewhere (Xiao et al., 2018)."""

    gain: float = checked(arguments.non_negative, default=1.0)

    _computes_whole = _starts_from_zeros = True

    def writer(self, block: Block) -> Writer:
        letters = roles(block.whole, self.layout)
        tap = block.taps(letters, lambda size: (size - 1) // 2)
        whole, start, shape, strides = (
            tuple(value for axis, value in enumerate(values) if axis not in tap) for values in block[:4]
        )
        centre = Block(whole, start, shape, strides, block.dtype, block.device)
        write_centre = _orthogonal_writer(centre, letters.replace("k", ""), self.groups or 1, self.gain)
        if not block.holds(tap):
            return write_nothing
        index = tuple(tap.get(axis, slice(None)) for axis in range(len(letters)))
        return lambda out, digest: write_centre(out[index], digest)
