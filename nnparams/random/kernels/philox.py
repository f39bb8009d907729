"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words for any block index."""

from nnparams.jit.control import when
from nnparams.jit.memory import Pointer
from nnparams.jit.tracing import current
from nnparams.jit.values import UINT32, UINT64, Value, consecutive, interleave, where

DigestWords = tuple[Value, Value]
"""A digest's two halves: the stream, and the key proper."""

_LOW_HALF = 0xFFFFFFFF


def words32(block: Value, digest: DigestWords) -> list[Value]:
    # Each word sits in the low half of 64 bits, with junk above, so a product is one vector instruction.
    block, (stream, key) = block.to(UINT64), digest
    c0, c1, c2, c3 = block, block >> 32, stream, stream >> 32
    k0, k1 = key, key >> 32
    for _ in range(10):
        p, q = (c0 & _LOW_HALF) * 0xD2511F53, (c2 & _LOW_HALF) * 0xCD9E8D57
        c0, c1, c2, c3 = (q >> 32) ^ (c1 ^ k0), q, (p >> 32) ^ (c3 ^ k1), p
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return [word.to(UINT32) for word in (c0, c1, c2, c3)]


def words64(block: Value, digest: DigestWords) -> list[Value]:
    """The same words as high halves, so that a float64 draw refines the float32 one."""
    pairs = zip(words32(block, digest), words32(block | 1 << 63, digest), strict=True)
    return [high.to(UINT64) << 32 | low for high, low in pairs]


def word_at(index: Value, digest: DigestWords) -> Value:
    """The 32-bit word of one element, for a kernel that draws as it goes."""
    if index.step != 1:
        a, b, c, d = words32(index >> 2, digest)
        odd = index & 1 == 1
        return where(index & 2 == 0, where(odd, b, a), where(odd, d, c))
    # Neighbouring lanes share blocks, and reach into one more if they start inside the first.
    block, lane, lanes = index.first >> 2, index.first & 3, index.lanes
    a, b, c, d = words32(consecutive(block, lanes // 4), digest)
    words = Pointer.to_stack(UINT32, lanes + 4)
    with current().setting(mask=None):
        words[consecutive(0, lanes)] = interleave(interleave(a, c), interleave(b, d))
        with when(lane != 0):
            for number, word in enumerate(words32(block + lanes // 4, digest)):
                words[lanes + number] = word
        return words[consecutive(lane, lanes)]
