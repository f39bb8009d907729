import math

import numpy as np
import pytest
from scipy import stats

import nnparams
from nnparams import init
from nnparams.compat import mindspore as ms
from tests.support import DTYPES, assert_same_bits


class Ramp(ms.Initializer):
    def __init__(self, step=1):
        super().__init__(step=step)
        self.step = step

    def _initialize(self, arr):
        arr[...] = self.step * np.arange(arr.size).reshape(arr.shape)


class Folded(ms.Normal):
    def _initialize(self, arr):
        super()._initialize(arr)
        np.abs(arr, out=arr)


def within(bound):
    return stats.uniform(-bound, 2 * bound)


@pytest.mark.parametrize(
    ("spec", "law"),
    [
        ("normal", stats.norm(0, 0.01)),
        (ms.Normal(2), stats.norm(0, 2)),
        ("TruncatedNormal", stats.truncnorm(-2, 2, 0, 0.01)),
        (ms.TruncatedNormal(sigma=3), stats.truncnorm(-2, 2, 0, 3)),
        ("UNIFORM", within(0.07)),
        (ms.Uniform(2), within(2)),
        ("he_uniform", within(math.sqrt(6 / 450))),
        ("HeUniform", within(math.sqrt(6 / 450))),
        ("xavier_uniform", within(math.sqrt(6 / 1350))),
        (ms.XavierUniform(3), within(3 * math.sqrt(6 / 1350))),
        (Folded(2), stats.halfnorm(0, 2)),
        (ms.Normal(2, 3), stats.norm(3, 2)),
        (ms.TruncatedNormal(2, 1, 0, 4), stats.truncnorm(-0.5, 1.5, 1, 2)),
        (ms.TruncatedNormal(0.02, mean=0), stats.norm(0, 0.02)),
        (ms.TruncatedNormal(4, a=0), stats.truncnorm(0, 0.5, 0, 4)),
        ("he_normal", stats.norm(0, math.sqrt(2 / 450))),
        (ms.HeNormal(0.5, "FAN_OUT"), stats.norm(0, math.sqrt(2 / 1.25 / 900))),
        (ms.HeNormal(0.5, nonlinearity="tanh"), stats.norm(0, 5 / 3 / math.sqrt(450))),
        (ms.HeUniform(math.sqrt(5)), within(math.sqrt(1 / 450))),
        ("xavier_normal", stats.norm(0, math.sqrt(2 / 1350))),
        ("VarianceScaling", stats.truncnorm(-2, 2, 0, math.sqrt(1 / 450) / stats.truncnorm(-2, 2).std())),
        (ms.VarianceScaling(3, "fan_avg", "untruncated_normal"), stats.norm(0, math.sqrt(3 / 675))),
        (ms.VarianceScaling(2, "fan_out", "uniform"), within(math.sqrt(6 / 900))),
    ],
)
def test_the_law_is_mindspores(spec, law):
    values = ms.initializer(spec, [100, 50, 3, 3], rng=1).data.ravel()
    assert stats.kstest(values, law.cdf).pvalue > 1e-4


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("spec", "value"),
    [
        ("zeros", 0),
        ("Zero", 0),
        ("ones", 1),
        (ms.One(), 1),
        (3, 3),
        (np.float32(0.5), 0.5),
        (ms.Normal(0), 0),
    ],
)
def test_a_constant_is_a_trainable_parameter(spec, value, dtype):
    made = ms.initializer(spec, np.int64(3), dtype)
    assert_same_bits(made.data, np.full(3, value, dtype))
    assert made.requires_grad and made.is_parameter
    assert_same_bits(made.initializer(np.full(3, 9, dtype)), made.data)


@pytest.mark.parametrize(("spec", "value"), [("zeros", 0), (ms.One(), 1), (2**60 + 1, 2**60 + 1)])
def test_an_integer_constant_is_exact_and_not_trainable(spec, value):
    made = ms.initializer(spec, [2], np.int64)
    assert_same_bits(made.data, np.full(2, value))
    assert not made.requires_grad


def test_a_variable_is_returned_as_it_is():
    given = nnparams.ones(2, 3)
    assert ms.initializer(given) is ms.initializer(given, [2, 3]) is given


def test_a_subclass_gets_a_host_array_on_a_gpu(cuda):
    made = ms.initializer(Ramp(2), (2, 3), device=cuda)
    assert made.device == cuda
    assert_same_bits(made.data, np.array([[0, 2, 4], [6, 8, 10]], "f"))


def test_a_subclass_follows_the_key():
    assert_same_bits(Folded().generate(9, rng=1), Folded().generate(9, rng=1))
    assert not np.array_equal(Folded().generate(9, rng=1), Folded().generate(9, rng=2))


def test_a_registered_subclass_has_a_config(monkeypatch):
    monkeypatch.setattr(init.config, "registered", dict(init.config.registered))
    init.register(Ramp)
    assert init.get(Ramp(3).to_config()) == Ramp(3)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((nnparams.ones(2, 3), [3, 2]), ValueError, r"init has shape \(2, 3\), not shape=\[3, 2\]"),
        (([1.0], 1), TypeError, r"init=\[1.0\]"),
        ((None, 1), TypeError, "init=None"),
        ((np.ones(1), 1), TypeError, r"parameter\(array\)"),
        ((ms.Normal, 1), TypeError, "init=<class"),
        (("nromal", 1), ValueError, "init='nromal' is unknown; did you mean 'normal'"),
        (("normal",), ValueError, "shape=None"),
        (("normal", [-1]), ValueError, "negative size"),
        ((ms.HeUniform(), [6]), ValueError, r"HeUniform\(\): shape=\(6,\)"),
        (("normal", 1, np.int32), TypeError, "dtype=.*int32"),
        ((0.5, 1, np.int32), ValueError, "int32 cannot hold its value"),
        (("dirac", [3, 3]), ValueError, "3, 4 or 5 axes"),
        ((ms.Initializer(), 1), NotImplementedError, r"must define _initialize\(self, arr\)"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ms.initializer(*arguments)


def test_a_bad_sigma_is_named_at_once():
    with pytest.raises(ValueError, match="sigma=-1 is negative"):
        ms.TruncatedNormal(-1)
