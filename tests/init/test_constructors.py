import inspect
import math
import pickle
import sys

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import nnparams
from nnparams import constant, constructors, glorot_uniform, identity, init, normal, truncated_normal, uniform
from tests.support import DTYPES, assert_same_bits, run_python

NAMES = [name for name in nnparams.__all__ if name.islower() and callable(getattr(constructors, name, None))]
REQUIRED = {"constant": {"value": 2.5}, "sparse": {"sparsity": 0.5}}


def call(name, *shape, **keywords):
    if name == "constant":
        return constant(2.5, *shape, **keywords)
    return getattr(nnparams, name)(*shape, **REQUIRED.get(name, {}), **keywords)


def twin_of(name):
    return init.get({"name": name, "arguments": REQUIRED.get(name, {})})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_a_constructor_gives_its_twins_values_in_a_fresh_trainable_variable(name, dtype):
    twin = twin_of(name)
    seed = {"rng": 1} if twin.random else {}
    made, again = call(name, 6, 5, dtype=dtype, **seed), call(name, [6, 5], dtype=dtype, **seed)
    assert made.requires_grad and made.is_parameter and made.grad is None and made.initializer == twin
    assert made.data.flags.c_contiguous and not np.shares_memory(made.data, again.data)
    assert_same_bits(made.data, twin.generate((6, 5), dtype=dtype, rng=1))
    assert_same_bits(again.data, made.data)
    assert not call(name, 6, 5, requires_grad=False).requires_grad


@pytest.mark.parametrize("name", NAMES)
def test_a_constructor_has_its_twins_keywords_and_defaults(name):
    ours, twins = (inspect.signature(f).parameters for f in (getattr(nnparams, name), type(twin_of(name))))
    assert set(ours) - set(twins) <= {"shape", "dtype", "device", "rng", "requires_grad"}
    assert all(ours[keyword].default == twins[keyword].default for keyword in twins)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
@pytest.mark.parametrize("name", NAMES)
def test_an_empty_shape_gives_an_empty_variable(name, shape):
    assert call(name, shape).shape == shape


def test_other_spellings_are_the_same_objects():
    for alias, name in {
        "lecunUniform": "lecun_uniform",
        "lecunNormal": "lecun_normal",
        "glorotUniform": "glorot_uniform",
        "glorotNormal": "glorot_normal",
        "xavier_uniform": "glorot_uniform",
        "xavier_normal": "glorot_normal",
        "kaiming_uniform": "he_uniform",
        "kaiming_normal": "he_normal",
        "noGrad": "no_grad",
    }.items():
        assert getattr(nnparams, alias) is getattr(nnparams, name)


def test_input_as_people_type_it_gives_the_same_result():
    expected = truncated_normal(3, 4, std=0.5, cutoff=(-1, 2), dtype="bfloat16", rng=1).data
    for shape in (np.int64(3), np.uint8(4)), ([3, 4],), (np.array([3, 4]),):
        for dtype in " BFloat16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16):
            drawn = truncated_normal(
                *shape, std=np.float32(0.5), cutoff=[-1, 2], dtype=dtype, device="CPU", rng=1
            )
            assert_same_bits(drawn.data, expected)
    assert normal(()).shape == () and normal(5).shape == (5,)


@pytest.mark.parametrize(
    ("constructor", "keywords", "variance"),
    [
        (nnparams.lecun_uniform, {}, 1 / 900),
        (nnparams.lecun_normal, {"gain": 3}, 9 / 900),
        (nnparams.glorot_uniform, {"gain": 2}, 8 / 2700),
        (nnparams.glorot_normal, {}, 2 / 2700),
        (nnparams.he_uniform, {}, 2 / 900),
        (nnparams.he_normal, {"mode": "FAN_OUT"}, 2 / 1800),
        (nnparams.he_normal, {"fans": (10, 20)}, 2 / 10),
        (nnparams.he_normal, {"mode": "fan_out", "groups": 4}, 2 / 450),
        (nnparams.he_normal, {"layout": "io..."}, 2 / 1800),
        (nnparams.variance_scaling, {"scale": 3, "mode": "fan_geo_avg"}, 3 / math.sqrt(900 * 1800)),
        (nnparams.variance_scaling, {"mode": "fan_avg", "distribution": "uniform"}, 1 / 1350),
        (nnparams.variance_scaling, {"distribution": "truncated_normal"}, 1 / 900),
    ],
)
def test_scaled_constructors_have_their_law(constructor, keywords, variance):
    kind = keywords.get("distribution", constructor.__name__.split("_")[1])
    law = {"uniform": stats.uniform(-1, 2), "truncated_normal": stats.truncnorm(-2, 2)}.get(
        kind, stats.norm()
    )
    values = constructor((200, 100, 3, 3), rng=1, **keywords).data.ravel().astype(float)
    assert stats.kstest(values * law.std() / math.sqrt(variance), law.cdf).pvalue > 1e-3
    assert values.var() == pytest.approx(variance, rel=0.01)


