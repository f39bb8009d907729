import copy

import pytest
import torch
from torch import nn

import nnparams
from nnparams.interop.torch import deferred, initialize, lsuv, probe
from tests.interop.configs import MODELS
from tests.interop.helpers import assert_same_state

X = torch.randn(16, 8, generator=torch.Generator().manual_seed(0))
TOKENS = torch.randint(3, 200, (8, 8), generator=torch.Generator().manual_seed(0))


def seeded(model, rules=None):
    initialize(model, rules, rng=0, device="cpu")
    return model


def test_a_probe_sees_through_writes_in_place_and_leaves_no_trace():
    def make(inplace):
        layers = nn.ReLU(inplace), nn.Linear(8, 8), nn.ReLU(inplace), nn.BatchNorm1d(8), nn.Dropout()
        return seeded(nn.Sequential(*layers))

    model, x, expected = make(True), X.clone(), list(probe(make(False), X))
    pending = model(X.clone()).sum()
    state, position = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        assert list(probe(model, x)) == expected
    assert_same_state(model.state_dict(), state)
    assert torch.equal(x, X) and torch.equal(torch.get_rng_state(), position)
    assert not any(layer._forward_hooks for layer in model.modules()) and model[1].weight.grad is None
    pending.backward()


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert"])
def test_a_transformer_is_healthy_and_can_be_fitted(name):
    model, x = seeded(deferred(*MODELS[name])).eval(), {"input_ids": TOKENS, "labels": TOKENS}
    assert "keep their scale" in probe(model, x).verdict
    factors, stds = lsuv(model, x), {reading.name: reading.std for reading in probe(model, x)}
    assert len(factors) > 10 and [stds[layer] for layer in factors] == pytest.approx([1] * len(factors), 1e-3)


def test_the_verdict_names_identical_units_and_large_logits():
    equal = seeded(nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)), {"*.weight": 0.1})
    assert "units of layer 0 (Linear) are identical" in probe(equal, X).verdict
    tied = seeded(deferred(*MODELS["gpt2"]), {"*.wte.weight": "normal"})
    assert "logits are far too large at layer lm_head" in probe(tied, TOKENS).verdict


@pytest.mark.parametrize("tool", [nnparams.probe, nnparams.lsuv, nnparams.mup])
def test_the_top_level_tools_name_the_adapter(tool):
    with pytest.raises(TypeError, match=f"interop.torch.{tool.__name__}"):
        tool(nn.Linear(8, 8), X)


def test_a_failed_lsuv_changes_nothing():
    model = seeded(nn.Sequential(nn.Linear(8, 4), nn.Linear(4, 4)), {"1.weight": 0})
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match="layer '1'"):
        lsuv(model, X)
    assert_same_state(model.state_dict(), before)
