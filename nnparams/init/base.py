"""What every initializer can do: make an array or a window of one, fill in place, and describe itself."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import numpy as np

from nnparams import arguments, devices, dtypes, overwrites
from nnparams.arguments import Shape, ShapeLike, Window
from nnparams.devices import Array
from nnparams.dtypes import DType, DTypeLike
from nnparams.init import config
from nnparams.init.block import Block, check_memory, writable, write_nothing
from nnparams.init.fans import Axes
from nnparams.random.keys import DIGEST_SIZE, Key, RngLike, draw, drawing_from
from nnparams.random.launch import Writer

Maker = Callable[[RngLike], Array]
Part = tuple[Shape, Shape]
"""A window's start and shape."""
Target = TypeVar("Target")

_MOST_PREPARED = 256
# NaNs that no arithmetic makes, to tell an element that was never written from one that holds NaN.
_UNWRITTEN = {2: 0x7FD5, 4: 0x7FD55555, 8: 0x7FFD555555555555}


class Initializer:
    """A recipe for an array's values.

    To write your own, define `fill`, and keep each argument in an attribute of the same name:

        @init.register
        @dataclass(frozen=True)
        class Signs(init.Initializer):
            size: float = 1.0

            def fill(self, array, key):
                array[...] = self.size * numpy.sign(init.Normal()(array, rng=key))
    """

    random = True
    """Whether it takes a draw from `rng`."""

    _starts_from_zeros = False

    def fill(self, array: Array, key: Key) -> None:
        """Write every element of a whole, row-major array, on any device."""
        raise NotImplementedError(f"{type(self).__name__} must define fill(self, array, key)")

    def generate(
        self,
        shape: ShapeLike,
        *,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
        window: Window | None = None,
    ) -> Array:
        """A new plain array of `shape`, or only its block `[window]`, a tuple of step-1 slices."""
        return self.maker(shape, dtype, device, window)(rng)

    def maker(
        self, shape: ShapeLike, dtype: DTypeLike, device: str | None, window: Window | None = None
    ) -> Maker:
        """`generate` as a function of `rng` alone, with all checks and set-up done once."""
        whole = shape if arguments.is_plain_shape(shape) else arguments.shape(shape)
        part = None if window is None else arguments.window(window, arguments.shape(whole))
        return self._prepared(Initializer._maker, whole, part, dtypes.resolve(dtype), devices.resolve(device))

    def __call__(self, array: Target, *, rng: RngLike = None) -> Target:
        """Fill a NumPy or CuPy array or a Variable in place, by logical index, and return it."""
        return self.fill_window(array, None, None, rng=rng)

    def fill_window(
        self, array: Any, shape: ShapeLike | None, window: Window | None, *, rng: RngLike = None
    ) -> Any:
        """Fill `array` in place with the block `[window]` of an array of `shape`, and return it."""
        overwrite = getattr(array, "overwrite", None)  # a Variable's
        out = array.data if overwrite else array
        if type(out) is np.ndarray and out.flags.writeable:
            device = devices.CPU
        else:
            out = writable(out)
            device = devices.device_of(out)
        whole = out.shape if shape is None else arguments.shape(shape)
        part = None if window is None else arguments.window(window, whole)
        memory = out.shape, out.strides, out.dtype, device
        write = self._prepared(Initializer._writer_in_place, whole, part, *memory)
        digest = draw(rng) if self.random else b""
        if overwrite:
            overwrite()
        else:
            overwrites.record(out)  # a Variable may be wrapping it
        write(out, digest)
        return array

    def check(self, shape: ShapeLike, dtype: DTypeLike = "float32") -> None:
        """Raise what `generate` would for this shape and dtype, without computing anything."""
        whole = arguments.shape(shape)
        origin = (0,) * len(whole)
        self._prepared(Initializer._maker, whole, (origin, origin), dtypes.resolve(dtype), devices.CPU)

    def writer(self, block: Block) -> Writer:
        """Check the block, and return the function that writes it.

        This one computes the whole array with `fill`. Override it to compute only the block.
        """
        entire = Block.entire(block.whole, block.dtype, block.device)

        def write(out: Array, digest: bytes) -> None:
            scratch, key = entire.allocator()(), Key.from_digest(digest or bytes(DIGEST_SIZE))
            bits, unwritten = scratch.view(f"i{scratch.itemsize}"), _UNWRITTEN[scratch.itemsize]
            bits.fill(unwritten)
            with drawing_from(key):  # so that even a draw with no rng= follows the key
                self.fill(scratch, key)
            if (bits == unwritten).any():
                raise ValueError(
                    f"{self!r} left elements unwritten; fill the array in place, as in array[...] = values"
                )
            out[...] = scratch[block.window]

        return devices.bind(block.device, write)

    def for_layer(self, axes: Axes) -> Self:
        """The initializer as a layer with these axes would use it. An explicit layout is kept."""
        return self

    @property
    def axes(self) -> Axes | None:
        """What it has been told of a weight's axes, or `None` if it does not depend on them."""
        return None

    def arguments(self) -> dict[str, Any]:
        """The keywords that build an equal initializer."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def to_config(self) -> dict[str, Any]:
        """A dict that JSON can hold, and from which `init.get` builds an equal initializer."""
        return config.encode(type(self), self.arguments())

    def _maker(self, shape: Shape, part: Part | None, dtype: DType, device: str) -> Maker:
        whole = arguments.shape(shape)
        block = Block.packed(whole, *part or arguments.window(None, whole), dtype, device)
        write, allocate = self._checked_writer(block), block.allocator(self._starts_from_zeros)
        random = self.random

        def make(rng: RngLike) -> Array:
            out = allocate()
            write(out, draw(rng) if random else b"")
            return out

        return make

    def _writer_in_place(
        self, whole: Shape, part: Part | None, shape: Shape, strides: Shape, dtype: DType, device: str
    ) -> Writer:
        check_memory(shape, strides, dtype)
        start, size = part or arguments.window(None, whole)
        if size != shape:
            raise ValueError(
                f"the window of shape={whole} has shape {size}, but array has {shape}; match them"
            )
        block = Block(whole, start, shape, strides, dtype, device)
        write = self._checked_writer(block)
        if not self._starts_from_zeros:
            return write
        clear = block.repeater(np.zeros((), block.dtype))

        def clear_and_write(out: Array, digest: bytes) -> None:
            clear(out, digest)
            write(out, digest)

        return clear_and_write

    def _checked_writer(self, block: Block) -> Writer:
        write = self.writer(block)
        return write if math.prod(block.shape) else write_nothing

    def _prepared(self, *request: Any) -> Any:
        """`request[0](self, *request[1:])`, remembered: set-up costs more than a small fill."""
        found = self._memo.get(request)
        if found is None:
            if len(self._memo) >= _MOST_PREPARED:
                self._memo.clear()
            found = self._memo[request] = request[0](self, *request[1:])
        return found

    @functools.cached_property
    def _memo(self) -> dict[Hashable, Any]:
        return {}

    def _settle(self, **checked: Any) -> None:
        """Store arguments in their standard form, on a frozen instance."""
        vars(self).update(checked)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_memo"}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _same(self.arguments(), other.arguments())

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = (
            f"{name}={_brief(value)}"
            for name, value in self.arguments().items()
            if not _same(value, getattr(type(self), name, ...))  # a class attribute holds the default
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    return f"<array of shape {value.shape}>" if devices.is_array(value) else repr(value)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[name], b[name]) for name in a)
    if isinstance(a, (tuple, list)) and isinstance(b, (tuple, list)):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.shape(a) == np.shape(b) and bool(np.all((a == b) | ((a != a) & (b != b))))
    return bool(a == b or (a != a and b != b))
