"""What holds for every initializer, a user's own included."""

import copy
import dataclasses
import functools
import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnparams
from nnparams import Key, devices, init
from tests.support import DTYPES, ROOT, assert_same_bits, traced_memory


@init.register
@dataclasses.dataclass(frozen=True)
class Signs(init.Initializer):
    size: float = 1.0

    def fill(self, array, key):
        array[...] = self.size * np.sign(init.Normal()(array, rng=key))


@init.register
def folded_normal(array):
    array[...] = abs(init.Normal()(array))


OWN_KEYWORDS = {
    "low": st.floats(-2, -0.5),
    "high": st.floats(0.5, 2),
    "mean": st.sampled_from([0, -1.5]),
    "cutoff": st.sampled_from([1, (0.5, math.inf), [-3, 1]]),
    "mode": st.sampled_from(["fan_in", "fan_out", "fan_avg"]),
    "distribution": st.sampled_from(["normal", "uniform", "truncated_normal"]),
    "layout": st.sampled_from([None, "...io", "io..."]),
    "groups": st.sampled_from([None, 1]),
    "downsample": st.booleans(),
    "fans": st.sampled_from([None, (3, 4)]),
    "sparsity": st.floats(0, 1),
    "value": st.sampled_from([0, 1.5, math.nan, -math.inf]),
}
COMPOSITES = {init.Blocks, init.Icnr, init.MappedInitializer, init.ScaledInitializer}
KINDS = sorted(
    {kind.__name__ for kind in init.config.registered.values() if kind.__module__.startswith("nnparams.init")}
    - {kind.__name__ for kind in COMPOSITES}
    | {"Signs", "folded_normal"}
)


@st.composite
def cases(draw, name):
    """An initializer, a shape that it takes, and a dtype."""
    rank = 2 if name in ("Identity", "Sparse") else draw(st.integers(2, 4))
    shape = tuple(draw(st.integers(1, 7)) for _ in range(rank))
    kind = init.config.registered[name]
    fields = dataclasses.fields(kind) if isinstance(kind, type) else ()
    keywords = {field.name: draw(OWN_KEYWORDS.get(field.name, st.floats(0.1, 3))) for field in fields}
    if name == "Constant" and draw(st.booleans()):
        keywords["value"] = np.arange(shape[-2], dtype="f")[:, None]
    if name == "Dirac" and not keywords["layout"] and shape[0] % 2 == 0:
        keywords["groups"] = 2
    return init.get({"name": name, "arguments": keywords}), shape, draw(st.sampled_from(DTYPES))


def windows(shape):
    return st.tuples(*(st.builds(slice, *[st.none() | st.integers(-n, n + 1)] * 2) for n in shape))


@pytest.mark.parametrize("name", KINDS)
@given(data=st.data())
def test_a_window_is_that_slice_of_the_whole(name, data):
    initializer, shape, dtype = data.draw(cases(name))
    window = data.draw(windows(shape))
    expected = initializer.generate(shape, dtype=dtype, rng=1)[window]
    assert_same_bits(initializer.generate(shape, dtype=dtype, rng=1, window=window), expected)
    assert_same_bits(initializer.fill_window(np.ones_like(expected), shape, window, rng=1), expected)