def test_constants_and_identity_match_numpy():
    assert_same_bits(nnparams.zeros(2, 3).data, np.zeros((2, 3), "f"))
    assert_same_bits(nnparams.ones(3000, 1001).data, np.ones((3000, 1001), "f"))
    assert_same_bits(constant([[1], [2]], 2, 3).data, np.array([[1, 1, 1], [2, 2, 2]], "f"))
    assert_same_bits(constant(-np.inf, 2).data, np.full(2, -np.inf, "f"))
    for shape in (3, 5), (5, 3):
        assert_same_bits(identity(*shape, gain=2).data, 2 * np.eye(*shape, dtype="f"))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (
            lambda: normal(3, 4, 0.02),
            TypeError,
            r"normal\(out, in, mean=0, std=1\).*normal\(\(out, in, height",
        ),
        (lambda: normal((3, 4), 0.02), TypeError, "one shape by position"),
        (lambda: nnparams.zeros(), TypeError, "one shape by position"),
        (lambda: normal(0, 1), ValueError, r"normal\(\(0, 1\)\) if you mean it"),
        (lambda: uniform(0, 1), ValueError, "low=0, high=1"),
        (lambda: uniform(-1, 1), ValueError, r"shape=\(-1, 1\) has a negative size"),
        (lambda: normal(2.5, 3), TypeError, "size 2.5, which is not an integer"),
        (lambda: [normal((2, 3)), normal((2.0, 3))], TypeError, "size 2.0"),
        (lambda: normal(3, requires_grad="no"), TypeError, "requires_grad='no'"),
        (lambda: normal(True), TypeError, "size True"),
        (lambda: normal(3, sigma=1), TypeError, r"normal\(\) got .* 'sigma'; it takes mean, std, dtype"),
        (lambda: normal(3, dtype="complex64"), TypeError, "Variables are real"),
        (lambda: [nnparams.dirac(2, 2, groups=n) for n in (1, True)], TypeError, "groups=True"),
        (lambda: normal(3, std=-1), ValueError, "std=-1 is negative"),
        (lambda: normal(3, std="1"), TypeError, "std='1' is not a real number"),
        (lambda: normal(3, mean=math.nan), ValueError, "mean=nan"),
        (lambda: normal(3, std=1e-30), ValueError, r"std=1e-30 is too small.*2\*\*-60"),
        (lambda: normal(3, std=1e4, dtype="float16"), ValueError, "std=10000.0 can reach .* float16 ends"),
        (lambda: normal(3, std=1e-9, dtype="float16"), ValueError, "finer than float16"),
        (lambda: uniform(3, low=2, high=1), ValueError, "low=2 must be below high=1"),
        (lambda: uniform(3, high=math.inf), ValueError, "high=inf"),
        (lambda: uniform(3, high=1e39), ValueError, "float32 ends"),
        (lambda: uniform(3, low=1.001, high=1.002, dtype="bfloat16"), ValueError, "bfloat16 has no value"),
        (lambda: truncated_normal(3, cutoff=0), ValueError, "cutoff=0 is empty"),
        (lambda: truncated_normal(3, cutoff=(2, 1)), ValueError, r"cutoff=\(2, 1\) is empty"),
        (lambda: truncated_normal(3, cutoff=(1, math.nan)), ValueError, "cutoff=nan"),
        (lambda: truncated_normal(3, cutoff=(1, 2, 3)), TypeError, "not a cut"),
        (lambda: truncated_normal(3, cutoff=(1e10, math.inf)), ValueError, "too far out"),
        (lambda: truncated_normal(3, cutoff=(1e5, math.inf), dtype="float16"), ValueError, "float16 ends"),
        (lambda: glorot_uniform(5), ValueError, r"shape=\(5,\) has no input and output axes"),
        (lambda: glorot_uniform(5, 4, layout="boi"), ValueError, "layout='boi' does not fit"),
        (lambda: glorot_uniform(5, 4, layout="nchw"), ValueError, "layout='nchw' is not a layout"),
        (lambda: glorot_uniform(5, 4, groups=2), ValueError, "groups=2 does not divide"),
        (lambda: glorot_uniform(5, 4, fans=(0, 1)), ValueError, r"fans\[0\]=0"),
        (lambda: glorot_uniform(5, 4, gain=1e6, dtype="float16"), ValueError, "gain=1000000.0.*out of range"),
        (lambda: nnparams.he_normal(5, 4, mode="fan_inn"), ValueError, "did you mean 'fan_in'"),
        (lambda: identity(3), ValueError, "not a matrix"),
        (lambda: constant(1e6, 3, dtype="float16"), ValueError, "value can reach .* float16 ends"),
        (lambda: constant([1, 2], 2, 3), ValueError, "does not broadcast"),
        (lambda: constant("1", 3), TypeError, "value='1' is not real"),
        (lambda: nnparams.zeros(3, dtype="int32"), TypeError, "dtype='int32'.*Integers have no gradient"),
        (lambda: nnparams.zeros(3, dtype="bf16"), TypeError, r"dtype='bf16'.*'bfloat16'.*'float64'\.$"),
        (lambda: normal(3, device="tpu"), ValueError, "device='tpu' is unknown"),
        (lambda: normal(10**7, 10**7), MemoryError, "GiB.*window"),
        (lambda: nnparams.zeros(10**7, 10**7), MemoryError, "GiB"),
        (lambda: normal(2**40, 2**40), ValueError, "too many elements"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_an_argument_that_changes_is_read_afresh():
    value = nnparams.input(np.array(1.0))
    assert constant(value, 1).item() == 1
    value += 1
    assert constant(value, 1).item() == 2


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "keywords", "value"),
    [
        ("normal", {"mean": 0.5, "std": 0}, 0.5),
        ("truncated_normal", {"mean": -2, "std": 0}, -2),
        ("uniform", {"low": 3, "high": 3}, 3),
        ("variance_scaling", {"scale": 0, "distribution": "truncated_normal"}, 0),
        ("sparse", {"std": 0}, 0),
        *(
            (name, {"gain": 0}, 0)
            for name in ("he_normal", "glorot_uniform", "orthogonal", "delta_orthogonal")
        ),
    ],
)
def test_a_scale_of_zero_gives_the_constant(name, keywords, value, dtype):
    assert_same_bits(call(name, 4, 3, dtype=dtype, **keywords).data, np.full((4, 3), value, dtype))


@pytest.mark.parametrize("name", NAMES)
def test_help_and_errors_name_what_the_user_called(name):
    constructor, twin = getattr(nnparams, name), type(twin_of(name))
    assert constructor.__name__ == name and constructor.__doc__
    assert pickle.loads(pickle.dumps(constructor)) is constructor
    with pytest.raises(TypeError, match=rf"^{twin.__name__}\b.*'size'"):
        twin(**REQUIRED.get(name, {}), size=4)


def test_a_gpu_past_the_last_is_named(cuda):
    with pytest.raises(RuntimeError, match=r"has \d+ CUDA device"):
        normal(3, device="cuda:99")


def test_a_missing_gpu_is_an_error_that_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"install nnparams\[cuda12\]"):
        normal(3, device="cuda")


def test_importing_loads_nothing_slow():
    code = "import sys, nnparams; nnparams.init.Normal(); print(*sys.modules)"
    slow = {"llvmlite", "ml_dtypes", "safetensors", "cupy", "torch", "jax", "matplotlib", "scipy"}
    assert not slow & set(run_python(code).split())
