"""Each law against SciPy and mpmath."""

import math

import mpmath
import numpy as np
import pytest
from scipy import stats

from nnparams import Key, init, normal, truncated_normal, uniform
from nnparams.jit import coefficients as shared_coefficients
from nnparams.random.kernels import coefficients
from nnparams.random.normal_masses import cut_constants
from scripts import fit_polynomials
from tests import reference
from tests.support import DTYPES, assert_same_bits

CUTS = [
    (-2, 2),
    (-1e-6, 1e-6),
    (0, math.inf),
    (-1, 4),
    (5.5, 1e6),
    (-math.inf, -9),
    (3, 3.001),
    (1000, math.inf),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("initializer", "law"),
    [
        (init.Uniform(low=-3, high=5), stats.uniform(-3, 8)),
        (init.Normal(mean=1, std=2), stats.norm(1, 2)),
        *((init.TruncatedNormal(std=2, cutoff=cut), stats.truncnorm(*cut, scale=2)) for cut in CUTS[:-1]),
    ],
    ids=repr,
)
def test_the_distribution_is_scipys(initializer, law, dtype):
    assert stats.kstest(initializer.generate(50_000, dtype=dtype, rng=1).astype(float), law.cdf).pvalue > 1e-3


def test_the_normals_tails_hold_their_mass():
    values = normal(30_000_000, rng=2).data
    for sigmas in 1, 2, 3, 4, 4.5:
        expected = values.size * stats.norm.sf(sigmas)
        for beyond in values > sigmas, values < -sigmas:
            assert abs(np.count_nonzero(beyond) - expected) < 4 * math.sqrt(expected)
    assert np.count_nonzero(values) == values.size


def test_neighbours_are_independent():
    lanes = normal(200_000, 8, rng=3).data.T
    for values in lanes, lanes**2:
        np.testing.assert_allclose(np.corrcoef(values), np.eye(8), atol=0.01)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-7), ("float64", 2e-15)])
@pytest.mark.parametrize("cut", [*CUTS, (-math.inf, math.inf), (1e8, math.inf)], ids=str)
def test_truncated_values_are_the_exact_quantiles(cut, dtype, tolerance):
    values = init.TruncatedNormal(cutoff=cut).generate(100_000, dtype=dtype, rng=4)
    stream, (a, b) = reference.Stream(Key(4).digest, dtype), cut
    floor = min(1, max(abs(a), abs(b)))  # near 0, the error is absolute
    with mpmath.workdps(50):
        for index in map(int, [values.argmin(), values.argmax(), *range(30)]):
            u, x = (stream.word(index) + mpmath.mpf(0.5)) / 2**stream.bits, mpmath.mpf(float(values[index]))
            side = -1 if x > 0 else 1
            tail, wanted = mpmath.ncdf(side * x), (1 - u) * mpmath.ncdf(side * a) + u * mpmath.ncdf(side * b)
            assert abs(mpmath.log(tail / wanted)) * tail / mpmath.npdf(x) < tolerance * max(abs(x), floor)


@pytest.mark.parametrize("x", [1e-18, 0.3, 5.99, 6.0, 12.0, 1e4, 1e9])
def test_host_constants_are_correctly_rounded(x):
    with mpmath.workdps(80):
        expected = float(mpmath.erf(x / mpmath.sqrt(2))), float(-mpmath.log(4 * mpmath.ncdf(-x)))
    assert cut_constants(x, math.inf)[2::2] == expected


@pytest.mark.parametrize("name", fit_polynomials.FITS)
def test_each_polynomials_worst_error_is_about_one_rounding(name):
    target, low, high = fit_polynomials.FITS[name]
    with mpmath.workdps(60):
        samples = [(x, *target(x)) for x in mpmath.linspace(low + 1e-9, high, 200)]
        for dtype, table in (vars(coefficients) | vars(shared_coefficients))[name]._asdict().items():
            table = np.array(table, dtype).tolist()
            worst = max(abs(mpmath.polyval(table, x) - ideal) * weight for x, ideal, weight in samples)
            assert worst < 1.25 * np.finfo(dtype).eps


@pytest.mark.parametrize(
    "initializer", [init.Uniform(low=-1), init.Normal(), init.TruncatedNormal()], ids=repr
)
def test_the_dtype_changes_only_the_rounding(initializer):
    single = initializer.generate(10**6, rng=5)
    assert np.count_nonzero(abs(initializer.generate(10**6, dtype="float64", rng=5) - single) > 1e-5) <= 3
    for dtype in "float16", "bfloat16":
        half = initializer.generate(10**6, dtype=dtype, rng=5)
        assert_same_bits(half, np.minimum(single.astype(dtype), half.max()))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (-1, 0), (0.1, 0.3), (-0.07, 0.07), (1, 1.01), (-6e4, 6e4)]
)
def test_uniform_never_leaves_its_range(dtype, low, high):
    values = uniform(10**6, low=low, high=high, dtype=dtype, rng=6).data
    assert low <= float(values.min()) and float(values.max()) < min(high, float(values.dtype.type(high)))


def test_uniform_spans_all_of_float32():
    values = uniform(1000, low=-3.4e38, high=3.4e38, rng=0).data
    assert np.isfinite(values).all() and values.min() < -3e38 and values.max() > 3e38


def test_a_distant_cut_in_bfloat16_puts_nothing_on_a_bound():
    for seed in range(50):
        values = truncated_normal(10, 500, std=0.02, cutoff=100, dtype="bfloat16", rng=seed).data
        assert abs(values.astype(float)).max() < 7 * 0.02


def test_a_cut_far_in_the_tail_stays_just_above_it():
    values = truncated_normal(10**6, cutoff=(5.5, 1e6), rng=7).data
    assert values.min() >= 5.5 and values.max() < 9
    assert values.mean(dtype=float) == pytest.approx(5.671, abs=1e-3)


def test_the_bfloat16_normal_has_tails_and_detail():
    values = normal(10**7, dtype="bfloat16", rng=8).data
    wide = values.astype(np.float32)
    assert abs(wide).max() > 5 and abs(wide.mean(dtype=float)) < 1e-3
    assert np.count_nonzero(np.bincount(values.view(np.uint16))) > 3000
