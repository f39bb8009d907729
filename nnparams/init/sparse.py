"""Normal weights with a fixed number of zeros in each column."""

import math

from nnparams import arguments, devices, dtypes, threads
from nnparams.devices import Array
from nnparams.init import sampling
from nnparams.init.base import Initializer
from nnparams.init.block import Block
from nnparams.init.recipes import checked, recipe
from nnparams.random import laws
from nnparams.random.keys import child
from nnparams.random.launch import Writer

_STRIP_ELEMENTS = 1 << 17  # on a CPU, so that a strip of columns stays in the cache
_GPU_STRIP_ELEMENTS = 1 << 24


def _survivors(words: Array, zeros: int) -> Array:
    """Which of each row's words are not among its `zeros` smallest. Of equal words, the first is smaller."""
    xp = devices.array_module(words)
    threshold = xp.partition(words, zeros - 1, axis=1)[:, zeros - 1 : zeros]
    kept = words > threshold
    if int(xp.count_nonzero(kept)) < len(words) * (words.shape[1] - zeros):  # a rare tie at a threshold
        tied = words == threshold
        kept |= tied & (tied.cumsum(axis=1) > zeros - (words < threshold).sum(axis=1, keepdims=True))
    return kept


@recipe
class Sparse(Initializer):
    """N(0, std²), with `ceil(sparsity × rows)` zeros at random places in each column, as in PyTorch."""

    sparsity: float = checked(arguments.fraction)
    std: float = checked(arguments.non_negative, default=0.01)

    _computes_whole = True  # whole columns, that is

    def writer(self, block: Block) -> Writer:
        if len(block.whole) != 2:
            raise ValueError(f"shape={block.whole} is not a matrix; give sparse (out, in)")
        draw_values = sampling.writer(block, laws.normal(0.0, self.std, dtypes.name(block.dtype)))
        (rows, columns), (wanted_rows, wanted_columns) = block.whole, block.window
        zeros = math.ceil(self.sparsity * rows)
        if not zeros or 0 in block.shape:
            return draw_values

        on_cpu = block.device == devices.CPU
        width = max((_STRIP_ELEMENTS if on_cpu else _GPU_STRIP_ELEMENTS) // rows, 1)
        strips = []
        for begin in range(0, block.shape[1], width):
            shape = min(width, block.shape[1] - begin), rows
            start = wanted_columns.start + begin, 0
            strip = Block.packed((columns, rows), start, shape, laws.WORD_DTYPE, block.device)
            strips.append((slice(begin, begin + width), strip.allocator(), strip.sampler(laws.WORDS)))

        def write(out: Array, digest: bytes) -> None:
            draw_values(out, digest)
            parts = (out.real, out.imag) if out.dtype.kind == "c" else (out,)
            places = child(digest, "zeros")

            def thin(strip: tuple) -> None:
                span, allocate, draw_words = strip
                words = allocate()
                draw_words(words, places)
                kept = _survivors(words, zeros)[:, wanted_rows].T
                for part in parts:  # as floats, negative values would leave −0.0
                    part.view(f"i{part.itemsize}")[:, span] *= kept

            # CuPy's current stream belongs to the calling thread.
            with threads.limit(threads.count() if on_cpu else 1):
                threads.for_each(thin, strips)

        return devices.bind(block.device, write)
