"""The Chainer dialect, against Chainer itself and inside its links."""

import inspect
import pickle

import numpy as np
import pytest

import nnparams
from nnparams import devices, init
from nnparams.compat import chainer as ours
from tests.compat import peers
from tests.compat.same_law import assert_same_law
from tests.support import assert_same_bits

CLASSES = [name for name in ours.__all__ if name[0].isupper()]
RANDOM = [name for name in CLASSES if name.endswith(("Normal", "Uniform", "Orthogonal"))]


@pytest.fixture(scope="module")
def chainer():
    return peers.chainer()


@pytest.fixture(autouse=True)
def seeded():
    nnparams.seed(0)
    np.random.seed(0)


def build(library, name, **keywords):
    return getattr(library, name)(*[0.5] * (name == "Constant"), **keywords)


def outcome(library, call, shape):
    """The array that `call` makes, or the error that it raises."""
    try:
        return library.generate_array(eval(call, vars(library) | {"np": np}), shape, np)
    except (ValueError, TypeError) as error:
        return error


@pytest.mark.parametrize("name", CLASSES)
def test_the_arguments_and_attributes_are_chainers(chainer, name):
    def positional(library):
        parameters = inspect.signature(getattr(library, name)).parameters.values()
        return [(each.name, each.default) for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    assert positional(ours) == positional(chainer.initializers)
    own = build(ours, name)
    for attribute, value in vars(build(chainer.initializers, name)).items():
        assert attribute.startswith("_") or getattr(own, attribute) == value


@pytest.mark.parametrize("shape", [(160, 250), (80, 56, 3, 3)])
@pytest.mark.parametrize(
    "call",
    [f"{name}({scale})" for name in RANDOM for scale in ("", "0.3", "0")]
    + ["HeNormal(2, None, 'fan_out')", "Uniform(-2)", "HeUniform(-2)", "Orthogonal(-2)"],
)
def test_the_law_is_chainers(chainer, call, shape):
    assert_same_law(outcome(ours, call, shape), outcome(chainer.initializers, call, shape))


@pytest.mark.parametrize(
    "call",
    [f"{name}()" for name in CLASSES if name != "Constant" and not name.endswith("Filter")]
    + [f"Orthogonal(mode={mode!r})" for mode in ("embedding", "projection", "basis", "other")]
    + [f"Constant({value})" for value in ("2", "True", "np.arange(3)", "np.ones((3, 1))", "[1]", "None")]
    + ["Identity(-2, 'float64')", "Zero(np.float16)", "HeNormal(fan_option='fan_avg')", "Normal(seed=1)"]
    + [f"{name}(-1)" for name in RANDOM],
)
def test_what_is_made_and_refused_is_chainers(chainer, call):
    for shape in (), (3,), (3, 3), (2, 3), (3, 2), (3, 3, 3), (0, 3):
        own, theirs = (outcome(library, call, shape) for library in (ours, chainer.initializers))
        assert type(own) is type(theirs), shape
        if isinstance(own, np.ndarray):
            assert (own.shape, own.dtype) == (theirs.shape, theirs.dtype)
            if not call.startswith(tuple(RANDOM)):
                np.testing.assert_array_equal(own, theirs)
            elif call.startswith("Orthogonal"):
                assert np.linalg.norm(own) == pytest.approx(np.linalg.norm(theirs), 1e-5)


@pytest.mark.parametrize("name", ["UpsamplingDeconvFilter", "DownsamplingConvFilter"])
def test_the_filters_are_chainers(chainer, name):
    for shape in (3, 3, 4, 4), (3, 1, 5, 5), (1, 1, 3), (2, 2, 6, 6, 6), (2, 2, 1, 1), (4, 1, 7):
        own, theirs = (outcome(library, f"{name}()", shape) for library in (ours, chainer.initializers))
        np.testing.assert_allclose(own, theirs, rtol=1e-7)
        assert_same_bits(init.get(build(ours, name).to_config()).generate(shape), own)
    for shape, error in ((3, 2, 4, 4), AssertionError), ((3, 3, 4, 5), ValueError):
        for library in ours, chainer.initializers:
            with pytest.raises(error):
                library.generate_array(build(library, name), shape, np)


@pytest.mark.parametrize("dtype", ["int32", "uint64", "bool"])
def test_constants_fill_integer_arrays_as_chainers_do(chainer, dtype):
    values = ["np.array([1, 0, 1])", "1.0", *["2**60 + 1"] * (dtype == "uint64")]
    for call in f"Zero({dtype!r})", f"One({dtype!r})", *(f"Constant({x}, {dtype!r})" for x in values):
        for shape in (2, 3), (3,):
            assert_same_bits(outcome(ours, call, shape), outcome(chainer.initializers, call, shape))
    assert_same_bits(ours.One()(np.zeros((), dtype)), np.ones((), dtype))


def test_generate_array_takes_chainers_names_for_the_cpu(chainer):
    for device in "@numpy", -1, np, "cpu", chainer.get_device("@numpy"):
        assert_same_bits(ours.generate_array(1, 2, np, device=device), np.ones(2, "f"))


def test_generate_array_takes_chainers_names_for_a_gpu(cuda):
    cupy, number = devices.module_for(cuda), int(cuda[-1])
    for device in cuda, f"@cupy:{number}", number, cupy.cuda.Device(number), (cupy, number):
        made = ours.generate_array(3, 2, cupy, "int32", device)
        assert devices.device_of(made) == cuda and made.tolist() == [3, 3]
    with pytest.raises(ValueError, match="does not hold the arrays of xp=numpy"):
        ours.generate_array(1, 2, np, device=cuda)


@pytest.mark.parametrize("name", CLASSES)
def test_another_dtype_is_refused_as_in_chainer(chainer, name):
    array = np.full((2, 2), 7, np.float32)
    with pytest.raises(AssertionError):
        build(chainer.initializers, name, dtype=np.float64)(array)
    with pytest.raises(AssertionError, match=r"dtype='float64'.*an array of float32") as raised:
        build(ours, name, dtype=np.float64)(array)
    assert isinstance(raised.value, ValueError) and (array == 7).all()


@pytest.mark.parametrize("source", [np.random.RandomState, np.random.default_rng, nnparams.Generator])
@pytest.mark.parametrize("name", RANDOM)
def test_its_own_rng_is_used_and_advanced(name, source):
    first, second = (build(ours, name, rng=source(1)) for _ in range(2))
    draw = first.generate((4, 4))
    assert_same_bits(ours.generate_array(second, (4, 4), np), draw)
    assert_same_bits(first.maker((4, 4), None, None)(None), second.generate((4, 4)))
    assert not np.array_equal(first.generate((4, 4)), draw)
    assert_same_bits(first.generate((4, 4), rng=5), build(ours, name).generate((4, 4), rng=5))


def test_numpys_global_state_can_be_the_rng():
    initializer = ours.Normal(rng=np.random)
    first = initializer.generate(8)
    np.random.seed(0)
    assert_same_bits(initializer.generate(8), first)


def test_a_window_of_an_orthogonal_vector():
    whole = ours.Orthogonal().generate(9, rng=1)
    assert_same_bits(ours.Orthogonal().generate(9, rng=1, window=np.s_[2:5]), whole[2:5])
    assert_same_bits(ours.Orthogonal()(np.ones(18, "f")[::-2], rng=1), whole)


def test_get_initializer():
    assert ours.get_initializer(None) == ours.LeCunNormal()
    assert ours.get_initializer(np.float32(2)) == ours.get_initializer(2) == ours.Constant(2)
    assert ours.get_initializer(np.arange(3)) == ours.Constant(np.arange(3))
    assert ours.get_initializer(print) is print
    for bad in "normal", [1, 2], {}:
        with pytest.raises(TypeError, match=r"initializer=.* is not an initializer"):
            ours.get_initializer(bad)


def test_generate_array_takes_a_callable_a_dtype_and_a_gpu(cuda):
    assert_same_bits(ours.generate_array(lambda array: array.fill(2), 3, np, "float64"), np.full(3, 2.0))
    on_gpu = ours.generate_array(ours.HeNormal(rng=1), [4, 5], devices.module_for(cuda))
    assert devices.is_cuda_array(on_gpu)
    assert_same_bits(on_gpu, init.HeNormal().generate((4, 5), rng=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Normal('0.1')", "scale='0.1' is not a real number"),
        ("GlorotNormal(-1)", "scale=-1 is negative"),
        ("Normal(1e5, 'float16')", r"Normal\(scale=100000.0, dtype='float16'\).*float16 ends at"),
        ("HeNormal(fan_option='in')", "fan_option='in' is unknown"),
        ("Orthogonal(mode='Embedding')", r"mode='embedding' does not suit shape=\(2, 3\)"),
        ("Identity()", r"shape=\(2, 3\) is not a square"),
        ("Constant([1])", r"fill_value=\[1\]"),
        ("Normal(dtype='int32')", "dtype int32"),
        ("Constant(0.5, 'int32')", "int32 cannot hold its value"),
        ("Constant(300, 'uint8')", "uint8 cannot hold its value"),
        ("NaN('int64')", "int64 cannot hold its value"),
        ("UpsamplingDeconvFilter('cubic')", "interpolation='cubic'"),
        ("generate_array(Zero(), 3, np, device='tpu')", "device='tpu'"),
        ("generate_array(Zero(), 3, 'numpy')", "xp='numpy'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        raise outcome(ours, call, (2, 3))


@pytest.mark.parametrize("name", RANDOM)
def test_chainers_links_take_ours_and_train(chainer, name):
    F, L = chainer.functions, chainer.links
    convolution = L.Convolution2D(1, 4, 3, initialW=build(ours, name, rng=1), initial_bias=ours.Zero())
    linear = L.Linear(None, 2, initialW=build(ours, name, rng=2))  # sized by its first input
    model = chainer.Sequential(convolution, F.relu, linear)
    x = np.random.standard_normal((32, 1, 5, 5)).astype("f")
    labels = (x.mean(axis=(1, 2, 3)) > 0).astype("i")

    first_loss = F.softmax_cross_entropy(model(x), labels).item()
    assert_same_bits(convolution.W.array, build(ours, name).generate((4, 1, 3, 3), rng=1))
    assert_same_bits(linear.W.array, build(ours, name).generate((2, 36), rng=2))
    optimizer = chainer.optimizers.Adam(0.03).setup(model)
    for _ in range(30):
        optimizer.update(lambda: F.softmax_cross_entropy(model(x), labels))
    assert F.softmax_cross_entropy(model(x), labels).item() < first_loss / 4


def test_chainers_links_set_dtypes_copy_and_pickle(chainer):
    L = chainer.links
    assert L.Linear(3, 2, initialW=ours.Normal(dtype="float64")).W.dtype == np.float64
    with chainer.using_config("dtype", np.float16):
        assert L.Linear(3, 2, initialW=ours.Normal()).W.dtype == np.float16
        assert ours.generate_array(ours.Normal(), 3, np).dtype == np.float16
    norm = L.BatchNormalization(3, dtype=np.float64, initial_gamma=ours.Constant(2))  # it assigns .dtype
    assert_same_bits(norm.gamma.array, np.full(3, 2.0))

    link = pickle.loads(pickle.dumps(L.Linear(3, 3, initialW=ours.HeNormal())))
    first, second = link.repeat(2)
    assert not np.array_equal(first.W.array, second.W.array)
