"""One value, written all over an array."""

import functools
from collections.abc import Callable

import numpy as np

from nnparams import devices, threads
from nnparams.devices import Array
from nnparams.jit.fusion import elementwise
from nnparams.jit.values import Value

_FEWEST_BYTES_FOR_KERNEL = 1 << 17  # for less, NumPy's own fill is as quick, and needs no compiler
_FEWEST_BYTES_FOR_COPIES = 1 << 25  # past the caches, memcpy can write without reading first
_PATTERN_BYTES = 1 << 14


@elementwise
def _repeat(bits: Value) -> Value:
    return bits


def _copy_pattern(pattern: np.ndarray, part: np.ndarray) -> None:
    whole_copies = len(part) - len(part) % len(pattern)
    part[:whole_copies].reshape(-1, len(pattern))[...] = pattern
    part[whole_copies:] = pattern[0]


def filler(value: np.ndarray, size: int, device: str) -> Callable[..., None]:
    """`fill(out, *ignored)`, for arrays of `size` elements with the dtype of the 0-d array `value`."""
    scalar, size = value[()], size * value.itemsize

    def fill_small(out: Array, *_: object) -> None:
        out.fill(scalar)

    if device != devices.CPU or size < _FEWEST_BYTES_FOR_KERNEL:
        return devices.bind(device, fill_small)
    bits = value.view(f"u{value.itemsize}") if value.itemsize <= 8 else None

    def fill_large(out: Array, *_: object) -> None:
        if not out.flags.forc:  # scattered stores gain nothing from vectors
            out[...] = value
        elif bits is not None and size < _FEWEST_BYTES_FOR_COPIES:
            _repeat(bits, out=out.view(bits.dtype))
        else:
            copy = functools.partial(_copy_pattern, np.full(_PATTERN_BYTES // value.itemsize, value))
            threads.for_each(copy, np.array_split(out.ravel("K"), threads.count()))

    return fill_large