@pytest.mark.parametrize("name", KINDS)
@given(data=st.data())
def test_a_fill_with_any_strides_equals_generate(name, data):
    initializer, shape, dtype = data.draw(cases(name))
    expected = initializer.generate(shape, dtype=dtype, rng=2)
    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, -1, 2])) for _ in shape]
    memory = np.full([shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], 77, dtype)
    view = memory[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    assert initializer(view, rng=2) is view
    assert_same_bits(view, expected)
    assert np.count_nonzero(memory == 77) == memory.size - view.size


@pytest.mark.parametrize("name", KINDS)
@given(data=st.data())
def test_an_initializer_survives_json_and_pickle(name, data):
    initializer, shape, dtype = data.draw(cases(name))
    expected = initializer.generate(shape, dtype=dtype, rng=3)
    loaded = init.get(json.loads(json.dumps(initializer.to_config(), allow_nan=False)))
    for twin in loaded, pickle.loads(pickle.dumps(initializer)), copy.deepcopy(initializer):
        assert twin == initializer and hash(twin) == hash(initializer) and repr(twin) == repr(initializer)
        assert_same_bits(twin.generate(shape, dtype=dtype, rng=3), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "initializer",
    [
        init.Zeros(),
        init.Ones(),
        init.Constant(np.arange(9)),
        init.Identity(gain=2),
        init.Dirac(groups=2),
        init.Sparse(sparsity=0.4),
        init.Bilinear(),
        init.HeNormal(),
        Signs(),
    ],
    ids=repr,
)
def test_a_gpu_makes_and_fills_the_cpus_values(cuda, initializer, dtype):
    expected, window = initializer.generate((8, 9), dtype=dtype, rng=4), np.s_[2:, 1:5]
    assert_same_bits(
        initializer.generate((8, 9), dtype=dtype, device=cuda, rng=4, window=window), expected[window]
    )
    assert_same_bits(initializer(devices.to_device(np.ones((9, 8), dtype), cuda).T, rng=4), expected)


@pytest.mark.parametrize(
    "spec", ["glorot_normal", "identity", "dirac", "ones", np.arange(10**6, dtype="f")], ids=str
)
def test_a_block_of_a_trillion_elements_takes_only_its_own_memory(spec):
    initializer, window = init.get(spec), np.s_[-100:, -100:]
    initializer.generate((10**6, 10**6), window=np.s_[:1, :1])
    with traced_memory() as memory:
        assert initializer.generate((10**6, 10**6), window=window).any()
    assert memory.peak < 2**20


def test_a_window_reads_as_an_index_does():
    whole = init.Normal().generate((4, 5, 6), rng=5)
    for window in np.s_[1:3], np.s_[..., 2:], np.s_[1:, ..., :-1], np.s_[3:1, :99:1], ():
        assert_same_bits(init.Normal().generate((4, 5, 6), rng=5, window=window), whole[window])


@pytest.mark.parametrize("through", [lambda w: w, lambda w: w.data, lambda w: w.data.T])
def test_filling_a_variable_keeps_it_and_stops_a_stale_backward_pass(through):
    weight = nnparams.normal(3, 3)
    loss, target = (weight * weight).sum(), through(weight)
    assert init.Identity()(target) is target
    assert_same_bits(weight.data, np.eye(3, dtype="f"))
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()


def test_initializers_are_readable_comparable_and_immutable():
    assert repr(init.GlorotUniform(gain=2)) == "GlorotUniform(gain=2.0)"
    assert repr(init.Constant(np.ones((9, 9)))) == "Constant(value=<array of shape (9, 9)>)"
    assert init.Normal(std=2) == init.Normal(std=np.float32(2)) != init.Normal(std=3)
    assert init.HeNormal() != init.HeUniform() and init.Constant([1, 1]) != init.Constant(1)
    source = np.ones(3)
    held = init.Constant(source)
    source[0] = 5
    assert held == init.Constant([1, 1, 1])
    with pytest.raises(AttributeError):
        init.GlorotUniform().gain = 2
    with pytest.raises(TypeError):
        init.Normal(0, 1)


def test_get_takes_every_form():
    for spec in "he_normal", "HeNormal", "HENORMAL", "kaiming_normal", init.HeNormal, nnparams.he_normal:
        assert init.get(spec) == init.HeNormal()
    assert init.get(np.float32(2)) == init.get(2) == init.Constant(2)
    assert init.get([1, 2]) == init.get(np.array([1.0, 2.0])) == init.get(nnparams.parameter([1.0, 2.0]))
    assert init.get("signs") == Signs() and init.get("FoldedNormal") == init.get(folded_normal)
    assert_same_bits(init.get(lambda array: array.fill(3)).generate(2), np.full(2, 3, "f"))
    keyed = init.get(lambda array, rng: init.Normal()(array, rng=rng["mine"]))
    assert_same_bits(keyed.generate(5, rng=1), init.Normal().generate(5, rng=Key(1)["mine"]))


def test_released_configs_open():
    configs = json.loads((ROOT / "tests" / "fixtures" / "configs.json").read_text())
    assert {text: repr(init.get(config)) for text, config in configs.items()} == {
        text: text for text in configs
    }
    assert init.get(configs["Constant(value=<array of shape (2, 1)>)"]) == init.Constant([[0.5], [-math.inf]])


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ("glorot_unifrom", ValueError, "did you mean 'GlorotUniform'"),
        ("sparse", ValueError, "sparsity"),
        (None, TypeError, "None is not an initializer"),
        ({}, ValueError, "malformed"),
        ({"name": "Normal", "std": 2}, ValueError, "malformed"),
        ({"name": "Normal", "arguments": [2]}, ValueError, "malformed"),
        ({"name": "Normal", "arguments": {"sigma": 2}}, ValueError, "'sigma'.*takes mean, std"),
        ({"name": "Normal", "arguments": {"std": -2}}, ValueError, "std=-2"),
        ({"name": "Constant", "arguments": {"value": {"array": [1], "shape": [2]}}}, ValueError, "malformed"),
        (
            functools.reduce(lambda inner, _: {"name": [inner]}, range(5000), {}),
            ValueError,
            "nested too deeply",
        ),
        ({"name": "os.system", "arguments": {"command": "true"}}, ValueError, "'os.system' is unknown"),
    ],
)
def test_a_bad_spec_is_named(spec, error, message):
    with pytest.raises(error, match=message):
        init.get(spec)


