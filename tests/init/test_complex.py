import json
import math

import jax
import numpy as np
import pytest
from scipy import stats

from nnparams import devices, init
from tests.support import assert_same_bits

COMPLEX = ["complex64", "complex128"]
EXACT = [
    init.Normal(mean=1, std=2),
    init.Uniform(low=-1, high=3),
    init.TruncatedNormal(mean=1, std=0.5, cutoff=1),
    init.GlorotUniform(),
    init.VarianceScaling(distribution="truncated_normal"),
    -0.3 * init.HeUniform(),
    init.Sparse(sparsity=0.4),
    init.Constant(2 - 1j),
    init.Constant(np.arange(9) * 1j),
    init.Identity(),
    init.Dirac(),
    init.Ones(),
]


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("distribution", ["normal", "truncated_normal", "uniform"])
def test_the_laws_are_jaxs(distribution, dtype):
    shape = 400, 500
    ours = init.VarianceScaling(scale=2, distribution=distribution, layout="io")
    ours = ours.generate(shape, dtype=dtype, rng=1).ravel()
    theirs = jax.nn.initializers.variance_scaling(2, "fan_in", distribution)
    theirs = np.asarray(theirs(jax.random.key(0), shape, "complex64")).ravel()
    assert np.mean(abs(ours) ** 2) == pytest.approx(2 / 400, rel=0.007)
    if distribution == "truncated_normal":  # JAX's constant leaves its variance 1.9% too large
        theirs = theirs * math.sqrt(1 - math.exp(-4))
    for part in abs, np.angle, np.real, np.imag, lambda w: (w * w).real:
        assert stats.ks_2samp(part(ours), part(theirs), method="asymp").pvalue > 1e-4


def test_the_plain_laws():
    normal = init.Normal(mean=1, std=2).generate(10**5, dtype="complex64", rng=1)
    for part in normal.real - 1, normal.imag:
        assert stats.kstest(part, stats.norm(0, math.sqrt(2)).cdf).pvalue > 1e-3
    square = init.Uniform(low=-1, high=3).generate(10**5, dtype="complex64", rng=1)
    for part in square.real, square.imag:
        assert stats.kstest(part, stats.uniform(-1, 4).cdf).pvalue > 1e-3
    for cutoff in 0.05, 1.5:
        cut = init.TruncatedNormal(mean=1, std=3, cutoff=cutoff).generate(10**5, dtype="complex64", rng=1)
        assert stats.kstest(abs((cut - 1) / 3) ** 2, stats.truncexpon(cutoff**2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-5), ("complex128", 1e-13)])
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (70, 200), (300, 130)])
def test_orthogonal_is_unitary(shape, dtype, tolerance):
    q = init.Orthogonal(gain=2).generate(shape, dtype=dtype, rng=1).astype(complex)
    q = q if shape[0] <= shape[1] else q.T
    np.testing.assert_allclose(q @ q.conj().T / 4, np.eye(len(q)), rtol=0, atol=tolerance)


@pytest.mark.parametrize("size", [3, 40])
def test_orthogonal_has_the_haar_law(size):
    ours = init.Orthogonal(layout="boi").generate((1000, size, size), dtype="complex64", rng=3)
    scipys = stats.unitary_group.rvs(size, 1000, random_state=0)
    for statistic in lambda q: q[:, 0, 0], lambda q: q[:, -1, -1], lambda q: q.trace(0, 1, 2), np.linalg.det:
        for part in np.real, np.angle:
            assert stats.ks_2samp(part(statistic(ours)), part(statistic(scipys))).pvalue > 1e-4


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("initializer", EXACT, ids=repr)
def test_windows_fills_and_configs(initializer, dtype):
    whole, window = initializer.generate((8, 9), dtype=dtype, rng=4), np.s_[2:, 1:4]
    assert_same_bits(initializer.generate((8, 9), dtype=dtype, rng=4, window=window), whole[window])
    assert_same_bits(initializer(np.ones((18, 8), dtype)[::-2].T, rng=4), whole)
    assert init.get(json.loads(json.dumps(initializer.to_config()))) == initializer


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("initializer", [*EXACT, init.Orthogonal()], ids=repr)
def test_a_gpu_gives_the_cpus_values(cuda, initializer, dtype):
    expected = initializer.generate((8, 9), dtype=dtype, rng=4)
    filled = initializer(devices.to_device(np.ones((9, 8), dtype), cuda).T, rng=4)
    if initializer == init.Orthogonal():
        np.testing.assert_allclose(filled.get(), expected, atol=2e-6)
    else:
        assert_same_bits(filled, expected)


@pytest.mark.parametrize(
    ("spec", "dtype", "error", "message"),
    [
        (init.TruncatedNormal(cutoff=(0, 2)), "complex64", ValueError, "cut is on the modulus"),
        (1j, "float32", TypeError, "not real, so it cannot fill float32"),
        (1e39j, "complex64", ValueError, "complex64 ends"),
        (lambda array: array.real.fill(1), "complex64", ValueError, "left elements unwritten"),
    ],
)
def test_bad_input_is_named(spec, dtype, error, message):
    with pytest.raises(error, match=message):
        init.get(spec).generate(3, dtype=dtype)
