"""Every rule against finite differences, in both engines, at both orders, on every dtype and device."""

import itertools

import autograd
import autograd.numpy as anp
import ml_dtypes
import numpy as np
import pytest
from autograd.test_util import check_grads

from nnparams import devices, dtypes, nn
from nnparams.autodiff import NotDifferentiableError, Variable, input, operation, parameter
from nnparams.autodiff.dispatch import IMPLEMENTATIONS
from tests.autodiff.cases import CASES, arrays_for, function_of

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(map(str, case)))
each_namespace = pytest.mark.parametrize("namespace", [np, anp], ids=["numpy", "autograd.numpy"])


def loss_of(function):
    """A scalar that weights each output differently, and is not linear in any."""

    def loss(arrays):
        output = function(arrays)
        weights = np.linspace(0.5, 1.5, output.size).reshape(output.shape).astype(output.dtype)
        if isinstance(getattr(output, "device", None), str):
            weights = devices.to_device(weights, output.device)
        return (weights * output * (1 + output / 8)).sum()

    return loss


def finite_differences(function, arrays, step=1e-6):
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            centre = array[index]
            for sign in (1, -1):
                array[index] = centre + sign * step
                gradient[index] += sign * function(arrays) / (2 * step)
            array[index] = centre
    return gradients


def parameters(arrays, dtype="float64", device="cpu"):
    device = devices.resolve(device)
    return tuple(parameter(devices.to_device(a.astype(dtypes.resolve(dtype)), device)) for a in arrays)


def eager_gradients(loss, variables, create_graph=False):
    loss(variables).backward(create_graph=create_graph)
    gradients = [variable.grad for variable in variables]
    for variable in variables:
        variable.zero_grad()
    return gradients


def eager_hessian_times_ones(loss, variables):
    total = sum(g.sum() for g in eager_gradients(loss, variables, create_graph=True))
    return eager_gradients(lambda _: total + sum(0 * variable.sum() for variable in variables), variables)


def assert_all_close(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape
        got = devices.to_device(got, "cpu").astype(float)
        np.testing.assert_allclose(got, wanted, atol=tolerance * (1 + np.abs(wanted).max()), rtol=0)


@each_case
@each_namespace
def test_values_and_first_order(case, namespace):
    arrays, function = arrays_for(case), function_of(case, namespace)
    assert_all_close([function(parameters(arrays)).data], [function_of(case)(arrays)], 1e-14)
    expected = finite_differences(loss_of(function_of(case)), arrays)
    assert_all_close(eager_gradients(loss_of(function), parameters(arrays)), expected, 1e-6)
    assert_all_close(autograd.grad(loss_of(function))(parameters(arrays)), expected, 1e-6)


@each_case
@each_namespace
@pytest.mark.filterwarnings("ignore:Output seems independent")  # true of a step function's gradient
def test_second_order(case, namespace, keeps_no_unread_array):
    arrays, loss = arrays_for(case), loss_of(function_of(case, namespace))
    above, below = (
        eager_gradients(loss, parameters([np.array(a + d) for a in arrays])) for d in (1e-6, -1e-6)
    )
    expected = [(high - low) / 2e-6 for high, low in zip(above, below, strict=True)]
    assert_all_close(eager_hessian_times_ones(loss, parameters(arrays)), expected, 1e-6)
    np.random.seed(0)
    check_grads(loss, modes=["rev"], order=2)(parameters(arrays))


@each_case
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-2), ("bfloat16", 1e-1)])
def test_the_dtype_is_kept(case, dtype, tolerance):
    arrays, function = arrays_for(case), function_of(case)
    variables = parameters(arrays, dtype)
    assert function(variables).dtype == function(tuple(map(input, variables))).dtype == variables[0].dtype
    expected = eager_gradients(loss_of(function), parameters(arrays))
    for gradients in (
        eager_gradients(loss_of(function), variables),
        autograd.grad(loss_of(function))(variables),
    ):
        assert {g.dtype for g in gradients} == {variables[0].dtype}
        assert_all_close(gradients, expected, tolerance)


