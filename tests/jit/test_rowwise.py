"""Formulas with reductions, along rows, down columns and over several axes."""

import numpy as np
import pytest
import torch
from scipy import special

from nnparams import devices, dtypes
from tests.jit import formulas
from tests.jit.test_elementwise import VIEWS, normal
from tests.support import DTYPES, assert_same_bits


def assert_close(actual, expected, tolerance=2e-5):
    actual = devices.to_device(actual, "cpu")
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.astype("d"), expected, tolerance, tolerance)


@pytest.mark.parametrize("axis", [-1, 0, 1, (0, 2), None])
@pytest.mark.parametrize("view", ["dense", "permuted", "stepped", "reversed"])
def test_softmax_over_any_axes_of_any_layout(put, view, axis):
    x = normal(3, 41, 70)
    expected = special.softmax(VIEWS[view](x).astype("d"), axis)
    assert_close(formulas.softmax(VIEWS[view](put(x)), axis=axis), expected, 1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1, 10, 16, 2049, 5000])
def test_softmax_in_place_on_infinities_and_nan(put, length, dtype):
    x = normal(4, length, dtype=dtype)
    x[1, 0], x[2, -1], x[3, 0] = -np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = special.softmax(x.astype("d"), -1)
    x = put(x)
    assert formulas.softmax(x, out=x) is x
    assert_close(x, expected, 4e-3 if dtypes.is_half(x.dtype) else 1e-6)


@pytest.mark.parametrize("order", "CF")
def test_cross_entropy_takes_a_label_for_each_row(put, order):
    x, labels = np.array(normal(50, 37), order=order), np.arange(50)[:, None] % 37
    expected = -np.take_along_axis(special.log_softmax(x.astype("d"), -1), labels, 1)
    assert_close(formulas.cross_entropy(put(x), put(labels), formulas.COLUMN), expected)


@pytest.mark.parametrize(("axis", "affine"), [(-1, (33,)), ((0, 2), (5, 1)), ((0, 1), (33,))])
def test_a_norm_and_its_gradient_match_pytorch(put, axis, affine):
    x, g, weight = normal(9, 5, 33) + 20, normal(9, 5, 33, rng=1), normal(*affine, rng=2)
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    variance, mean = torch.var_mean(leaf, axis, correction=0, keepdim=True)
    expected = (leaf - mean) / (variance + 1e-5).sqrt() * torch.tensor(weight)
    expected.backward(torch.tensor(g))
    y, *statistics = formulas.norm(put(x), put(weight), None, 1e-5, axis=axis)
    assert_close(y, expected.detach().numpy())
    assert_close(statistics[0], mean.detach().numpy())
    assert_close(
        formulas.norm_gradient(put(g), put(x), put(weight), *statistics, axis=axis), leaf.grad.numpy()
    )


def test_statistics_may_be_wider_than_the_result():
    x = normal(3, 20, dtype="float16")
    results = formulas.norm(x, 1.0, 0.0, 1e-5, dtype=(None, "float32", "float32"))
    assert [result.dtype.name for result in results] == ["float16", "float32", "float32"]
    assert_close(results[1], x.astype("d").mean(-1, keepdims=True), 1e-7)


@pytest.mark.parametrize(("shape", "axis"), [((2, 10**6), 1), ((10**6, 2), 0), ((500, 2, 2000), (0, 2))])
def test_a_long_sum_does_not_drift(put, shape, axis):
    total = formulas.totals(put(np.full(shape, 0.1, "f")), axis=axis)[0]
    assert_close(total.ravel(), np.full(2, 1e5), 2e-6)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1), (70, 1), (1, 70)])
@pytest.mark.parametrize("axis", [0, 1])
def test_empty_and_single_rows(put, shape, axis):
    x = np.arange(shape[0] * shape[1], dtype="f").reshape(shape) - 100
    expected = [
        f(x, axis, keepdims=True, initial=start)
        for f, start in ((np.sum, 0), (np.max, -np.inf), (np.min, np.inf))
    ]
    for actual, wanted in zip(formulas.totals(put(x), axis=axis), expected, strict=True):
        assert_same_bits(actual, wanted)
    assert formulas.softmax(put(x), axis=axis).shape == shape


def test_a_row_of_no_axes_is_one_element():
    assert formulas.softmax(np.array(3.0), axis=None) == 1
    assert formulas.softmax(normal(20), axis=()).tolist() == [1] * 20


def test_a_broadcast_row_counts_every_element():
    assert_same_bits(formulas.totals(np.broadcast_to(np.int32(3), (2, 37)))[0], np.full((2, 1), 111))
