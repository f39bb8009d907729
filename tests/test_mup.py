"""`mup` and `coordinate_check`, in both frameworks."""

import copy
import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nnparams
from nnparams import init, nn
from nnparams.interop import torch as adapter

TOKENS, LABELS = np.random.default_rng(0).integers(20, size=(2, 64))
OURS = SimpleNamespace(nn=nn, tools=nnparams, tensor=np.asarray, loss=nn.cross_entropy)
TORCH = SimpleNamespace(
    nn=torch.nn, tools=adapter, tensor=torch.tensor, loss=torch.nn.functional.cross_entropy
)
both = pytest.mark.parametrize("side", [OURS, TORCH], ids=["nn", "torch"])


def build(side, width, tied=False):
    nn = side.nn
    layers = nn.Embedding(20, width), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 20)
    if tied:
        layers[3].weight = layers[0].weight
    return nn.Sequential(*layers)


def state(model):
    return {name: np.asarray(value).copy() for name, value in model.state_dict().items()}


@both
@pytest.mark.parametrize(
    ("optimizer", "tied"), [("adam", False), ("sgd", False), ("adam", True), ("sgd", True)]
)
def test_changes_are_steady_over_16_times_the_width(side, optimizer, tied):
    check = functools.partial(
        side.tools.coordinate_check,
        functools.partial(build, side, tied=tied),
        [64, 256, 1024],
        side.tensor(TOKENS),
        lambda logits: side.loss(logits, side.tensor(LABELS)),
        lr=1e-4,
        rules={"0.weight": init.Normal(std=0.3)},  # tied to N(0, 1), the narrowest starts saturated
        optimizer=optimizer,
    )
    steady, plain = check(), check(use_mup=False)
    assert steady.holds, steady
    assert plain["3"][-1] > 4 * plain["3"][0] and not plain.holds, plain


@both
@pytest.mark.parametrize("law", [init.Normal(std=0.02), "he_normal", "glorot_uniform", "orthogonal"])
def test_scales_follow_the_base_whatever_its_law(side, law):
    base, model, rules = build(side, 64), build(side, 256), {"*.weight": law}
    for each in base, model:
        side.tools.mup(each, base).initialize(rules, rng=0)
    ratios = [state(model)[f"{at}.weight"].std() / state(base)[f"{at}.weight"].std() for at in (0, 1, 3)]
    np.testing.assert_allclose(ratios, [1, 1 / 2, 1 / 4], rtol=0.06)


@both
def test_the_base_width_changes_nothing(side):
    model, plain = build(side, 8, True), build(side, 8, True)
    parametrization = side.tools.mup(model, plain)
    parametrization.initialize(rng=3)
    plain.initialize(rng=3) if side is OURS else adapter.initialize(plain, rng=3)
    np.testing.assert_equal(state(model), state(plain))
    assert (model(side.tensor(TOKENS)) == plain(side.tensor(TOKENS))).all()
    assert [group["lr"] for group in parametrization.groups(0.1, "SGD")] == [0.1]


@both
def test_a_tied_readout_is_multiplied_once_and_in_copies(side):
    model, x = build(side, 32, True), side.tensor(np.ones((1, 32), np.float32))
    expected = model[3](x / 4)
    for _ in range(2):
        groups = side.tools.mup(model, build(side, 8, True)).groups(1, weight_decay=0.1, eps=1)
    assert (copy.deepcopy(model)[3](x) == expected).all()
    assert [(g["lr"], g["weight_decay"], g["eps"]) for g in groups] == [
        (1, 0.1, 0.25),
        (0.25, 0.4, 0.25),
        (1, 0.1, 1),
    ]


@both
def test_what_cannot_be_known_is_refused(side):
    model, base = build(side, 32, True), build(side, 8, True)
    before = model(side.tensor(TOKENS))
    with pytest.raises(ValueError, match=r"other parameter names.*3\.weight"):
        side.tools.mup(model, base[:3])
    with pytest.raises(ValueError, match="readout="):
        side.tools.mup(model[:3], base[:3])
    for each, width in (model, 32), (base, 8):
        each[1].extra = (
            nnparams.zeros(5, width) if side is OURS else torch.nn.Parameter(torch.zeros(5, width))
        )
    with pytest.raises(ValueError, match=r"axes of 1\.extra"):
        side.tools.mup(model, base)
    assert (model(side.tensor(TOKENS)) == before).all()
    assert "1.extra    output" in repr(side.tools.mup(model, base, layouts={"*.extra": "oi"}))


def test_deferred_and_real_models_get_the_same_bits():
    states = []
    for model in build(TORCH, 24), adapter.deferred(build, TORCH, 24):
        for base in build(TORCH, 8), adapter.deferred(build, TORCH, 8):
            adapter.mup(twin := copy.deepcopy(model), base).initialize(rng=1, device="cpu")
            states.append(state(twin))
    np.testing.assert_equal(states[1:], states[:-1])


def test_recorded_arithmetic_is_scaled():
    def make(width):
        layer = torch.nn.Linear(width, width)
        layer.weight.data.normal_().sign_()
        return layer

    model = adapter.deferred(make, 64)
    with pytest.raises(ValueError, match="base with deferred"):
        adapter.mup(model, make(16)).initialize(rng=0, device="cpu")
    adapter.mup(model, adapter.deferred(make, 16)).initialize(rng=0, device="cpu")
    assert (model.weight.abs() == 0.5).all()


@both
def test_a_table_that_forward_multiplies_by_takes_a_readout(side):
    class Tied(side.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.table, self.norm = side.nn.Embedding(20, width), side.nn.LayerNorm(width)

        def forward(self, tokens):
            return self.norm(self.table(tokens)) @ self.table.weight.T

    model, tokens = Tied(32), side.tensor(TOKENS)
    expected = model(tokens) / 4
    side.tools.mup(model, Tied(8), readout="norm")
    assert (model(tokens) == expected).all()
