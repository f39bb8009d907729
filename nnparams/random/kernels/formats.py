"""How each dtype is drawn and stored. The half types are rounded by hand, as not every CPU can."""

from typing import Any, NamedTuple

from numba import float32, float64, int32, uint16, uint32, uint64

from nnparams.random.kernels import philox
from nnparams.random.kernels.intrinsics import from_bits, larger, to_bits
from nnparams.random.kernels.lowering import Function, inlined


@inlined
def _unchanged(x: float) -> float:
    return x


@inlined
def _to_bfloat16(x: float) -> int:
    bits = uint32(to_bits(x))
    return uint16(uint32(bits + uint32(0x7FFF) + (bits >> uint32(16) & uint32(1))) >> uint32(16))


@inlined
def _to_float16(x: float) -> int:
    # Adding a power of two 13 binades up makes the FPU round to float16's spacing, subnormals
    # included, and leaves the count of those steps in the sum's low bits.
    bits = to_bits(x)
    binade = larger(int32(bits & 0x7F800000), int32(0x38800000))
    steps = to_bits(abs(x) + from_bits(int32(binade + (13 << 23))))
    return uint16(steps + ((binade - 0x38800000) >> 13) + (bits >> 16 & 0x8000))


class Format(NamedTuple):
    word: Any
    words: Function
    real: Any
    item: Any
    store: Function


FORMATS = {
    "float16": Format(uint32, philox.words32, float32, uint16, _to_float16),
    "bfloat16": Format(uint32, philox.words32, float32, uint16, _to_bfloat16),
    "float32": Format(uint32, philox.words32, float32, float32, _unchanged),
    "float64": Format(uint64, philox.words64, float64, float64, _unchanged),
    "uint32": Format(uint32, philox.words32, float32, uint32, _unchanged),
}
