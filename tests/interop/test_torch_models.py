import copy
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import nnparams
import nnparams.nn
from nnparams import Key, init
from nnparams.interop.torch import initialize
from tests.interop.helpers import assert_same_state, host
from tests.support import assert_same_bits


def language_model(device="cpu", tied=True):
    with torch.device(device):
        model = nn.ModuleDict(
            {
                "embed": nn.Embedding(11, 6, padding_idx=1),
                "layers": nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6), nn.Linear(6, 6), nn.BatchNorm1d(6)),
                "head": nn.Linear(6, 11, bias=False),
            }
        )
    if tied:
        model.head.weight = model.embed.weight
    return model


def initialized(model, *rules, **options):
    initialize(model, *rules, rng=7, **options)
    return model.state_dict()


def with_buffers(device="meta"):
    layer = nn.Linear(2, 2, device=device)
    layer.register_buffer("scale", torch.zeros(2, 3, dtype=torch.bfloat16, device=device), persistent=False)
    layer.register_buffer("positions", torch.zeros(3, dtype=torch.int64, device=device))
    return layer


def test_each_parameter_is_drawn_from_the_key_of_its_name():
    model = language_model(tied=False).to(torch.bfloat16)
    plan = initialize(model, {(nn.Linear, "*.weight"): "he_normal"}, rng=7)
    assert list(plan) == [name for name, _ in model.named_parameters()]
    for name in ("layers.0.weight", "layers.2.weight", "head.weight"):
        weight = model.get_parameter(name)
        assert_same_bits(
            host(weight), init.HeNormal().generate(weight.shape, dtype="bfloat16", rng=Key(7)[name])
        )
    assert not torch.equal(model.layers[0].weight, model.layers[2].weight)


@pytest.mark.parametrize(
    "rules",
    [
        None,
        {"[012].weight": "glorot_normal", "*.bias": "uniform"},
        {"[012].weight": init.HeUniform(mode="fan_out")},
    ],
)
def test_equal_names_give_the_weights_of_our_own_layers(rules):
    ours, theirs = (
        library.Sequential(
            library.Embedding(9, 4, padding_idx=-1),
            library.Linear(4, 9),
            library.Conv2d(4, 6, (3, 2), groups=2),
            library.LayerNorm((2, 3)),
            library.PReLU(3, 0.1),
            batch_norm(6),
            library.Linear(4, 9),
        )
        for library, batch_norm in [(nnparams.nn, nnparams.nn.BatchNorm), (nn, nn.BatchNorm2d)]
    )
    for model in (ours, theirs):
        model[6].weight = model[0].weight
    assert repr(ours.initialize(rules, rng=7)) == repr(initialize(theirs, rules, rng=7))
    for name, parameter in ours.named_parameters():
        assert_same_bits(host(theirs.get_parameter(name)), parameter.numpy())


def test_a_rule_may_be_a_function_or_give_a_tensor():
    model, row = language_model(), torch.arange(6.0, requires_grad=True)

    def biases(name, layer, shape):
        return row if isinstance(layer, nn.Linear) and shape == (6,) else None

    assert initialize(model, biases)["layers.0.bias"].rule == "biases"
    assert torch.equal(model.layers[2].bias, row)


@pytest.mark.parametrize(
    "device", ["cpu", "CPU", torch.device("cpu", 0), pytest.param("cuda", marks=pytest.mark.torch_cuda)]
)
def test_a_meta_model_becomes_the_real_one(device):
    model = language_model("meta")
    model.layers[0].bias.requires_grad_(False).no_decay = True
    before = list(model.parameters())
    state = initialized(model, device=device)
    assert {tensor.device.type for tensor in state.values()} == {"cuda" if device == "cuda" else "cpu"}
    assert_same_state({name: tensor.cpu() for name, tensor in state.items()}, initialized(language_model()))
    assert model.head.weight is model.embed.weight
    assert all(
        old is new and type(new) is nn.Parameter for old, new in zip(before, model.parameters(), strict=True)
    )
    assert model.layers[0].bias.no_decay and not model.layers[0].bias.requires_grad
    assert model.head.weight.requires_grad and model.head.weight.is_leaf


@pytest.mark.torch_cuda
def test_what_is_kept_moves_to_the_device():
    layer = with_buffers("cpu")
    bias = layer.bias.detach().clone()
    initialize(layer, {"bias": init.KEEP}, device="cuda")
    assert all(tensor.is_cuda for tensor in [*layer.parameters(), *layer.buffers()])
    assert torch.equal(layer.bias.cpu(), bias) and not layer.positions.any()


def test_new_memory_is_ordinary_and_keeps_its_format():
    layer = nn.Conv2d(256, 256, 3, device="meta").to(memory_format=torch.channels_last)
    assert_same_state(initialized(layer, device="cpu"), initialized(nn.Conv2d(256, 256, 3)))
    assert layer.weight.is_contiguous(memory_format=torch.channels_last)
    assert layer.weight.untyped_storage().resizable()


