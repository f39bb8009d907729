"""Checks the emulator itself, without nnparams: CuPy on it must agree with NumPy."""

import numpy as np
import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu

ELEMENTWISE = "exp expm1 log log1p sin cos tan tanh sqrt cbrt arcsin arctan arcsinh rint floor sign"
SHORT = """
    x+x x/(x+1) x**x x%0.3 x.sum() x.sum(0) x.sum(1) x.T.max(1) x.argmax(0) x.argmin() x.var(1) x.cumsum(1)
    x.cumsum() x[x>0.5] x[[3,1,1]] x@x.T np.sort(x) x.argsort() (x*1000).astype('i')//7 np.nonzero(x>0.5)[1]
"""
REAL = [
    *[f"np.{name}(x)" for name in ELEMENTWISE.split()],
    *SHORT.split(),
    "np.sin(x * 1e22)",
    "np.partition(np.tile(x.reshape(3, -1), 7), 49)[:, 49]",
    "np.sort(np.argpartition(x.reshape(3, -1), 49)[:, :49])",
    "(x * 9).astype('l') @ (x * 9).astype('l').T",
    "x.reshape(3, 1, 11, 70) @ x.T.reshape(3, 70, 11)",
]
COMPLEX = ["x * x.conj() / (x + 1)", "abs(x)", "np.exp(x)", "np.log(x)", "x.sum()", "x.sum(0)", "x @ x.T"]
# Each gives a list. Factors that are only fixed up to a sign are multiplied together again.
SQUARE = {
    "solve": lambda a: [np.linalg.solve(a, a[..., :2] * 2)],
    "inv": lambda a: [np.linalg.inv(a)],
    "slogdet": np.linalg.slogdet,
    "cholesky": lambda a: [np.linalg.cholesky(lower_only(a))],
    "eigvalsh": lambda a: [np.linalg.eigvalsh(lower_only(a).mT, "U")],
    "eigh": lambda a: eigh_and_product(lower_only(a)),
}
RECTANGULAR = {
    "pinv": lambda a: [np.linalg.pinv(a)],
    "qr": np.linalg.qr,
    "svd": lambda a: svd_and_product(a, full_matrices=False),
    "full svd": lambda a: svd_and_product(a, full_matrices=True),
    "singular values": lambda a: [np.linalg.svd(a, compute_uv=False)],
}


def lower_only(a):
    """`a`, spoiled in the triangle that must not be read."""
    return a + 7 * np.triu(a, 1)


def eigh_and_product(a):
    values, vectors = np.linalg.eigh(a)
    return values, vectors * values[..., None, :] @ vectors.mT.conj()


def svd_and_product(a, full_matrices):
    u, s, vh = np.linalg.svd(a, full_matrices)
    rank = s.shape[-1]
    return s, u[..., :rank] * s[..., None, :] @ vh[..., :rank, :], u.mT.conj() @ u, vh @ vh.mT.conj()


def sample(shape, dtype):
    real, imaginary = np.random.default_rng(0).uniform(0.01, 0.99, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_agree(function, x, ulps):
    tolerance = ulps * np.finfo(x.dtype).eps
    for actual, expected in zip(function(cupy.asarray(x)), function(x), strict=True):
        np.testing.assert_allclose(actual.get(), expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        (text, dtype)
        for texts, dtypes in ((REAL, "fd"), (COMPLEX, "FD"))
        for text in texts
        for dtype in dtypes
    ],
)
def test_an_expression_agrees_with_numpy(expression, dtype):
    assert_agree(lambda x: [eval(expression, {"np": np, "x": x})], sample((33, 70), dtype), ulps=30)


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("stack", [(), (2, 3)], ids=str)
@pytest.mark.parametrize("name", SQUARE)
def test_a_square_factorization_agrees_with_numpy(name, stack, dtype):
    x = sample((*stack, 5, 5), dtype)
    assert_agree(SQUARE[name], x @ x.mT.conj() + np.eye(5, dtype=dtype), ulps=300)


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("shape", [(6, 4), (4, 6), (2, 6, 4), (2, 4, 6), (2, 40, 3), (2, 3, 40)], ids=str)
@pytest.mark.parametrize("name", RECTANGULAR)
def test_a_rectangular_factorization_agrees_with_numpy(name, shape, dtype):
    assert_agree(RECTANGULAR[name], sample(shape, dtype), ulps=300)


@pytest.mark.parametrize("shape", [(2, 2), (3, 2, 2)], ids=str)
@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_a_singular_matrix_is_reported_on_request(function, shape):
    import cupyx

    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        function(cupy.ones(shape))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_round_to_nearest(dtype):
    x = np.random.default_rng(0).normal(size=10_000).astype("f")
    assert cupy.asarray(x).astype(dtype).get().tobytes() == x.astype(dtype).tobytes()
