"""Running a user's own code, which fills a whole array, as the writer of any block."""

import contextvars
import inspect
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from nnparams import devices, dtypes
from nnparams.arguments import Shape
from nnparams.devices import Array
from nnparams.init.block import Block, write_nothing
from nnparams.init.fans import Axes
from nnparams.init.pieces import store
from nnparams.random.keys import DIGEST_SIZE, Key, drawing_from
from nnparams.random.launch import Writer

Fill = Callable[[Array, Key], object]

# NaNs that no arithmetic makes, to tell an element that was never written from one that holds NaN.
_UNWRITTEN = {2: 0x7FD5, 4: 0x7FD55555, 8: 0x7FFD555555555555}


class Weight(NamedTuple):
    """A layer's weight, which a user's code is filling."""

    shape: Shape
    axes: Axes

    def axes_of(self, shape: Shape) -> Axes | None:
        """The axes of an array that the code makes: the weight's, a slice's, or none that are known."""
        if shape == self.shape:
            return self.axes
        fits = len(shape) == len(self.shape) and all(map(int.__le__, shape, self.shape))
        return self.axes._replace(groups=1) if fits else None


enclosing: contextvars.ContextVar[Weight | None] = contextvars.ContextVar("nnparams.weight", default=None)


def keyed(function: Callable[..., Any]) -> Fill:
    """A callable that fills an array, as a `fill`. If it has a parameter `rng`, that gets the key."""
    if "rng" in inspect.signature(function).parameters:
        return lambda array, key: function(array, rng=key)
    return lambda array, key: function(array)


def writer(owner: object, fill: Fill, block: Block, widens_halves: bool) -> Writer:
    if 0 in block.shape:
        return write_nothing
    whole = Block.entire(
        block.whole, dtypes.working(block.dtype) if widens_halves else block.dtype, block.device
    )
    size = dtypes.component(whole.dtype).itemsize

    def compute(key: Key) -> Array:
        values = whole.allocator()()
        bits = values.reshape(-1).view(f"i{size}")
        bits.fill(_UNWRITTEN[size])
        with drawing_from(key):  # so that even a draw with no rng= follows the key
            fill(values, key)
        if (bits == _UNWRITTEN[size]).any():
            raise ValueError(
                f"{owner!r} left elements unwritten; fill the array in place, as in array[...] = values"
            )
        return values

    def write(out: Array, digest: bytes) -> None:
        key = Key.from_digest(digest or bytes(DIGEST_SIZE))
        # Only a second run shows every source of values that is not the key, such as an unseeded generator.
        first = _checksum(compute(key)) if block.shape != block.whole else None
        values = compute(key)
        if first is not None and first != _checksum(values):
            raise ValueError(
                f"{owner!r} gives other values each time for one key, so its windows and shards would not "
                "fit together; draw with nnparams.init, or from numpy.random.default_rng(list(key.digest)), "
                "and not from NumPy's, Python's or torch's global generator"
            )
        store(owner, out, values[block.view])

    return devices.bind(block.device, write)


def _checksum(values: Array) -> int:
    return zlib.crc32(devices.to_device(values, devices.CPU).reshape(-1).view("u1").data)