def test_a_meta_recurrent_layer_runs_even_if_initialized_in_the_meta_block():
    with torch.device("meta"):
        layer = nn.LSTM(3, 4)
        initialize(layer, rng=7, device="cpu")
    real, steps = nn.LSTM(3, 4), torch.randn(5, 3)
    initialized(real)
    torch.testing.assert_close(layer(steps), real(steps))


def test_wrappers_do_not_change_a_key():
    plain, wrapped = language_model(), language_model()
    wrapped.layers[0] = checkpoint_wrapper(wrapped.layers[0])
    wrapped["layers"] = torch.compile(wrapped.layers, backend="eager")
    assert list(initialize(nn.DataParallel(wrapped), rng=7)) == list(initialize(plain, rng=7))
    assert all(torch.equal(a.cpu(), b) for a, b in zip(wrapped.parameters(), plain.parameters(), strict=True))
    assert list(initialize(nn.ModuleDict({"module": nn.PReLU()}))) == ["module.weight"]


def test_a_stage_equals_its_part_of_the_whole():
    whole, rules = language_model(), {"embed.*": "uniform", "layers.2.weight": "glorot_normal"}
    initialized(whole, rules)
    assert_same_state(initialized(nn.Linear(6, 6), rules, prefix="layers.2"), whole.layers[2].state_dict())


@pytest.mark.parametrize(
    "rules",
    [
        None,
        {"head.weight": "glorot_normal"},
        {(nn.Linear, "*.weight"): "he_normal"},
        {"embed.*": "he_normal"},
    ],
)
def test_a_tie_across_stages_equals_the_whole(rules):
    expected, outline = initialized(language_model(), rules)["embed.weight"], language_model("meta")
    aliases = {("head.weight", outline.head): ("embed.weight", outline.embed)}
    stages = language_model(tied=False)
    for name, stage in stages.items():
        initialize(stage, rules, rng=7, prefix=name, aliases=aliases)
    assert torch.equal(stages.embed.weight, expected)
    assert torch.equal(stages.head.weight, expected)


def test_an_alias_by_name_alone_serves_globs_and_refuses_to_guess():
    head, options = (
        nn.Linear(6, 11, bias=False),
        {"prefix": "head", "aliases": {"head.weight": "embed.weight"}},
    )
    initialized(head, {(nn.LayerNorm, "layers.*"): 1, "*.weight": "normal"}, **options)
    assert_same_bits(host(head.weight), init.Normal().generate((11, 6), rng=Key(7)["embed.weight"]))
    with pytest.raises(ValueError, match=r"no initializer is known for embed\.weight"):
        initialize(head, **options)
    for rules in ({(nn.Embedding, "*"): "normal"}, lambda name, layer, shape: 1 / layer.in_features):
        with pytest.raises(ValueError, match=r"layer of embed\.weight, which is on another stage"):
            initialize(head, rules, **options)


def test_an_alias_within_one_stage_gives_equal_values():
    state = initialized(language_model(tied=False), aliases={"head.weight": "embed.weight"})
    assert_same_state(state, initialized(language_model()))


def test_a_tie_through_memory_follows_its_first_name_or_is_refused():
    real, meta = language_model(), language_model("meta")
    for model in (real, meta):
        model.head.weight = nn.Parameter(model.embed.weight.data)
    assert_same_state(initialized(real), initialized(language_model()))
    with pytest.raises(ValueError, match=r"head\.weight and embed\.weight are two tensors over one memory"):
        initialize(meta, device="cpu")


def test_kept_parameters_and_real_buffers_stay_as_they_are():
    model = language_model()
    model.layers[3].running_mean.fill_(5)
    model.steps = nn.Parameter(torch.tensor([3]), requires_grad=False)
    table = model.embed.weight.detach().fill_(2).clone()
    initialize(model, {"head.weight": init.KEEP, "steps": init.KEEP}, device="cpu")
    assert torch.equal(model.embed.weight, table)
    assert (model.layers[3].running_mean == 5).all() and model.steps == 3


