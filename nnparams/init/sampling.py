"""Writing any law into any dtype. The complex laws are built on the real ones' kernels."""

import math

import numpy as np

from nnparams import devices, dtypes
from nnparams.arguments import MOST_ELEMENTS
from nnparams.devices import Array
from nnparams.init import pieces
from nnparams.init.block import Block, write_nothing
from nnparams.random import laws
from nnparams.random.keys import child
from nnparams.random.launch import Writer
from nnparams.random.laws import Law


def writer(block: Block, law: Law) -> Writer:
    if law.sampler == laws.CONSTANT:
        return block.repeater(np.array(law.shift).astype(block.dtype))
    if block.dtype.kind != "c":
        return block.sampler(law)
    if math.prod(block.whole) > MOST_ELEMENTS // 2:
        raise ValueError(f"shape={block.whole} has too many complex elements; the limit is 2**61")
    if 0 in block.shape:
        return write_nothing
    if law.sampler == "uniform":
        return _parts_writer(block, law)
    if law.sampler == "normal":
        write = _parts_writer(block, Law("normal", law.dtype, law.scale * math.sqrt(0.5)))
    else:
        write = pieces.writer(law.sampler, block, lambda piece: _with_other_modulus(piece, law))
    return devices.bind(block.device, _shifted(write, law.shift)) if law.shift else write


def _parts_writer(block: Block, law: Law) -> Writer:
    """Draws the real and imaginary parts as one more axis, of size 2."""
    real = dtypes.component(block.dtype)
    axes = (*block.whole, 2), (*block.start, 0), (*block.shape, 2), (*block.strides, real.itemsize)
    write = Block(*axes, real, block.device).sampler(law._replace(dtype=real.name))
    return lambda out, digest: write(out[..., None].view(real), digest)


def _shifted(write: Writer, shift: float) -> Writer:
    def write_shifted(out: Array, digest: bytes) -> None:
        write(out, digest)
        out += shift

    return write_shifted


def _with_other_modulus(piece: Block, law: Law) -> pieces.Values:
    """A normal draw's direction, at the law's distance. Each operation is correctly rounded everywhere."""
    draw_normal = pieces.drawer(piece, _parts_writer(piece, Law("normal", law.dtype, 1.0)))
    real = piece.fresh(dtypes.component(piece.dtype))
    draw_uniform = pieces.drawer(real, real.sampler(laws.uniform(0.0, 1.0, real.dtype.name)))
    is_disk, period = law.sampler == laws.DISK, 2 * law.cut[0] * law.cut[0]
    scale = law.scale if is_disk else law.scale * math.sqrt(0.5)

    def draw(digest: bytes) -> Array:
        values = draw_normal(digest)
        on_disk = draw_uniform(child(digest, "modulus")) if is_disk else None
        for span in pieces.strips(values):
            x, y = values[span].real, values[span].imag
            squares = x * x + y * y
            if on_disk is not None:
                wanted = on_disk[span]
            else:  # the squares are exponential, and so have no memory: their remainder has the cut law
                wanted = np.maximum(squares - period * np.floor(squares / period), 0)
            stretch = np.sqrt(wanted / squares) * scale
            x *= stretch
            y *= stretch
        return values

    return draw
