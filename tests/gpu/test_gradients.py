"""Every rule gives on a GPU the values and the gradients that it gives on the CPU."""

import re

import autograd
import autograd.numpy as anp
import numpy as np
import pytest

from tests.autodiff.cases import CASES, M, T, arrays_for, function_of
from tests.autodiff.test_rules import eager_gradients, eager_hessian_times_ones, loss_of, parameters
from tests.gpu.comparing import CURRENT, assert_alike, each_dtype

pytestmark = pytest.mark.gpu

# Calls that CuPy takes otherwise than NumPy does, or not at all
EXPRESSIONS = """
    x[..., [0, 0]] | x[None, [1, 1], None, 1] | x[[[0], [1]], [0, 2]] | x[0, [True, False, True]]
    x[[True, True], [0, 0]] | x[numpy.array(1)] | x[True] | x[numpy.uint8([1, 1])] | x[x[:, 0].argmax()]
    x[:, x[0] > 0.5] | x[x > 9].sum() + x | x[1:0].sum(0) + x | x[:0] @ x.T | x[:, :0] @ x[:, :0].T
    np.take(x, 1) | np.take(x, [-1, 7], mode='wrap') | np.take(x, 7, mode='clip')
    np.take(x, [7], mode='clip') | np.take_along_axis(x, numpy.array([[0], [2]]), 1) | np.sort(x, None)
    np.sort(x, kind='stable') | np.sort(x, kind='quicksort') | np.sort(x.T)
    x * (x.argmax(1)[:, None] + 1 > 1) | x * (x.argmin() >= 0) | x * [1, 2, 3] | x * (x > [0.3, 0.5, 0.7])
    x * (x > numpy.float32(0.5)) | x * numpy.array(2, x.dtype) | x * numpy.ones(3, x.dtype) | x * True
    x ** 3 | x ** -2 | 0 ** x | x ** numpy.int64(2) | x * 1e-3 + 10**12 * 0
    np.where([True, False, True], x, 0) | np.where(True, x, 0)
    np.where(x > 0.5, x, -numpy.inf).max(0).clip(0) | np.maximum(x, [0.3, 0.5, 0.7])
    np.clip(x, [0.3, 0.4, 0.5], 0.7) | np.clip(x, None, None) | np.clip(x, 0, 1) | np.round(x, 1) + x
    np.nan_to_num(x, nan=1, posinf=2, neginf=-2) | x.astype(int) + x.astype(float) | np.repeat(x, 2)
    np.repeat(x, numpy.array([2, 0, 1]), 1) | np.repeat(x, [2], 0) | np.repeat(x, numpy.int64(2), 0)
    np.roll(x, -1, -1) | np.roll(x, numpy.array([1, 1]), (0, 1)) | np.tile(x, 0).sum() + x
    np.tile(x, [2, 1]) | np.rot90(x, -1) | np.diag(x, 5).sum() + x | np.diag(v=x, k=1) | np.triu(x, -1)
    np.trace(x) | np.copy(x.T) | np.pad(x, 1, constant_values=(1, 2)) | np.pad(x, 1, constant_values=0.5)
    np.pad(x, 0) | np.pad(x, 5, 'reflect') | np.pad(x, numpy.array([[0, 1], [1, 0]]), 'edge')
    x.reshape(numpy.array([3, 2])) | x.reshape([numpy.int64(6)]) | np.broadcast_to(x, [2, 2, 3])
    np.broadcast_to(x[0, 0], 3) | x.max(axis=()) | x.max(axis=(0, 1)) | x.mean(axis=())
    x.sum(dtype='float64') | x.T.cumsum(0) | x[0, 0].cumsum() | x.cumsum(0)[::-1].cumsum(1) | x.std(0, ddof=1)
    np.concatenate([x, [[1, 2, 3]]]) | np.concatenate([x] * 12) | np.stack([x[0, 0], 1.0])
    np.stack([x.T] * 12, 1) | np.concatenate([x, x[:0]]) | np.unstack(x)[1] | np.append(x, 1)
    np.einsum('ij->ji', x) | np.einsum('ij->', x) | np.einsum(',ij', x[0, 0], x)
    np.einsum('ij,kj,kl', x, x, x, optimize='optimal') | x @ [1, 2, 3]
    np.full_like(x, 2) * x + np.ones_like(x) + np.zeros_like(x) | x * np.isclose(x, x) * np.isfinite(x)
    x * (np.size(x) + np.ndim(x) + np.shape(x)[0]) | x * np.allclose(x, x) * np.array_equal(x, x)
    x * (0.5 in x) + x | x * np.any(x) * np.all(x) * ~np.signbit(x) | x[np.nonzero(x > 0.5)] | x[np.where(x)]
    x * (np.count_nonzero(x) > 0) | x * np.may_share_memory(x, x) * np.isrealobj(x)
    x.astype(np.result_type(x, x)) | x * ~np.isposinf(x)
"""
AWKWARD = [
    *[(expression, M) for expression in re.split(r"\s*[|\n]\s*", EXPRESSIONS.strip())],
    ("np.linalg.solve(x + 3 * np.diag(y), z)", (2, 2, 2), (2,), (2, 3)),
    ("np.linalg.solve(x + 3 * np.diag(y), z)", (2, 2), (2,), (2, 3)),
    ("np.linalg.det(x) * np.linalg.inv(x)", (2, 2)),
    ("x[[0, 1], :, [1, 1]] + x[1, :, [0, 0]]", T),
    ("x[x[:, :, 0] > 0.5]", T),
    ("x[x[:, :, 0] > 0.5, 1]", T),
    ("x @ y.astype('float32')", T, (2, 2, 2)),
]
REFUSED = {
    "x[[0, 5]]": IndexError,
    "x[:, [-4]]": IndexError,
    "np.take(x, [6])": IndexError,
    "np.take_along_axis(x, numpy.array([[0], [3]]), 1)": IndexError,
    "x[numpy.array([True, False, True])]": IndexError,
    "np.linalg.inv(0 * x[:, :2])": np.linalg.LinAlgError,
}


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: " ".join(map(str, case)))


