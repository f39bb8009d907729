import numpy as np
import pytest

import nnparams
from nnparams.compat import arrayfire as af
from tests.support import assert_same_bits


@pytest.mark.parametrize("dims", [(3, 5), ((3, 5),), ([3, 5],), (np.int64(3), np.int32(5))])
@pytest.mark.parametrize(
    ("name", "before", "after", "keywords"),
    [
        ("uniform", (), (-1, 2), {"low": -1, "high": 2}),
        ("normal", (), (2, 7), {"std": 2, "mean": 7}),
        ("lecunUniform", (), (), {}),
        ("lecunNormal", (), (), {}),
        ("glorotUniform", (), (), {}),
        ("glorotNormal", (), (), {}),
        ("identity", (), (), {}),
        ("constant", (4,), (), {}),
    ],
)
def test_each_is_its_constructor_by_position(name, before, after, keywords, dims):
    for given, meant in (
        ((), {}),
        ((*after, "f64", False), keywords | {"dtype": "f8", "requires_grad": False}),
    ):
        nnparams.seed(1)
        made = getattr(af, name)(*before, *dims, *given)
        nnparams.seed(1)
        expected = getattr(nnparams, name)(*before, 3, 5, **meant)
        assert_same_bits(made.data, expected.data)
        assert (made.requires_grad, made.initializer) == (expected.requires_grad, expected.initializer)


def test_keywords_have_arrayfires_names():
    made = af.uniform(dims=(2, 3, 4), min=5, max=6, type=np.float16, calc_grad=False)
    assert (made.shape, made.dtype, made.requires_grad) == ((2, 3, 4), np.float16, False)
    assert made.data.min() >= 5
    assert af.normal(2, 3, mean=100, stdv=0.1).data.min() > 99
    assert_same_bits(af.constant(val=2, dims=3).data, np.full(3, 2, "f"))


@pytest.mark.parametrize(("make", "variance"), [(af.lecunNormal, 1 / 900), (af.glorotNormal, 2 / 1000)])
def test_the_faults_of_arrayfire_ml_are_not_reproduced(make, variance):
    nnparams.seed(1)
    values = make(100, 900).data
    assert abs(values.mean()) < 1e-3 and values.var() == pytest.approx(variance, 0.02)


def test_a_layer_trains_on_the_default_device(cuda):
    with nnparams.default_device(cuda):
        weight, x = af.parameter(af.glorotUniform(2, 3).data), af.constant(1, 3, 4).data
    (weight @ (af.input(x) + af.noGrad(x))).sum().backward()
    assert weight.device == cuda
    assert_same_bits(weight.grad, np.full((2, 3), 8, "f"))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: af.uniform(2, 3, 1, 0), ValueError, "min=1 must be below max=0"),
        (lambda: af.uniform(5, -0.1, 0.1), TypeError, r"dims=\(5, -0.1\) has the size -0.1"),
        (lambda: af.normal(2, 3, -1, 1), ValueError, "stdv=-1 is negative"),
        (lambda: af.lecunNormal(2, 3, 4), TypeError, r"^type=4"),
        (lambda: af.lecunNormal((4,)), ValueError, r"dims=\(4,\) has no input and output axes"),
        (lambda: af.identity(2, 2, "f32", "no"), TypeError, "calc_grad='no'"),
        (lambda: af.constant("a", 2, 2), TypeError, "val='a'"),
    ],
)
def test_bad_input_is_named_as_it_was_spelled(make, error, message):
    with pytest.raises(error, match=message):
        make()
