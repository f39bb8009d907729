"""Weights that are put together from smaller ones."""

import math
from collections.abc import Sequence
from typing import Any

from nnparams import arguments, devices
from nnparams.devices import Array
from nnparams.init.base import Initializer
from nnparams.init.block import Block, write_nothing
from nnparams.init.composite import Composite, part
from nnparams.init.fans import Axes, Fans, check_fans, roles
from nnparams.init.laid_out import LaidOut
from nnparams.init.recipes import checked, recipe
from nnparams.init.registry import InitializerLike
from nnparams.random.keys import child
from nnparams.random.launch import Writer


@recipe
class Assembled(Composite, LaidOut):
    """Keeps the layer's axes until the shape shows what they mean for each part."""

    fans: Fans = checked(check_fans, default=None)

    @property
    def axes(self) -> Axes | None:
        needed = super().axes
        return self._own_axes if needed and (self.layout or self.fans) else needed

    def _check_divides(self, block: Block, axis: int, count: int, what: str) -> int:
        """The size of each of `count` equal shares of the axis."""
        if block.whole[axis] % count:
            raise ValueError(
                f"axis {axis} of shape={block.whole} has size {block.whole[axis]}, which {count} {what} "
                f"do not divide; give it a multiple of {count}"
            )
        return block.whole[axis] // count


def _parts(name: str, specs: Sequence[Any]) -> tuple[Initializer, ...]:
    if not specs:
        raise ValueError("Blocks has no blocks; give an initializer for each, as in Blocks(0, 1, 0, 0)")
    return tuple(part(name, spec) for spec in specs)


@recipe
class Blocks(Assembled):
    """Equal blocks along `axis`, each a weight of its own from whatever `init.get` takes.

    Blocks(0, 1, 0, 0)  # an LSTM's bias, with the forget gate open
    """

    parts: tuple[Initializer, ...] = checked(_parts)
    axis: int = checked(arguments.integer, default=0)

    def __init__(
        self,
        *parts: "InitializerLike",
        axis: int = 0,
        layout: str | None = None,
        groups: int | None = None,
        fans: Fans = None,
    ) -> None:
        if len(parts) == 1 and isinstance(parts[0], list | tuple):  # and not one block of that constant
            parts = tuple(parts[0])
        self._settle(parts=parts, axis=axis, layout=layout, groups=groups, fans=fans)
        self.__post_init__()

    @property
    def _parts(self) -> tuple[Initializer, ...]:
        return self.parts

    def _times(self, factor: float) -> Initializer:
        return self._with(parts=tuple(factor * part for part in self.parts))

    @property
    def _starts_from_zeros(self) -> bool:  # type: ignore[override]
        return any(part._wants_zeros for part in self.parts)

    def writer(self, block: Block) -> Writer:
        return self._joined_writer(block, zeroed=True)

    def _cleared_writer(self, block: Block) -> Writer:
        return self._joined_writer(block, zeroed=False)  # only the parts that need it clear their blocks

    def _joined_writer(self, block: Block, zeroed: bool) -> Writer:
        rank, count, axes = len(block.whole), len(self.parts), self._own_axes
        if not -rank <= self.axis < rank:
            raise ValueError(f"axis={self.axis} is not an axis of shape={block.whole}; pass one that it has")
        axis = self.axis % rank
        size = self._check_divides(block, axis, count, "blocks")
        if axes.groups > 1 and roles(block.whole, axes.layout)[axis] == "o":
            axes = axes._replace(groups=axes.groups // math.gcd(axes.groups, count))

        wanted, writers = block.window[axis], []
        for number, initializer in enumerate(self.parts):
            first, last = (min(max(end - number * size, 0), size) for end in (wanted.start, wanted.stop))
            # A block outside the window is checked too, so that every shard refuses alike.
            told, share = initializer.for_layer(axes), block.along(axis, size, first, last - first)
            write = told._writer_on_zeros(share) if zeroed and told._wants_zeros else told._writer(share)
            if first < last:
                begin = number * size + first - wanted.start
                index = (*[slice(None)] * axis, slice(begin, begin + last - first))
                writers.append((write, index, str(number) if initializer.random else ""))

        def write_blocks(out: Array, digest: bytes) -> None:
            for write, index, name in writers:
                write(out[index], child(digest, name) if name else b"")

        return devices.bind(block.device, write_blocks)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([*map(repr, self.parts), *self._shown('parts')])})"


@recipe
class Icnr(Assembled):
    """A convolution before a pixel shuffle, with no checkerboard (Aitken et al., 2017).

    Each output of a smaller weight from `initializer` is repeated for all the pixels that it becomes.
    """

    initializer: Initializer = checked(part, kw_only=False)
    scale: int = checked(arguments.count, default=2, kw_only=False)

    @property
    def axes(self) -> Axes:
        inner = self.initializer.axes
        return self._own_axes._replace(layout=(inner and inner.layout) or self.layout)

    def _times(self, factor: float) -> Initializer:
        return self._with(initializer=factor * self.initializer)

    def writer(self, block: Block) -> Writer:
        letters = roles(block.whole, self.axes.layout)
        if letters.count("o") != 1:
            raise ValueError(f"layout={self.axes.layout!r} does not suit Icnr; give it one o axis")
        axis, copies = letters.index("o"), self.scale ** (letters.count("k") or 2)
        outputs = self._check_divides(block, axis, copies, f"pixels for scale={self.scale}")
        wanted = block.window[axis]
        first, last = wanted.start // copies, -(-wanted.stop // copies)
        small = block.along(axis, outputs, first, last - first).fresh()
        write_small = self.initializer.for_layer(self._own_axes)._writer(small)
        if 0 in block.shape:
            return write_nothing
        allocate, before = small.allocator(), (slice(None),) * axis

        def write(out: Array, digest: bytes) -> None:
            values = allocate()
            write_small(values, digest)
            for offset in range(min(copies, block.shape[axis])):
                target, begin = out[*before, offset::copies], (wanted.start + offset) // copies - first
                target[...] = values[*before, begin : begin + target.shape[axis]]

        return devices.bind(block.device, write)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([repr(self.initializer), *self._shown('initializer')])})"