def test_buffers_take_the_given_values_only_on_meta():
    meta, real = with_buffers(), with_buffers("cpu")
    for layer in (meta, real):
        initialize(layer, device="cpu", buffers={"pos*": np.arange(3)[::-1] + 2**60, "*": [0.5, 1, 2]})
    assert meta.positions.tolist() == [2**60 + 2, 2**60 + 1, 2**60]
    assert meta.scale.tolist() == [[0.5, 1, 2]] * 2 and meta.scale.dtype == torch.bfloat16
    assert "scale" not in meta.state_dict()
    assert not real.scale.any() and not real.positions.any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": None}, ValueError, "weight is on the meta device.*pass device="),
        ({"device": "meta"}, ValueError, "device='meta' is unknown"),
        (
            {"rules": {"bias": init.KEEP}},
            ValueError,
            "bias is on the meta device, so it has no values to KEEP",
        ),
        ({"rules": init.HeNormal()}, TypeError, "is not a dict or a function"),
        ({"buffers": None}, ValueError, "meta buffers scale, positions;"),
        ({"buffers": ["scale"]}, TypeError, "does not map globs"),
        ({"buffers": {"*": 0, "mask": 0}}, ValueError, "no buffer takes its value from 'mask'"),
        ({"buffers": {"*": 0.5}}, ValueError, "positions values that its dtype, torch.int64, cannot hold"),
        ({"buffers": {"*": [1, 2]}}, ValueError, r"broadcasts to \(2, 3\)"),
        ({"buffers": {"*": "zeros"}}, TypeError, "pass a tensor, an array or a number"),
        ({"buffers": {"*": torch.empty(3, device="meta")}}, ValueError, "a meta tensor"),
        ({"aliases": {"a": "b"}}, ValueError, "no such parameter"),
        ({"aliases": {"bias": "weight"}}, ValueError, "differ in shape"),
        ({"aliases": {"bias": 3}}, TypeError, "aliases holds 3"),
        ({"rng": "7"}, TypeError, "not a source of randomness"),
        ({"rules": {"weight": lambda array: None}}, ValueError, "unwritten"),
    ],
)
def test_an_error_leaves_a_meta_model_on_meta(options, error, message):
    layer = with_buffers()
    with pytest.raises(error, match=message):
        initialize(layer, **{"device": "cpu", "buffers": {"*": 0}} | options)
    assert all(tensor.is_meta for tensor in [*layer.parameters(), *layer.buffers()])


def test_a_meta_buffer_may_be_shared_or_a_view():
    layer = with_buffers()
    layer.register_buffer("same", layer.scale)
    layer.register_buffer("row", layer.scale[0])
    initialize(layer, device="cpu", buffers={"row": 2, "same": 3, "*": 0})
    assert layer.same is layer.scale
    assert (layer.scale == 3).all() and (layer.row == 2).all()


def test_a_swap_that_fails_is_undone():
    layer = nn.Linear(2, 2, device="meta")
    held = weakref.ref(layer.bias)
    with pytest.raises(RuntimeError, match="bias cannot be given new memory"):
        initialize(layer, device="cpu")
    assert layer.weight.is_meta and held().is_meta


@pytest.mark.parametrize(
    ("extra", "rules", "message"),
    [
        (torch.zeros(3), None, "no initializer is known for layers.extra"),
        (torch.zeros(3), {"*.extra": "he_normal"}, "layers.extra cannot take HeNormal"),
        (torch.zeros(3), {"*.extra": 0, "*.wieght": 0}, "no parameter is won"),
        (torch.zeros(3), {"*": "normal"}, "may be a norm's gain"),
        (torch.zeros(3), {"*.extra": nn.init.zeros_}, "twin from nnparams.init"),
        (torch.zeros(3, dtype=torch.int8), {"*.extra": 0}, "layers.extra has dtype torch.int8"),
        (torch.zeros(1).expand(3), {"*.extra": 0}, "layers.extra has strides"),
    ],
)
def test_an_error_leaves_a_real_model_and_the_generator_unchanged(extra, rules, message):
    model, rng = language_model(), nnparams.Generator(0)
    model.layers.extra = nn.Parameter(extra, requires_grad=False)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises((TypeError, ValueError), match=message):
        initialize(model, rules, rng=rng)
    assert_same_state(model.state_dict(), before)
    assert rng.state == nnparams.Generator(0).state


def test_a_lazy_layer_must_have_run():
    layer = nn.LazyLinear(3)
    with pytest.raises(ValueError, match="weight belongs to a lazy layer"):
        initialize(layer)
    layer(torch.ones(5))
    assert_same_state(initialized(layer), initialized(nn.Linear(5, 3)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
@pytest.mark.parametrize("device", ["cuda", 0, torch.device("cuda:1")])
def test_a_missing_gpu_is_an_error(device):
    with pytest.raises(RuntimeError, match="is not there"):
        initialize(nn.Linear(2, 2, device="meta"), device=device)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_model_takes_rules():
    plain, scripted = nn.Linear(4, 4), torch.jit.script(nn.Linear(4, 4))
    traced = torch.jit.trace(nn.Linear(4, 4), torch.ones(4))
    for model in plain, scripted, traced:
        initialize(model, {"weight": "normal", "bias": 0}, rng=7)
        assert torch.equal(model.weight, plain.weight)


def test_a_lazy_layer_outside_the_model_is_left_alone():
    model = nn.Linear(4, 4)
    model.spare = [nn.LazyLinear(3)]
    assert list(initialize(model, rng=7)) == ["weight", "bias"]
