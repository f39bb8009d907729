"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words for any block index."""

from numba import uint32, uint64

from nnparams.random.kernels.lowering import inlined

Words = tuple[int, int, int, int]

LOW_HALF, HALF = uint64(0xFFFFFFFF), uint64(32)
TOP_BIT = uint64(1 << 63)


@inlined
def words32(block: int, stream: int, key: int) -> Words:
    # Each word sits in the low half of 64 bits, with junk above: the form that LLVM vectorises best.
    c0, c1, c2, c3 = uint64(block), uint64(block) >> HALF, stream, stream >> HALF
    k0, k1 = key, key >> HALF
    for _ in range(10):
        p, q = (c0 & LOW_HALF) * uint64(0xD2511F53), (c2 & LOW_HALF) * uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (q >> HALF) ^ c1 ^ k0, q, (p >> HALF) ^ c3 ^ k1, p
        k0, k1 = k0 + uint64(0x9E3779B9), k1 + uint64(0xBB67AE85)
    return uint32(c0), uint32(c1), uint32(c2), uint32(c3)


@inlined
def _join(high: int, low: int) -> int:
    return uint64(high) << HALF | uint64(low)


@inlined
def words64(block: int, stream: int, key: int) -> Words:
    """The same words as high halves, so that a float64 draw refines the float32 one."""
    high, low = words32(block, stream, key), words32(uint64(block) | TOP_BIT, stream, key)
    return _join(high[0], low[0]), _join(high[1], low[1]), _join(high[2], low[2]), _join(high[3], low[3])