def test_a_name_cannot_be_taken_and_only_a_registered_one_has_a_config():
    def he_normal(array):
        array.fill(0)

    with pytest.raises(ValueError, match="'he_normal' is taken"):
        init.register(he_normal)
    with pytest.raises(ValueError, match="not registered"):
        init.get(he_normal).to_config()


def read_only():
    array = np.ones((2, 3), "f")
    array.flags.writeable = False
    return array


def fails_halfway(array):
    array[0] = 0
    raise KeyError("halfway")


@pytest.mark.parametrize(
    ("spec", "array", "keywords", "error", "message"),
    [
        ("normal", read_only(), {}, ValueError, "read-only"),
        ("zeros", np.ones(3, int), {}, TypeError, "dtype int64"),
        ("normal", np.ones(3, ">f4"), {}, TypeError, "dtype >f4"),
        ("normal", [1.0], {}, TypeError, "builtins.list"),
        (
            "normal",
            np.lib.stride_tricks.as_strided(np.ones(3), (3, 3), (0, 8)),
            {},
            ValueError,
            "share memory",
        ),
        ("delta_orthogonal", np.ones((3, 3)), {"rng": "7"}, TypeError, "rng='7'"),
        ("identity", np.ones(3), {}, ValueError, "not a matrix"),
        ([1, 2], np.ones((2, 3)), {}, ValueError, "does not broadcast"),
        (lambda array: 0 * array, np.ones(3), {}, ValueError, "left elements unwritten"),
        (np.ones, np.ones(3), {}, TypeError, "an array to fill in place"),
        (fails_halfway, np.ones(3), {}, KeyError, "halfway"),
    ],
)
def test_a_refused_fill_leaves_the_array_untouched(spec, array, keywords, error, message):
    with pytest.raises(error, match=message):
        init.get(spec)(array, **keywords)
    assert np.all(np.equal(array, 1))


@pytest.mark.parametrize(
    ("window", "message"),
    [
        (np.s_[::2], "has a step"),
        (np.s_[:, :, :], "more axes"),
        (np.s_[1, :], "slices"),
        (np.s_[:1.5], "integer"),
    ],
)
def test_a_bad_window_is_named(window, message):
    with pytest.raises((TypeError, ValueError), match=f"window=.*{message}"):
        init.Normal().generate((4, 4), window=window)


def test_a_released_pickle_still_leaves_the_groups_to_the_layer():
    released = (
        b"cnnparams.init.scaled\nGlorotNormal\n)\x81(dVlayout\nNsVgroups\nI1\nsVfans\nNsVgain\nF1.0\nsb."
    )
    assert pickle.loads(released) == init.GlorotNormal()
    assert pickle.loads(pickle.dumps(init.GlorotNormal(groups=1))).groups == 1
