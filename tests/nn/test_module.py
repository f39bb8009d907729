import copy
import pickle

import numpy as np
import pytest

from nnparams import Key, glorot_uniform, he_normal, init, input, nn, no_grad, normal, parameter, zeros
from tests.nn.cases import assert_same_state, sample
from tests.support import assert_same_bits, run_python


class Tree(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(6, 4, padding_idx=0)
        self.blocks = [nn.Linear(4, 4), {"norm": nn.BatchNorm(4), "drop": (nn.Dropout(),)}]
        self.head = nn.Linear(4, 6, bias=False)
        self.head.weight = self.embed.weight
        self.w = glorot_uniform(4, 4)
        self.frozen = normal(4, requires_grad=False)
        self.constant, self.cached = input(np.ones(2)), self.w * 2
        self.blocks[0].parent = self
        self.register_buffer("count", np.zeros(1))


NAMES = [
    "w",
    "frozen",
    "embed.weight",
    "blocks.0.weight",
    "blocks.0.bias",
    "blocks.1.norm.weight",
    "blocks.1.norm.bias",
]


def test_parameters_are_found_once_through_any_container():
    model = Tree()
    assert [name for name, _ in model.named_parameters()] == NAMES
    assert {"head.weight", "count", "blocks.1.norm.running_var"} < model.state_dict().keys()
    assert "blocks.0: Linear(4, 4)" in repr(model)


def test_the_mode_reaches_every_child():
    model = Tree().eval()
    assert not model.blocks[1]["drop"][0].training
    assert all(module.training for module in model.train().modules())


def test_a_buffer_stays_one_when_assigned():
    model = Tree()
    model.count = model.w.sum().reshape(1).detach()
    assert not model.count.requires_grad and "count" in dict(model.named_buffers())


def test_moving_keeps_each_variable_and_its_values(cuda):
    model = Tree()
    model.w.sum().backward()
    parameters, state = model.parameters(), model.state_dict()
    model.to(cuda)
    assert all(a is b and a.device == cuda for a, b in zip(parameters, model.parameters(), strict=True))
    assert model.count.device == input(model.w.grad).device == cuda
    assert_same_state(model.state_dict(), state)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_keeps_its_ties_and_recipes(clone):
    model = Tree()
    twin = clone(model)
    assert twin.head.weight is twin.embed.weight is not model.embed.weight
    assert twin.initialize(rng=0) == model.initialize(rng=0)


def test_a_state_dict_is_a_snapshot():
    model = Tree()
    state = model.state_dict()
    model.initialize()
    assert (state["w"] != model.w.data).all()
    model.load_state_dict(state)
    assert_same_state(model.state_dict(), state)


def test_a_bad_state_names_every_fault_and_changes_nothing():
    model, state = Tree(), Tree().state_dict()
    before = model.state_dict()
    del state["frozen"]
    state |= {"w": np.zeros(4), "extra": np.zeros(1), "head.weight": np.ones((6, 4))}
    state["blocks.0.bias"] = np.full(4, 1e300)
    with pytest.raises(ValueError, match=r"w has shape \(4,\).*missing: frozen.*extra"):
        model.load_state_dict(state)
    with pytest.raises(ValueError, match=r"ties them.*blocks.0.bias has values too large"):
        model.load_state_dict(state | {"w": np.zeros((4, 4))}, strict=False)
    assert_same_state(model.state_dict(), before)
    assert nn.Linear(1, 1).load_state_dict({"bias": [1.0], "x": 0}, strict=False) == (["weight"], ["x"])


def test_sequential_indexes_slices_and_takes_functions():
    model = nn.Sequential([nn.Linear(2, 3), np.tanh, nn.Linear(3, 1)])
    assert len(model) == 3 and list(model)[1] is np.tanh
    assert_same_bits(model[2:](model[:2](sample(4, 2))).data, model(sample(4, 2)).data)
    model[-1] = nn.Linear(3, 5)
    assert model[2:].state_dict()["2.bias"].shape == (5,)


def test_each_parameter_is_drawn_from_the_key_of_its_name():
    model = Tree()
    parameters = model.parameters()
    plan = model.initialize(rng=7)
    assert list(plan) == NAMES and "GlorotUniform()" in str(plan)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert_same_bits(model.w.data, glorot_uniform(4, 4, rng=Key(7)["w"]).data)
    assert_same_bits(model.embed.weight.data[1:], normal(6, 4, rng=Key(7)["embed.weight"]).data[1:])
    assert not model.embed.weight.data[0].any() and not model.frozen.requires_grad


def test_a_seeded_layer_equals_an_initialized_one():
    layer = nn.Conv2d(2, 4, 3, weight_init="He Normal", bias_init=0.5)
    layer.initialize(rng=3)
    assert_same_state(
        layer.state_dict(), nn.Conv2d(2, 4, 3, weight_init=he_normal, bias_init=0.5, rng=3).state_dict()
    )


def test_rules_of_every_kind():
    model = Tree()
    kept = model.frozen.data.copy()
    rules = {"frozen": init.KEEP, "head.weight": 2, (nn.Linear, "*.weight"): "orthogonal", "*.bias": 3}
    plan = model.initialize(rules, rng=0)
    assert_same_bits(model.frozen.data, kept)
    assert (model.embed.weight.data[1:] == 2).all() and (model.blocks[0].bias.data == 3).all()
    assert plan["blocks.0.weight"].initializer == init.Orthogonal(layout="oi")
    model.initialize(lambda name, layer, shape: 5 if layer is model and len(shape) == 2 else None, rng=0)
    assert (model.w.data == 5).all() and not model.blocks[1]["norm"].bias.data.any()


def test_a_stage_with_a_prefix_equals_its_part_of_the_whole():
    whole, stage = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4)), nn.Linear(3, 4)
    rules = {"0.weight": 1, "1.weight": "he_normal"}
    whole.initialize(rules, rng=0)
    stage.initialize(rules, rng=0, prefix="1")
    assert_same_state(stage.state_dict(), whole[1].state_dict())


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"*.wieght": 0}, "no parameter"),
        ({"*.weight": "normal"}, "norm's gain"),
        ({"*.bias": "he_normal"}, "fans"),
    ],
)
def test_a_bad_plan_changes_nothing(rules, message):
    model = Tree()
    before = model.state_dict()
    with pytest.raises(ValueError, match=message):
        model.initialize(rules, rng=0)
    assert_same_state(model.state_dict(), before)