def test_every_function_that_differentiates_has_a_case(monkeypatch):
    unused = set(IMPLEMENTATIONS)

    def noting(function, implementation):
        return lambda *args, **kwargs: unused.discard(function) or implementation(*args, **kwargs)

    for function, implementation in IMPLEMENTATIONS.items():
        monkeypatch.setitem(IMPLEMENTATIONS, function, noting(function, implementation))
    for case in CASES:
        function_of(case)(parameters(arrays_for(case)))
    assert not {function for function in unused if is_numpys(function)}


def is_numpys(function):
    return isinstance(function, np.ufunc) or function.__module__.startswith("numpy")


@each_case
def test_each_rule_reads_only_what_it_names(case, keeps_no_unread_array):
    arrays, loss = arrays_for(case), loss_of(function_of(case))
    expected = eager_gradients(loss, parameters(arrays))
    for place in range(len(arrays)):
        variables = tuple(Variable(array, other == place) for other, array in enumerate(arrays))
        assert_all_close(
            eager_gradients(lambda _, v=variables: loss(v), [variables[place]]), [expected[place]], 1e-12
        )


def test_the_checks_can_fail():
    wrong = operation("wrong", np.sin, lambda g, result, x: g * np.sin(x))
    loss, arrays = loss_of(lambda arrays: wrong(arrays[0])), (np.array([0.3, 0.4]),)
    with pytest.raises(AssertionError):
        assert_all_close(eager_gradients(loss, parameters(arrays)), finite_differences(loss, arrays), 1e-6)
    with pytest.raises(AssertionError):
        check_grads(loss, modes=["rev"], order=1)(parameters(arrays))


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (np.max, [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (np.prod, [0, 2, 3], [6, 0, 0]),
        (np.prod, [0, 0, 3], [0, 0, 0]),
        (np.std, [2, 2], [0, 0]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (abs, [0], [0]),
        (np.tanh, [200], [0]),
        (lambda x: x ** np.array([0, 1, 2]), [0, 0, 0], [0, 1, 0]),
        (lambda x: 0**x, [1, 2], [0, 0]),
        (lambda x: np.take(x, [-1, 4], mode="wrap"), [1, 2, 3], [0, 1, 1]),
        (lambda x: np.take(x, [-1, 4], mode="clip"), [1, 2, 3], [1, 0, 1]),
        (lambda x: np.take(x, [True, True, False]), [1, 2, 3], [1, 2, 0]),
        (lambda x: x * [x[1], 2.0], [3, 4], [4, 5]),
        (lambda x: anp.array([[x[0], 1.0], [x[1], x[0]]]), [3, 4], [2, 1]),
        (lambda x: x[:0].prod() * x, [3, 4], [1, 1]),
        (lambda x: np.linalg.eigvalsh(np.diag(x)), [2, 2], [1, 1]),
        (lambda x: np.linalg.norm(np.diag(x), "nuc"), [2, 2], [1, 1]),
        (lambda x: np.linalg.pinv(np.diag(x), 1e-3), [2, 2], [-0.25, -0.25]),
        (lambda x: np.linalg.norm(x, 0.5), [0, 4], [0, 1]),
        (lambda x: np.logaddexp(x[0], x[1]), [-1e9, -1e9], [0.5, 0.5]),
        (lambda x: np.logaddexp2(x[0], x[1]), [1e9, 1e9], [0.5, 0.5]),
        (lambda x: np.logaddexp(x, -np.inf), [-np.inf, 0], [0.5, 1]),
    ],
)
def test_ties_zeros_and_bounds(function, values, expected):
    x = parameter(np.array(values, np.float32))
    function(x).sum().backward()
    assert x.grad.tolist() == autograd.grad(lambda x: function(x).sum())(x).tolist() == expected


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    "function",
    [
        lambda b, ones: ones + b,
        lambda b, ones: np.broadcast_to(b, ones.shape),
        lambda b, ones: b[None][np.zeros(len(ones), int)],
        lambda b, ones: np.tile(b, (len(ones), 1)),
        lambda b, ones: ones[:, :1] @ b[None],
        lambda b, ones: np.einsum("ij,j->ij", ones, b),
        lambda b, ones: np.stack([b] * len(ones)),
    ],
)
def test_a_half_precision_bias_gradient_is_summed_in_float32(function, dtype):
    ones = np.ones((4096, 2), dtypes.resolve(dtype))
    bias = parameter(ones[0].copy())
    function(bias, ones).backward(ones)
    assert bias.grad.dtype == ones.dtype
    assert bias.grad.tolist() == [4096, 4096]
    assert autograd.elementwise_grad(function)(bias, ones).tolist() == [4096, 4096]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_reductions_accumulate_in_float32(dtype):
    ones = Variable(np.ones((4096, 2), dtypes.resolve(dtype)))
    assert ones.sum(0).tolist() == anp.sum(ones, 0).tolist() == ones.cumsum(0)[-1].tolist() == [4096, 4096]
    assert (ones * 100).mean().item() == 100
    assert ones.var(0).tolist() == [0, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("root", [np.sqrt, np.cbrt, lambda x: x**0.5])
@pytest.mark.parametrize(
    "mask",
    [
        nn.relu,
        nn.LeakyReLU(0),
        nn.ThresholdReLU(0),
        lambda x: nn.dropout(x, 1),
        lambda x: nn.MaxPool2d((1, 2))(np.concatenate([x, np.zeros(1)])[None, None]),
        lambda x: nn.softmax(np.append(x, -np.inf)),
        lambda x: nn.cross_entropy(np.stack([x, x - np.inf]), [-100, -100]),
        lambda x: np.maximum(x, 0),
        lambda x: np.fmax(0, x),
        lambda x: -np.minimum(-x, 0),
        lambda x: np.clip(x, 0, 1),
        lambda x: np.clip(0, x, None),
        lambda x: np.clip(0, None, -x),
        lambda x: np.where(x > 0, x, 0),
        lambda x: x * (x > 0),
        lambda x: np.append(x, 0).max(),
        lambda x: abs(x + 1),
        lambda x: np.hypot(x + 1, 0),
        lambda x: np.linalg.norm(x + 1),
        lambda x: np.triu(x[None], 1),
    ],
)
def test_a_mask_stops_an_infinite_gradient(mask, root):
    x = parameter([-1.0])
    root(mask(x)).sum().backward()
    assert x.grad.tolist() == autograd.grad(lambda x: root(mask(x)).sum())(x).tolist() == [0]


def test_a_padding_row_stops_an_infinite_gradient():
    table = nn.Embedding(2, 1, padding_idx=0, weight_init=4)
    np.sqrt(table([0, 1])).sum().backward()
    assert table.weight.grad.tolist() == [[0], [0.25]]


@pytest.mark.parametrize(
    "matrix",
    [
        [[1, 2], [2, 4]],
        [[0]],
        np.zeros((2, 2)),
        np.arange(1, 10).reshape(3, 3),
        np.ones((3, 3)),
        np.outer([1, 2, 3, 4], [1, 0, 1, 2]) + np.diag([0, 0, 1, 0]),
        [[[1, 2], [2, 4]], [[1, 2], [3, 4]]],
    ],
)
def test_a_singular_matrix_has_a_determinant_with_derivatives(matrix):
    def by_permutations(a):
        rows = np.arange(a.shape[-1])
        orders = map(list, itertools.permutations(rows))
        return sum(np.linalg.det(np.eye(len(rows))[p]) * a[..., rows, p].prod(-1) for p in orders)

    variables = parameters([np.array(matrix)])
    ours, expected = (loss_of(lambda v, f=f: f(v[0])) for f in (np.linalg.det, by_permutations))
    for differentiate in eager_gradients, eager_hessian_times_ones:
        assert_all_close(differentiate(ours, variables), differentiate(expected, variables), 1e-11)


def test_nan_to_num_replaces_bfloat16():
    x = parameter(np.array([np.nan, np.inf, -np.inf], dtypes.resolve("bfloat16")))
    largest = float(ml_dtypes.finfo(x.dtype).max)
    assert np.nan_to_num(x, nan=7).tolist() == [7, largest, -largest]


def test_an_arbitrary_basis_has_no_gradient():
    with pytest.raises(NotDifferentiableError, match="full_matrices=False"):
        np.linalg.svd(parameter(np.eye(4, 2))).U.sum().backward()


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a)])
def test_a_singular_matrix_raises_on_a_gpu_too(function, cuda):
    with pytest.raises(np.linalg.LinAlgError):
        function(parameter(np.zeros((2, 2))).to(cuda))
