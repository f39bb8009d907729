"""The kernels give the bits that docs/stream.md promises."""

import math

import numpy as np
import pytest
import randomgen

from nnparams import Key, init, jit
from nnparams.init.block import Block
from nnparams.random import laws
from nnparams.random.kernels import philox
from tests import reference
from tests.support import DTYPES, assert_same_bits

# Random123's known answers: counter, key, result.
KNOWN_ANSWERS = [
    ("00000000 00000000 00000000 00000000", "00000000 00000000", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
]
KEY = Key(2027)
FIRST = 2**40 + 1
INDICES = range(FIRST, FIRST + 150)


@jit.elementwise
def philox_block(block, digest):
    return tuple(philox.words32(block, digest))


@pytest.mark.parametrize("answer", KNOWN_ANSWERS)
def test_philox_gives_the_known_answers(answer):
    counter, key, expected = ([int(word, 16) for word in part.split()] for part in answer)
    given = np.array(counter + key, np.uint32)
    result = np.array(philox_block(given[:2].view(np.uint64), given[2:].tobytes())).ravel()
    assert result.tolist() == expected == list(reference.philox(counter, key))


def test_words_match_another_philox():
    words = np.empty(10_000, np.uint32)
    Block.packed((2**50,), (2**40,), words.shape, words.dtype, "cpu").sampler(laws.WORDS)(words, KEY.digest)
    key, stream = divmod(int.from_bytes(KEY.digest, "little"), 2**64)
    oracle = randomgen.Philox(counter=(stream << 64) + 2**38 - 1, key=key, number=4, width=32)
    np.testing.assert_array_equal(words, oracle.random_raw(len(words)))


def drawn(initializer, dtype):
    return initializer.generate(2**50, dtype=dtype, rng=KEY, window=slice(INDICES.start, INDICES.stop))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-0.3, 0.7), (1, 1.02)])
def test_uniform_follows_the_specification(dtype, low, high):
    stream = reference.Stream(KEY.digest, dtype)
    expected = np.array([stream.uniform(index, low, high) for index in INDICES])
    assert_same_bits(drawn(init.Uniform(low=low, high=high), dtype), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.1, 0.02), (0, 1e-5)])
def test_normal_follows_the_specification(dtype, mean, std):
    stream = reference.Stream(KEY.digest, dtype)
    expected = np.array([stream.normal(index, mean, std) for index in INDICES])
    assert_same_bits(drawn(init.Normal(mean=mean, std=std), dtype), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("cutoff", [(-2, 2), (2.7, 4), (-math.inf, math.inf), (6.7, math.inf), (-1e6, -40)])
def test_truncated_normal_follows_the_specification(dtype, cutoff):
    expected = np.array(list(reference.Stream(KEY.digest, dtype).truncated_normal(INDICES, 0.1, 0.7, cutoff)))
    assert_same_bits(drawn(init.TruncatedNormal(mean=0.1, std=0.7, cutoff=cutoff), dtype), expected)


@pytest.mark.parametrize("shape", [(1, 1), (5, 9), (9, 5), (150, 170), (300, 140)])
def test_orthogonal_follows_the_specification(shape):
    expected = reference.orthogonal(init.Normal().generate(shape, dtype="float64", rng=KEY))
    for dtype, tolerance in ("float64", 1e-13), ("float32", 3e-6):
        np.testing.assert_allclose(
            init.Orthogonal().generate(shape, dtype=dtype, rng=KEY), expected, 0, tolerance
        )


def test_unitary_and_grouped_matrices_follow_the_specification():
    for shape in (3, 5, 9), (2, 70, 40):
        gaussian = init.Normal().generate(shape, dtype="complex128", rng=KEY)
        expected = np.concatenate([reference.orthogonal(matrix) for matrix in gaussian])
        grouped = init.Orthogonal(groups=shape[0]).generate(expected.shape, dtype="complex128", rng=KEY)
        np.testing.assert_allclose(grouped, expected, 0, 1e-13)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_scaled_law_follows_the_specification(dtype):
    stream = reference.Stream(KEY.digest, "float64" if dtype == "float64" else "float32")
    expected = np.array([stream.normal(index, 0.1 * 0.3, 0.7 * 0.3) for index in INDICES])
    assert_same_bits(drawn(0.3 * init.Normal(mean=0.1, std=0.7), dtype), expected.astype(dtype))


@pytest.mark.parametrize(("dtype", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_the_complex_laws_follow_the_specification(dtype, part):
    stream, moduli = (reference.Stream(key.digest, part) for key in (KEY, KEY["modulus"]))
    period = stream.real(2 * 1.2 * 1.2)
    for initializer, pair in {
        init.Normal(mean=0.1, std=0.7): lambda i: stream.complex_normal(i, 0.1, 0.7),
        init.Uniform(low=-1, high=2): lambda i: [stream.uniform(2 * i + n, -1, 2) for n in (0, 1)],
        init.HeUniform(fans=(5, 5)): lambda i: stream.stretched(
            i, lambda s: moduli.uniform(i, 0, 1), math.sqrt(2 * (2 / 5))
        ),
        init.TruncatedNormal(std=0.7, cutoff=1.2): lambda i: stream.stretched(
            i, lambda s: max(s - period * np.floor(s / period), 0), 0.7 * math.sqrt(0.5)
        ),
    }.items():
        assert_same_bits(drawn(initializer, dtype), np.array([*map(pair, INDICES)], part).view(dtype)[:, 0])


def test_sparse_follows_the_specification():
    expected = init.Normal(std=0.01).generate((20, 7), rng=KEY)
    words = reference.Stream(KEY["zeros"].digest, "float32").word
    for column in range(7):
        expected[sorted(range(20), key=lambda row: words(20 * column + row))[:7], column] = 0
    assert_same_bits(init.Sparse(sparsity=0.33).generate((20, 7), rng=KEY), expected)
