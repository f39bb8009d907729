"""What `initialize` does where a guess would lose a model's own initialization, or its loaded weights."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from nnparams import init
from nnparams.interop.torch import deferred, initialize, plan
from tests.interop.helpers import assert_same_state


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 4)
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.zeros_(self.out.weight)


class Classifier(nn.Module):
    def __init__(self, tied=False):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.head = nn.Linear(4, 4)
        self.register_buffer("rates", torch.arange(3.0), persistent=False)
        if tied:
            self.head.weight = self.backbone[0].weight


def on_meta(build, *arguments):
    with torch.device("meta"):
        return build(*arguments)


def test_a_block_with_its_own_initialization_is_not_guessed_at():
    for model in Residual(), on_meta(Residual):
        with pytest.raises(ValueError, match=r"out\.weight, out\.bias, since Residual has its own.*deferred"):
            initialize(model, device="cpu")
    initialize(model := deferred(Residual), device="cpu")
    assert not model.out.weight.any() and model.out.bias.all()


def test_a_layers_usual_distribution_can_be_asked_for():
    model, layer = Residual(), nn.Linear(4, 4)
    initialize(model, {"*": init.DEFAULT}, rng=7)
    initialize(layer, rng=7, prefix="out")
    assert_same_state(model.out.state_dict(), layer.state_dict())
    with pytest.raises(ValueError, match=r"0 has no init\.DEFAULT"):
        initialize(nn.ParameterList([torch.ones(2)]), {"*": init.DEFAULT})


def test_an_error_folds_repeated_layers():
    with pytest.raises(ValueError, match=r"known for \{0-29\}\.out\.weight, \{0-29\}\.out\.bias, since"):
        plan(nn.Sequential(*(Residual() for _ in range(30))))


def test_a_tensor_attribute_is_not_left_on_meta():
    def build():
        layer = nn.Linear(2, 2)
        layer.table = torch.ones(2, 2)
        return layer

    for model in on_meta(build), on_meta(build).to_empty(device="cpu"):
        with pytest.raises(ValueError, match=r"table would stay on meta.*deferred"):
            initialize(model, device="cpu")
    initialize(recorded := deferred(build), device="cpu")
    initialize(given := on_meta(build), device="cpu", buffers={"table": 1})
    assert recorded.table.tolist() == given.table.tolist() == [[1, 1], [1, 1]]


def loaded(tied=False):
    trained = Classifier(tied)
    trained.backbone[1].running_mean.fill_(5)
    model = deferred(Classifier, tied)
    state = {name: value for name, value in trained.state_dict().items() if name.startswith("backbone")}
    return (
        model,
        copy.deepcopy(trained.backbone.state_dict()),
        model.load_state_dict(state, strict=False, assign=True).missing_keys,
    )


@pytest.mark.parametrize("only", ["meta", "META", "head.*", ("head.weight", "head.b*"), None])
def test_a_loaded_backbone_is_kept(only):
    model, backbone, missing = loaded()
    with pytest.raises(ValueError, match=r"backbone\.\{0-1\}\.weight.*only='meta'"):
        initialize(model, {"head.bias": 1}, device="cpu")
    steps = initialize(model, {"*.bias": 1}, rng=7, device="cpu", only=only or missing)
    assert steps["backbone.0.bias"].initializer is init.KEEP
    assert_same_state(model.backbone.state_dict(), backbone)
    initialize(fresh := deferred(Classifier), rng=7, device="cpu")
    assert torch.equal(model.head.weight, fresh.head.weight) and (model.head.bias == 1).all()
    assert model.rates.tolist() == [0, 1, 2]


def test_only_redraws_part_of_a_real_model():
    model = Classifier()
    model.backbone[1].running_mean.fill_(5)
    before = copy.deepcopy(model.state_dict())
    initialize(model, only=[])
    initialize(torch.compile(model, backend="eager"), only=["_orig_mod.head.bias", "*.running_mean"])
    changed = [name for name, value in model.state_dict().items() if not torch.equal(value, before[name])]
    assert changed == ["backbone.1.running_mean", "head.bias"]


@pytest.mark.parametrize(
    ("tied", "only", "error", "message"),
    [
        (False, ["head.*", "haed.bias"], ValueError, "'haed.bias', which matches nothing"),
        (False, ["head.bias"], ValueError, "leaves out head.weight"),
        (False, 3, TypeError, "only=3"),
        (True, "meta", ValueError, "head.weight was tied to backbone.0.weight"),
    ],
)
def test_a_bad_selection_changes_nothing(tied, only, error, message):
    model, backbone, _ = loaded(tied)
    with pytest.raises(error, match=message):
        initialize(model, device="cpu", only=only)
    assert_same_state(model.backbone.state_dict(), backbone)
    assert model.head.bias.is_meta


def test_a_missing_key_that_is_tied_to_a_loaded_one_is_not_redrawn():
    with pytest.raises(ValueError, match=r"but not backbone\.0\.weight, which is the same tensor"):
        initialize(Classifier(tied=True), only=["head.weight", "head.bias"])


def test_a_real_models_buffers_serve_its_meta_twin():
    real, meta = Classifier(), on_meta(Classifier)
    real.backbone[1].running_var.fill_(3)
    initialize(meta, device="cpu", buffers=dict(real.named_buffers()))
    assert_same_state(dict(meta.named_buffers()), dict(real.named_buffers()))


def test_a_padding_row_needs_its_layer_in_aliases():
    with pytest.raises(ValueError, match="cannot know of its padding row"):
        initialize(
            nn.Embedding(5, 3, padding_idx=0),
            {"*": "ones"},
            prefix="embed",
            aliases={"head.weight": "embed.weight"},
        )


def old_weight_norm(layer, **options):
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(layer, **options)


MAKERS = {
    "real": lambda norm, layer: norm(layer()),
    "meta": lambda norm, layer: on_meta(lambda: norm(layer())),
    "deferred": lambda norm, layer: deferred(lambda: norm(layer())),
    "normed later": lambda norm, layer: norm(deferred(layer)),
}


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("norm", [old_weight_norm, parametrizations.weight_norm])
@pytest.mark.parametrize(
    ("rules", "std"),
    [
        ({"*.weight": init.Normal(std=0.01)}, 0.01),
        ({"*.weight": init.Normal(std=0.01), "*": 0}, 0.01),
        (lambda name, layer, shape: init.Normal(std=0.01) if name.endswith(".weight") else 0, 0.01),
        ({(nn.ConvTranspose1d, "*.weight"): "he_normal"}, (2 / 96) ** 0.5),
        (None, (1 / 3 / 192) ** 0.5),
    ],
)
def test_a_rule_reaches_through_weight_norm(rules, std, norm, make):
    layer = MAKERS[make](norm, lambda: nn.ConvTranspose1d(32, 64, 3))
    initialize(nn.Sequential(layer), rules, rng=0, device="cpu")
    shown = layer.weight.detach().clone()
    layer(torch.ones(32, 4)).sum().backward()
    torch.testing.assert_close(layer.weight, shown)
    assert shown.std().item() == pytest.approx(std, rel=0.05)
    assert all(parameter.grad is not None for parameter in layer.parameters())


def test_a_rule_may_still_name_the_parts_of_a_normed_weight():
    layer = old_weight_norm(nn.Linear(5, 3))
    initialize(layer, {"weight_g": 2, "weight_v": "normal"}, rng=0)
    torch.testing.assert_close(layer.weight.norm(dim=1), torch.full((3,), 2.0))
    before = copy.deepcopy(layer.state_dict())
    initialize(layer, {"weight": init.KEEP, "bias": init.KEEP})
    assert_same_state(layer.state_dict(), before)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, parametrizations.spectral_norm])
@pytest.mark.parametrize("build", [lambda: nn.Linear(64, 64), lambda: nn.ConvTranspose1d(64, 7, 3)])
def test_a_redrawn_spectral_norm_is_one_in_evaluation(build, norm, make):
    layer = MAKERS[make](norm, build).eval()
    initialize(layer, {"weight": "normal"}, rng=0, device="cpu")
    shown = layer.weight.detach().clone()
    layer(torch.ones(64, 64))
    torch.testing.assert_close(layer.weight, shown)
    matrix = shown if shown.ndim == 2 else shown.transpose(0, 1).flatten(1)
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=0.01)