def test_whose_default_a_replaced_parameter_takes():
    layer = nn.Linear(2, 2)
    layer.weight, layer.bias = parameter(np.ones((2, 2))), zeros(2)
    plan = layer.initialize(rng=0)
    assert isinstance(plan["weight"].initializer, init.Uniform) and plan["bias"].initializer == init.Zeros()
    layer.extra = parameter(np.ones(2))
    with pytest.raises(ValueError, match="no initializer is known for extra"):
        layer.initialize(rng=0)


@pytest.mark.parametrize(
    ("make", "fans"),
    [
        (lambda **options: nn.Conv2d(4, 4, 3, groups=4, **options), (9, 9)),
        (lambda **options: nn.Embedding(1000, 8, **options), (8, 8)),
    ],
)
def test_layers_know_their_own_fans(make, fans):
    weight = make(weight_init="glorot_uniform", rng=0).weight
    assert_same_bits(weight.data, glorot_uniform(weight.shape, fans=fans, rng=Key(0)["weight"]).data)


def test_the_framework_needs_no_heavy_import():
    code = """
        import sys, nnparams
        nnparams.nn.Linear, nnparams.optim.Adam, nnparams.save, nnparams.load, nnparams.probe, nnparams.lsuv
        print(sys.modules.keys() & {"safetensors", "matplotlib", "ml_dtypes"})
    """
    assert run_python(code) == "set()"


@pytest.mark.parametrize("replace", [lambda w: w.data, lambda w: w.detach()])
def test_a_parameter_cannot_be_replaced_by_what_would_not_be_saved(replace):
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match=r"Linear\.weight is a parameter"):
        layer.weight = replace(layer.weight)
    layer.weight, layer.bias = parameter(replace(layer.weight)), None
    assert list(layer.state_dict()) == ["weight"]


def test_a_computed_value_may_stand_in_for_a_parameter_but_not_be_saved():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    layer.weight = weight * 2
    layer.eval()(np.ones((1, 2))).sum().backward()
    assert (weight.grad == 2).all()
    for call in layer.parameters, layer.state_dict:
        with pytest.raises(TypeError, match=r"Linear\.weight is a parameter"):
            call()
    layer.weight = weight
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_loading_swaps_the_models_own_arrays_and_checks_that_it_can_write():
    model = nn.Module()
    model.a, model.b = parameter(np.zeros(2)), parameter(np.ones(2))
    model.load_state_dict({"a": model.b, "b": model.a})
    assert (model.a.tolist(), model.b.tolist()) == ([1, 1], [0, 0])
    model.b.data.flags.writeable = False
    with pytest.raises(ValueError, match="b wraps a read-only array"):
        model.load_state_dict({"a": np.zeros(2), "b": np.ones(2)})
    assert model.a.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2**40 + 5, "int32"), (-1, "uint8"), (-1, "uint64"), (np.uint64(2**63), "int64"), (2, "bool")],
)
def test_an_integer_that_does_not_fit_its_buffer_is_refused(value, dtype):
    model = nn.Module()
    model.register_buffer("count", np.zeros((), dtype))
    with pytest.raises(ValueError, match=f"count has values too large.*{dtype}"):
        model.load_state_dict({"count": value})
    assert model.count.item() == 0
    model.load_state_dict({"count": 1})
    assert model.count.item() == 1


def test_bfloat16_that_overflows_float16_is_refused():
    state = nn.Linear(1, 1, weight_init=1e6, dtype="bfloat16").state_dict()
    with pytest.raises(ValueError, match="too large"):
        nn.Linear(1, 1, dtype="float16").load_state_dict(state)


def test_a_buffer_does_not_cut_a_gradient_unasked():
    model = Tree()
    for value in model.count * model.w[0, :1], model.w:
        with pytest.raises(TypeError, match=r"Tree\.count is a buffer.*detach"):
            model.count = value
    with no_grad():
        model.count = model.w[0, :1] * 0 + 3
    assert model.count.item() == 3
    model.count = zeros(1)
    assert model.count.item() == 0 and not model.count.requires_grad


def test_a_state_dict_stays_on_the_models_gpu(cuda):
    model = Tree().to(cuda)
    assert {input(array).device for array in model.state_dict().values()} == {cuda}
