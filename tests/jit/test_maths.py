"""The scalar functions, against mpmath and at the edges of the number line."""

import functools

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from nnparams import devices, jit
from tests.support import assert_same_bits

# The exact function, one for the edges, and the most units in the last place by which ours may be off.
FUNCTIONS = {
    "exp": (mpmath.exp, np.exp, 1.5),
    "expm1": (mpmath.expm1, np.expm1, 2),
    "log": (mpmath.log, np.log, 2),
    "log1p": (mpmath.log1p, np.log1p, 2.5),
    "tanh": (mpmath.tanh, np.tanh, 3),
    "sigmoid": (lambda x: 1 / (1 + mpmath.exp(-x)), special.expit, 3),
    "normal_cdf": (mpmath.ncdf, special.ndtr, 6),
    "normal_pdf": (mpmath.npdf, stats.norm.pdf, 3),
}


@functools.cache
def compiled(name):
    return jit.elementwise(getattr(jit, name))


def points(name, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    if name == "log":
        return np.concatenate(
            [2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, 500), rng.uniform(0, 3, 500)]
        )
    reach = np.log(float(info.max))
    lowest = -np.sqrt(2.3 * reach) if name.startswith("normal") else -1.17 * reach
    x = np.concatenate([rng.uniform(lowest, reach, 400), rng.normal(0, 2, 400), rng.normal(size=200) ** 15])
    x = x[abs(x) < 1.2 * reach].clip(max=reach - 1e-3)
    return x[x > -1] if name == "log1p" else x


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_errors_are_a_few_units_in_the_last_place(name, dtype):
    exact, _, most = FUNCTIONS[name]
    x = points(name, dtype).astype(dtype)
    y = compiled(name)(x)
    with mpmath.workdps(40):
        pairs = zip(x.tolist(), y.tolist(), np.spacing(abs(y)).tolist(), strict=True)
        assert max(abs(exact(mpmath.mpf(a)) - b) / unit for a, b, unit in pairs) <= most


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_infinities_nan_zeros_and_subnormals(put, name, dtype):
    info = np.finfo(dtype)
    edges = np.array(
        [
            0,
            info.smallest_subnormal,
            3 * info.smallest_subnormal,
            info.tiny,
            1,
            800,
            info.max,
            np.inf,
            np.nan,
        ],
        dtype,
    )
    x = np.concatenate([edges, -edges])
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name][1](x.astype("d")).astype(dtype)
    actual = devices.to_device(compiled(name)(put(x)), "cpu")
    np.testing.assert_allclose(actual, expected, 4 * info.eps)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_gpu_gives_the_cpus_bits(cuda, name):
    x = points(name, "float32").astype("f")
    assert_same_bits(compiled(name)(devices.to_device(x, cuda)), compiled(name)(x))


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_extremes_pass_nan_on(put, name):
    x = np.array([-np.inf, -1, 2, np.inf, np.nan], "f")
    assert_same_bits(compiled(name)(put(x), put(x[:, None])), getattr(np, name)(x, x[:, None]))
