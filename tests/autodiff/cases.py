"""One case for each differentiable operation and each awkward way to call it.

A case is `(expression, *shapes)`. The expression takes `x`, `y` and `z`, whose elements are distinct
and lie in (0.2, 0.8), and `np`, which is `numpy` or `autograd.numpy`.
"""

import numpy

UNARY = """
    absolute arccos arcsin arcsinh arctan arctanh cbrt ceil conjugate copy cos cosh deg2rad degrees exp exp2
    expm1 fabs floor log log10 log1p log2 nan_to_num negative positive rad2deg radians real reciprocal rint
    round sign sin sinh sqrt square tan tanh trunc
"""
BINARY = """
    add arctan2 divide fmax fmin hypot logaddexp logaddexp2 maximum minimum multiply power subtract
"""
REDUCTIONS = "sum mean prod max min amax amin var std"
MATMUL_SHAPES = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3, 4)),
    ((2, 2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3, 2)),
    ((2, 3), (2, 3, 2)),
    ((2, 1, 2, 3), (2, 3, 2)),
]
M, T = (2, 3), (2, 3, 2)

CASES = [
    *[(f"np.{name}(x)", M) for name in UNARY.split()],
    *[(f"np.{name}(x, y)", (2, 1), (3,)) for name in BINARY.split()],
    *[(f"np.{name}(x, 0.5) + np.{name}(0.5, x)", (3,)) for name in BINARY.split()],
    *[
        (f"np.{name}(x{arguments})", T)
        for name in REDUCTIONS.split()
        for arguments in ("", ", -2", ", axis=(0, -1), keepdims=True")
    ],
    *[(f"np.{name}(x, y)", *shapes) for name in ("matmul", "dot") for shapes in MATMUL_SHAPES],
    ("np.arccosh(x + 1)", M),
    ("np.sinc(x) + np.sinc(x / 16)", M),
    ("abs(x - 0.5) + (-x) * (+x)", M),
    ("(x + y) * (x - y) / y ** x", M, (3,)),
    ("(1 + x) * (2 - x) * (3 / x) * 2**x * x**2 * x**0 * x**-1.5", M),
    ("(x + 1.05) % (y + 1) + 5 % (x + 3) + x // 2", (3,), (1,)),
    ("x * y + x", (), ()),
    ("x * numpy.sqrt(2) + numpy.float64(2) * x - numpy.int64(1)", M),
    ("x.sum() * y.mean(0) * x.max(1).min() * x.var(ddof=1) * y.std() * y.prod()", M, M),
    ("np.sum(x, 1, None, None, True)", T),
    ("np.var(x, 0, None, None, 1)", (3, 2)),
    ("np.sum(x, axis=())", M),
    ("np.mean(x)", ()),
    ("np.prod(x * (x > 0.5), axis=1)", (3, 3)),
    ("np.cumsum(x)", M),
    ("x.cumsum(-1) + np.cumsum(x, axis=0)", M),
    ("np.cumprod(x * (x < 0.7), -1)", (2, 5)),
    ("np.diff(x, 2, axis=0)", (4, 2)),
    ("x @ y.T", M, M),
    ("x.T @ y", M, M),
    ("x.dot(y.mT)", M, M),
    ("np.dot(x, y)", (), M),
    ("np.inner(x, y)", M, (2, 2, 3)),
    ("np.outer(x, y)", M, (2,)),
    ("np.vdot(x, y)", M, (3, 2)),
    ("np.tensordot(x, y)", T, (3, 2, 2)),
    ("np.tensordot(x, y, 0)", (2,), M),
    ("np.tensordot(x, y, ([-1, 1], [0, -1]))", T, M),
    ("np.einsum('ij,jk->ik', x, y)", M, (3, 2)),
    ("np.einsum('ba,ac', x, y, optimize=True)", M, (3, 2)),
    ("np.einsum('ij,k->i', x, y)", M, (2,)),
    ("np.einsum('iji->j', x)", T),
    ("np.einsum('ii', x)", (3, 3)),
    ("np.einsum('ij,ij->i', x, y)", M, (2, 1)),
    ("np.einsum('i...j,...j->...i', x, y)", (2, 1, 3), (2, 2, 3)),
    ("np.einsum('i,ij,j', x, y, z)", (2,), M, (3,)),
    ("np.einsum(x, [0, 1], y, [1, ...], [..., 0])", M, (3, 2)),
    ("np.linalg.norm(x) + np.linalg.norm(x, 2, axis=-1, keepdims=True)", M),
    ("np.linalg.norm(x, 1) + np.linalg.norm(x, numpy.inf)", (3,)),
    ("np.linalg.inv(x + 3 * np.diag(y))", (2, 2), (2,)),
    ("np.linalg.det(x + 3 * np.diag(y))", (2, 2, 2), (2,)),
    ("np.linalg.solve(x + 3 * np.diag(y), y)", (2, 2, 2), (2,)),
    ("np.linalg.solve(x + 3 * np.diag(y), z)", (2, 2), (2,), (2, 2, 3)),
    *[(f"np.linalg.norm(x, {order}, -1)", M) for order in ("0", "3", "0.5", "-1", "-numpy.inf")],
    *[
        (f"np.linalg.norm(x, {order}, (2, 1), True)", T)
        for order in ("'nuc'", "1", "-1", "2", "-2", "numpy.inf", "-numpy.inf")
    ],
    ("np.linalg.matrix_norm(x) * np.linalg.vector_norm(x, axis=(1, 2), ord=3)", T),
    ("np.linalg.slogdet(x - 3 * np.diag(y)).logabsdet", (2, 3, 3), (3,)),
    ("np.multiply(*np.linalg.slogdet(x - 3 * np.diag(y)))", (3, 3), (3,)),
    ("np.linalg.cholesky(x + 6 * np.diag(y))", (2, 3, 3), (3,)),
    ("np.linalg.cholesky(x + 6 * np.diag(y), upper=True)", (2, 2), (2,)),
    # Squares and products, since the vectors' signs differ from one device to another.
    ("np.linalg.eigh(x).eigenvectors ** 2 * np.linalg.eigvalsh(x, 'U')[:, None]", (2, 3, 3)),
    *[
        ("(lambda u, s, vh: (u * (s * s)[..., None, :] + u) @ vh)(*np.linalg.svd(x, False))", shape)
        for shape in (M, T, (2, 2))
    ],
    ("np.linalg.svd(x).Vh ** 2 * np.linalg.svdvals(x)[0]", M),
    ("np.linalg.svd(x).U[:, :2] ** 2", (4, 2)),
    ("np.linalg.svd(x, compute_uv=False, hermitian=True)", (2, 2)),
    ("np.linalg.pinv(x + np.diag(y)[:2])", M, (3,)),
    ("np.linalg.pinv(x + 2 * np.diag(y)[:, :2], rtol=None)", T, (3,)),
    ("np.linalg.pinv(x, 0.5)", M),
    ("np.kron(x, y)", M, (2,)),
    ("np.kron(x, y)", (2, 2), M),
    ("np.cross(x, y) + np.linalg.cross(y, x)[::-1]", M, (3,)),
    ("np.cross(x, y, 1, 0, 0)", T, (3, 2)),
    ("np.gradient(x)[0] * np.gradient(x, 2, [0, 1, 3, 4, 8], edge_order=2)[1]", (3, 5)),
    ("np.gradient(x, 0.5, axis=0)", M),
    ("np.linspace(x, y, 4, axis=-1)", (2, 1), (3,)),
    ("np.multiply(*np.linspace(x, 2, 3, False, True))", ()),
    ("numpy.select([x > 0.6, x > 0.4, x > 0.3], [x, y, 2], z)", M, (3,), ()),
    ("np.partition(x, 1) + np.partition(x, [0, 1], 0)", M),
    ("x[1] + x[-1, ::-1] + x[..., None, 0].sum() + x[0, 1]", M),
    ("x[[0, 0, 1]]", M),
    ("x[:, numpy.array([2, 2, -1])]", M),
    ("x[[0, 1, 1], [2, 0, 0]]", M),
    ("x[x > 0.5]", M),
    ("x[[True, False]]", M),
    ("x[[]].sum() + x[numpy.int64(1)]", M),
    ("sum(row * row for row in x)", M),
    ("np.take(x, [5, 0, 0])", M),
    ("x.take([[0, 2], [2, 2]], axis=-1)", M),
    ("np.take_along_axis(x, np.argsort(x, axis=0)[[0, 0, 1]], 0)", M),
    ("np.sort(x) + np.sort(x, axis=0)", M),
    ("x.reshape(3, 2) + x.reshape((-1, 2)) + np.reshape(x, (3, 2), order='F')", M),
    ("x.ravel() + x.flatten() + np.ravel(x, 'F')", M),
    ("np.transpose(x, (-1, 0, 1)) + x.transpose(2, 0, 1)", T),
    ("np.swapaxes(x, 0, -2)", T),
    ("np.moveaxis(x, 0, -1)", T),
    ("np.rollaxis(x, -1)", T),
    ("np.squeeze(np.expand_dims(x, (0, -1)), 0)", M),
    ("np.atleast_1d(x) + np.atleast_2d(x) + np.atleast_3d(x)", ()),
    ("np.broadcast_to(x, (2, 2, 3))", (2, 1)),
    ("np.flip(x) + np.flip(x, -1) * np.flipud(x) + np.fliplr(x)", M),
    ("np.roll(x, (1, 2), (0, 1)) + np.roll(x, 1)", M),
    ("np.rot90(x, 1, (1, 2))", T),
    ("numpy.tile(A=x, reps=2)", M),
    ("np.tile(x, (2, 1, 2))", M),
    ("np.repeat(x, 2, axis=-1)", M),
    ("x.repeat([2, 0, 1], 1)", M),
    ("np.diag(x, 1)", M),
    ("np.diag(x, -1)", (2,)),
    ("np.diagonal(x, 1, -2, 0) + np.trace(x, 0, 1, 2).sum()", T),
    ("np.tril(x) * 2 + np.triu(x, 1)", M),
    ("np.tril(x)", (3,)),
    ("np.concatenate([x, y, x], axis=-1)", M, (2, 1)),
    ("np.concatenate((x, y), None)", M, (2,)),
    ("np.stack([x, y], -1)", M, M),
    ("np.vstack([x, y])", M, (3,)),
    ("np.hstack([x, y])", M, (2, 1)),
    ("np.dstack([x, y])", M, M),
    ("np.column_stack([x, y])", M, (2,)),
    ("np.append(x, y)", M, (2,)),
    ("np.split(x, 3, -1)[1] * np.split(x, [2, 1], 1)[2]", M),
    ("np.array_split(x, 2, 1)[0]", M),
    ("np.vsplit(x, 2)[1] + np.hsplit(x, 3)[0] * np.dsplit(x, 2)[1]", T),
    ("np.where(x > 0.5, x, y)", M, (3,)),
    ("np.where(y > 0.5, x, 0.0) + np.where(y > 0.5, 1, x) * y", (3,), (2, 1)),
    ("np.clip(x, 0.4, 0.6) + x.clip(max=0.5) + np.clip(x, 0.5, None)", M),
    ("np.clip(x, y, z)", (4, 3), (3,), (4, 1)),
    ("np.pad(x, 1)", M),
    ("np.pad(x, ((0, 1), (2, 0)), constant_values=3)", M),
    *[(f"np.pad(x, (1, 3), '{mode}')", M) for mode in ("edge", "reflect", "symmetric", "wrap")],
    ("numpy.around(x, 0) + np.unstack(x, axis=1)[1][:, None]", M),
    ("np.full_like(x, 2) * x", M),
    ("x.astype('float64').astype(x.dtype)", M),
]


def function_of(case, np=numpy):
    """The case as a function of a tuple of arrays."""
    code = compile(case[0], case[0], "eval")
    return lambda arrays: eval(code, {"np": np, "numpy": numpy, **dict(zip("xyz", arrays, strict=False))})


def arrays_for(case):
    """Values that every float dtype holds exactly, away from each other and from the cases' kinks."""
    values = iter(numpy.random.default_rng(0).permutation(numpy.arange(53, 204, 4)) / 256)
    return tuple(numpy.fromiter(values, float, int(numpy.prod(shape))).reshape(shape) for shape in case[1:])
