"""One value, written all over an array."""

from collections.abc import Callable

import numpy as np

from nnparams import devices, threads
from nnparams.devices import Array
from nnparams.jit.fusion import elementwise
from nnparams.jit.values import Value

_FEWEST_BYTES_FOR_KERNEL = 1 << 17  # for less, NumPy's own fill is over before a kernel has been found
_FEWEST_BYTES_FOR_COPIES = 1 << 25  # past the caches, memcpy can write without reading first
_PATTERN_BYTES = 1 << 14


@elementwise
def _repeat(bits: Value) -> Value:
    return bits


def filler(value: np.ndarray, size: int, device: str) -> Callable[..., None]:
    """`fill(out, *ignored)`, for arrays of `size` elements with the dtype of the 0-d array `value`."""
    scalar, size = value[()], size * value.itemsize

    def fill_small(out: Array, *_: object) -> None:
        out.fill(scalar)

    if device != devices.CPU or size < _FEWEST_BYTES_FOR_KERNEL or value.itemsize > 8:
        return devices.bind(device, fill_small)
    bits = value.view(f"u{value.itemsize}")

    def fill(out: Array, *_: object) -> None:
        _repeat(bits, out=out.view(bits.dtype))

    if size < _FEWEST_BYTES_FOR_COPIES:
        return fill
    pattern = np.full(_PATTERN_BYTES // value.itemsize, value)

    def copy_pattern(part: np.ndarray) -> None:
        whole_copies = len(part) - len(part) % len(pattern)
        part[:whole_copies].reshape(-1, len(pattern))[...] = pattern
        part[whole_copies:] = value

    def fill_large(out: Array, *_: object) -> None:
        if out.flags.forc:
            threads.for_each(copy_pattern, np.array_split(out.ravel("K"), threads.count()))
        else:
            fill(out)

    return fill_large