def check_case(case, dtype, device, namespace=np, second_order=False):
    function = function_of(case, namespace)

    def compute(device):
        variables, loss = parameters(arrays_for(case), dtype, device), loss_of(function)
        found = [function(variables).data, *eager_gradients(loss, variables), *autograd.grad(loss)(variables)]
        return found + (eager_hessian_times_ones(loss, variables) if second_order else [])

    assert_alike(compute, dtype, device)


@each_dtype
@each(CASES)
def test_a_rule_agrees_to_the_second_order(case, dtype, cuda):
    does_plain_arithmetic = "argsort" in case[0]
    check_case(case, dtype, CURRENT if does_plain_arithmetic else cuda, second_order=True)


def cupy_takes(case):
    try:
        function_of(case)([variable.data for variable in parameters(arrays_for(case), device=CURRENT)])
    except (AttributeError, TypeError, ValueError):
        return False
    return True


@each(CASES)
def test_a_rule_agrees_through_autograds_numpy(case):
    if re.search(r"array\(|append|concatenate|stack", case[0]) or not cupy_takes(case):
        pytest.skip("autograd first makes this call on plain arrays, and CuPy refuses it")
    check_case(case, "float64", CURRENT, anp)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@each(AWKWARD)
def test_an_awkward_call_agrees(case, dtype):
    check_case(case, dtype, CURRENT)


@pytest.mark.parametrize("expression", REFUSED)
def test_what_the_cpu_refuses_a_gpu_refuses(expression, cuda):
    case = expression, M
    for device in "cpu", cuda:
        with pytest.raises(REFUSED[expression]):
            function_of(case)(parameters(arrays_for(case), device=device))
