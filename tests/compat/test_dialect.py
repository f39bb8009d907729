"""What holds for Chainer's and MindSpore's classes as initializer objects."""

import copy
import json
import pickle

import numpy as np
import pytest

from nnparams import Generator, Key, init, nn
from nnparams.compat import chainer, mindspore
from nnparams.init.fans import Axes
from tests.compat.test_mindspore import Folded, Ramp
from tests.support import assert_same_bits, run_python

BUILT_IN = [
    getattr(dialect, name)(*{"Constant": [np.arange(6)], "Sparse": [0.5]}.get(name, []))
    for dialect in (chainer, mindspore)
    for name in dialect.__all__
    if name[0].isupper() and not name.endswith(("Initializer", "Dirac", "Filter"))  # those need a kernel
]
SHAPE, WINDOW = (6, 6), np.s_[1:4, 2:]


@pytest.mark.parametrize("initializer", [*BUILT_IN, Ramp(), Folded()], ids=repr)
def test_it_is_an_initializer_object(initializer):
    whole = initializer.generate(SHAPE, rng=1)
    assert init.get(initializer) is initializer
    assert_same_bits(initializer.generate(SHAPE, rng=1, window=WINDOW), whole[WINDOW])
    assert_same_bits(initializer(np.full(SHAPE, 9, "f").T, rng=1), whole)
    assert_same_bits(initializer.for_layer(Axes("io", 2, (1, 1))).generate(SHAPE, rng=1), whole)
    for twin in pickle.loads(pickle.dumps(initializer)), copy.deepcopy(initializer):
        assert twin == initializer
        assert_same_bits(twin.generate(SHAPE, rng=1), whole)


@pytest.mark.parametrize("initializer", [*BUILT_IN, Ramp(), Folded()], ids=repr)
def test_it_serves_a_layer_and_a_rule(initializer):
    expected = initializer.generate(SHAPE, rng=Key(1)["weight"])
    for layer, rules in (
        (nn.Linear(6, 6, weight_init=initializer), None),
        (nn.Linear(6, 6), {"w*": initializer}),
    ):
        layer.initialize(rules, rng=1)
        assert_same_bits(layer.weight.data, expected)


@pytest.mark.parametrize(
    "use",
    [
        lambda seeded: nn.Linear(6, 6, weight_init=seeded),
        lambda seeded: nn.Linear(6, 6).initialize({"weight": seeded}),
        lambda seeded: 0.5 * seeded,
        lambda seeded: init.Blocks(seeded, 0),
    ],
)
def test_a_chainer_initializers_own_rng_is_refused_where_it_would_be_ignored(use):
    with pytest.raises(ValueError, match=r"has its own rng=.*pass rng= to the layer"):
        use(chainer.HeNormal(rng=np.random.RandomState(0)))


@pytest.mark.parametrize("base", [chainer.HeNormal, mindspore.HeNormal, init.HeNormal])
def test_a_subclass_with_its_own_call_is_honoured_everywhere(base):
    class Folded(base):
        def __call__(self, array):
            super().__call__(array)
            np.abs(array, out=array)

    whole = Folded().generate(SHAPE, rng=Key(1)["weight"])
    assert_same_bits(whole, abs(base().generate(SHAPE, rng=Generator(Key(1)["weight"]))))
    assert_same_bits(Folded().generate(SHAPE, rng=Key(1)["weight"], window=WINDOW), whole[WINDOW])
    assert_same_bits(nn.Linear(6, 6, weight_init=Folded(), rng=1).weight.data, whole)
    assert nn.Conv2d(4, 4, 3, groups=2, weight_init=Folded()).weight.data.min() >= 0
    with pytest.raises(ValueError, match="Folded has no config"):
        Folded().to_config()


def test_a_chainer_subclass_keeps_its_half_dtype():
    class Doubled(chainer.One):
        def __call__(self, array):
            super().__call__(array)
            array *= 2

    assert_same_bits(Doubled("float16").generate(3, dtype="float16"), np.full(3, 2, "e"))


@pytest.mark.parametrize("initializer", BUILT_IN, ids=repr)
def test_its_config_gives_the_same_values(initializer):
    loaded = init.get(json.loads(json.dumps(initializer.to_config(), allow_nan=False)))
    assert loaded.random == initializer.random
    assert_same_bits(loaded.generate(SHAPE, rng=1), initializer.generate(SHAPE, rng=1))


@pytest.mark.parametrize("initializer", BUILT_IN, ids=repr)
def test_a_bad_keyword_names_the_class(initializer):
    with pytest.raises(TypeError, match=rf"^{type(initializer).__name__}\b.*'size'"):
        type(initializer)(size=4)


def test_a_window_of_a_trillion_elements():
    shape, window = (10**6, 10**6), np.s_[-2:, -2:]
    expected = init.HeUniform().generate(shape, rng=1, window=window)
    for initializer in chainer.HeUniform(), mindspore.HeUniform():
        assert_same_bits(initializer.generate(shape, rng=1, window=window), expected)


@pytest.mark.parametrize(("kind", "name"), [(chainer.Normal, "scale"), (mindspore.Normal, "sigma")])
def test_an_assignment_changes_that_initializer_alone(kind, name):
    changed, other = kind(1), kind(1)
    before = changed.generate(8, rng=1)
    setattr(changed, name, 2)
    assert_same_bits(changed.generate(8, rng=1), 2 * before)
    assert_same_bits(other.generate(8, rng=1), before)
    assert changed == kind(2) != other


def test_equal_initializers_share_their_set_up(monkeypatch):
    first = mindspore.initializer(mindspore.TruncatedNormal(0.02), [3, 4], rng=1)
    monkeypatch.delattr(init.block.Block, "sampler")
    assert_same_bits(mindspore.initializer(mindspore.TruncatedNormal(0.02), [3, 4], rng=1).data, first.data)


def test_no_dialect_imports_its_library():
    code = """
        import sys
        from nnparams.compat import arrayfire, chainer, mindspore
        print(sorted({"arrayfire", "chainer", "mindspore", "cupy"} & sys.modules.keys()))
    """
    assert run_python(code) == "[]"
