"""A Flax model against its PyTorch twin: by what the two compute, which no naming convention can fake."""

import copy
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from nnparams import Key, init
from nnparams.interop import torch as our_torch
from nnparams.interop.jax import initialize
from nnparams.interop.jax.twins import Twin
from tests.support import assert_same_bits

RULES = [
    None,
    {"*bias*": init.Normal(), "*": init.HeNormal(mode="fan_out")},
    {"*bias*": 0, "*": "orthogonal"},
]


def abstract(kind, *arguments, **keywords):
    return nnx.eval_shape(lambda: kind(*arguments, **keywords, rngs=nnx.Rngs(0)))


def inputs(*shape):
    return init.Normal().generate(shape, rng=len(shape))


def pair(model, twin, rules=None):
    plan, twins_plan = initialize(model, rules, rng=7), our_torch.initialize(twin, rules, rng=7)
    assert dict(plan) == dict(twins_plan)
    return model, twin.requires_grad_(False)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_same(variable, tensor):
    assert_same_bits(np.asarray(variable[...]), np.asarray(tensor.detach()))


class Holder(nnx.Module):
    def __init__(self, **members):
        for name, member in members.items():
            setattr(self, name, member)


def holder(build):
    return nnx.eval_shape(lambda: Holder(**build(nnx.Rngs(0))))


def linear(rngs):
    return nnx.Linear(3, 3, rngs=rngs)


def stack(count, build, rngs):
    return nnx.vmap(lambda key: build(nnx.Rngs(key)))(jax.random.split(rngs(), count))


@pytest.mark.parametrize("rules", RULES)
def test_dense_layers_are_linear_transposed(rules):
    real, twin = pair(nnx.Linear(6, 8, rngs=nnx.Rngs(0)), nn.Linear(6, 8), rules)
    assert_same(real.kernel, twin.weight.T)
    assert_same(real.bias, twin.bias)
    general, _ = pair(abstract(nnx.LinearGeneral, (2, 3), (4, 2), axis=(1, 2)), twin, rules)
    assert_same(general.kernel, twin.weight.T.reshape(2, 3, 4, 2))


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(
    ("kind", "keywords", "twin"),
    [
        (nnx.Conv, {}, nn.Conv2d(4, 6, (2, 3))),
        (nnx.Conv, {"feature_group_count": 2}, nn.Conv2d(4, 6, (2, 3), groups=2)),
        (nnx.ConvTranspose, {}, nn.ConvTranspose2d(4, 6, (2, 3))),
        (nnx.ConvTranspose, {"transpose_kernel": True}, nn.ConvTranspose2d(4, 6, (2, 3))),
    ],
)
def test_convolutions(kind, keywords, twin, rules):
    model, twin = pair(abstract(kind, 4, 6, (2, 3), padding="VALID", **keywords), twin, rules)
    x = inputs(1, 5, 5, 4)
    assert_close(model(x), twin(torch.tensor(x).movedim(3, 1)).movedim(1, 3))


@pytest.mark.parametrize("rules", [None, {"*": "lecun_normal"}])
def test_an_embedding_is_not_transposed(rules):
    model, twin = pair(abstract(nnx.Embed, 50, 4), nn.Embedding(50, 4), rules)
    assert_same(model.embedding, twin.weight)


@pytest.mark.parametrize(
    ("kind", "arguments", "twin"),
    [
        (nnx.LayerNorm, (6,), nn.LayerNorm(6)),
        (nnx.RMSNorm, (6,), nn.RMSNorm(6)),
        (nnx.GroupNorm, (6, 2), nn.GroupNorm(2, 6)),
        (nnx.InstanceNorm, (6,), nn.InstanceNorm1d(6, affine=True)),
        (nnx.BatchNorm, (6,), nn.BatchNorm1d(6)),
    ],
)
def test_norms(kind, arguments, twin):
    for rules in None, {(object, "*"): init.Normal(mean=1)}:
        model, twin = pair(abstract(kind, *arguments), twin, rules)
        assert_same(model.scale, twin.weight)


def test_a_complex_layer():
    model = abstract(nnx.Linear, 6, 8, param_dtype=jnp.complex64)
    initialize(model, {"weight": "lecun_normal"}, rng=7)
    weight = init.LecunNormal().generate((8, 6), dtype="complex64", rng=Key(7)["weight"])
    assert_same_bits(np.array(model.kernel[...].T), weight)


def test_a_prelu_needs_its_slope():
    model = nnx.eval_shape(nnx.PReLU)
    with pytest.raises(ValueError, match="no initializer is known for weight"):
        initialize(model, rng=0)
    assert pair(model, nn.PReLU(), {"weight": 0.5})[0](jnp.array(-2.0)) == -1


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("memory", [8, 5])
def test_attention(memory, rules):
    model = abstract(nnx.MultiHeadAttention, 2, 8, in_kv_features=memory, decode=False)
    model, twin = pair(model, nn.MultiheadAttention(8, 2, kdim=memory, vdim=memory), rules)
    arguments = inputs(3, 8), inputs(4, memory), inputs(4, memory)
    assert_close(model(*arguments), twin(*map(torch.tensor, arguments))[0])


def test_attention_that_pytorch_lacks_is_four_linear_layers():
    model = abstract(nnx.MultiHeadAttention, 2, 8, qkv_features=4)
    twin = nn.ModuleDict(
        {name: nn.Linear(8, 4) for name in ("query", "key", "value")} | {"out": nn.Linear(4, 8)}
    )
    assert_same(pair(model, twin)[0].key.kernel, twin.key.weight.T.reshape(8, 2, 2))


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(
    ("cell", "twin"),
    [
        (nnx.SimpleCell, nn.RNN),
        (nnx.GRUCell, nn.GRU),
        (nnx.LSTMCell, nn.LSTM),
        (nnx.OptimizedLSTMCell, nn.LSTM),
    ],
)
def test_recurrent_layers(cell, twin, rules):
    if twin is nn.GRU:  # Flax has no bias inside the reset gate's product
        rules = {"*bias_hh*": 0, **(rules or {})}
    model = nnx.eval_shape(lambda: nnx.Bidirectional(*(nnx.RNN(cell(3, 4, rngs=nnx.Rngs(0))) for _ in "fb")))
    model, twin = pair(model, twin(3, 4, bidirectional=True, batch_first=True), rules)
    assert_close(model(inputs(1, 3, 3)), twin(torch.tensor(inputs(1, 3, 3)))[0])


def test_a_cells_one_bias_is_the_sum_of_its_twins_two():
    model, twin = pair(abstract(nnx.OptimizedLSTMCell, 3, 4), nn.LSTMCell(3, 4))
    assert_same(model.dense_h.bias, twin.bias_ih + twin.bias_hh)
    with pytest.raises(ValueError, match="KEEP both or neither"):
        initialize(model, {"bias_hh": init.KEEP}, rng=0)


def test_containers_have_pytorchs_names():
    model = holder(
        lambda rngs: {
            "chain": nnx.Sequential(linear(rngs), nnx.relu, linear(rngs)),
            "items": nnx.List([linear(rngs)]),
            "named": nnx.Dict(a=linear(rngs)),
            "plain": nnx.data([(linear(rngs),), {"b": linear(rngs)}]),
        }
    )
    names = [name for name in initialize(model, rng=0) if name.endswith("weight")]
    assert names == [
        f"{layer}.weight" for layer in ["chain.0", "chain.2", "items.0", "named.a", "plain.0.0", "plain.1.b"]
    ]


@pytest.mark.parametrize("build", [lambda function: function(), nnx.eval_shape, lambda f: nnx.jit(f)()])
def test_a_tie_is_named_by_its_first_definition(build):
    def tied():
        shared, head, table = linear(nnx.Rngs(0)), linear(nnx.Rngs(0)), nnx.Embed(3, 3, rngs=nnx.Rngs(0))
        head.kernel = table.embedding
        return Holder(encoder=shared, decoder=shared, table=table, head=head)

    model = build(tied)
    plan = initialize(model, {"decoder.bias": 2}, rng=7)
    assert list(plan) == ["encoder.weight", "encoder.bias", "table.weight", "head.bias"]
    assert model.encoder.bias[...].tolist() == [2] * 3
    assert model.head.kernel is model.table.embedding
    assert_same_bits(
        np.asarray(model.head.kernel[...]), init.Normal().generate((3, 3), rng=Key(7)["table.weight"])
    )


def test_a_stack_is_a_list_of_layers():
    def block(rngs):
        gain = nnx.Param(jnp.ones(5))
        return Holder(
            fc=linear(rngs), gain=gain, experts=stack(2, linear, rngs), norm=nnx.BatchNorm(3, rngs=rngs)
        )

    def twins_block():
        made = nn.ModuleDict({"fc": nn.Linear(3, 3), "norm": nn.BatchNorm1d(3)})
        made.gain, made.experts = (
            nn.Parameter(torch.ones(5)),
            nn.ModuleList(nn.Linear(3, 3) for _ in range(2)),
        )
        return made

    rules = {"*.gain": "normal", "*1.fc.weight": "orthogonal"}
    twin = nn.ModuleDict({"blocks": nn.ModuleList(twins_block() for _ in range(3))})
    model, _ = pair(holder(lambda rngs: {"blocks": stack(3, block, rngs)}), twin, rules)
    alone, _ = pair(
        nnx.eval_shape(lambda: stack(3, block, nnx.Rngs(0))), bare := copy.deepcopy(twin.blocks), rules
    )
    for blocks, twins in (model.blocks, twin.blocks), (alone, bare):
        assert_same(blocks.fc.kernel, torch.stack([each.fc.weight.T for each in twins]))
        assert_same(blocks.gain, torch.stack([each.gain for each in twins]))
        assert_same_bits(np.asarray(blocks.experts.bias[2, 1]), twins[2].experts[1].bias.numpy())
        assert blocks.norm.var[...].tolist() == [[1] * 3] * 3


def test_a_stage_equals_its_part_of_the_whole():
    whole, stage = holder(lambda rngs: {"a": linear(rngs), "b": linear(rngs)}), abstract(linear)
    rules = {"a.bias": 0, (nnx.Linear, "b.weight"): "he_normal"}
    initialize(whole, rules, rng=7)
    initialize(stage, rules, rng=jax.random.key(7), prefix="b")
    assert_same_bits(np.asarray(stage.kernel[...]), np.asarray(whole.b.kernel[...]))


@given(st.data())
def test_a_window_of_a_twin_is_that_slice_of_the_whole(data):
    merged = data.draw(st.lists(st.lists(st.integers(1, 3), max_size=3).map(tuple), min_size=1, max_size=3))
    order, flipped = data.draw(st.permutations(range(len(merged)))), data.draw(st.sampled_from([(), (0,)]))
    twin = Twin("weight", tuple(merged), tuple(order), block=1, blocks=2, flipped=flipped)
    second = np.split(init.Normal().generate(twin.shape, rng=0), 2)[1]
    expected = np.flip(second.transpose(np.argsort(order)), flipped).reshape(twin.flax_shape)
    ends = [
        sorted(data.draw(st.sets(st.integers(0, size), min_size=2, max_size=2))) for size in twin.flax_shape
    ]
    window = tuple(slice(*pair) for pair in ends)
    out = np.empty(np.shape(expected[window]), np.float32)
    twin.fill(out, window, init.Normal(), Key(0))
    assert_same_bits(out, expected[(*window, ...)])


def test_a_parameter_of_ones_own_needs_a_rule_and_keeps_its_name_and_axes():
    model = holder(lambda _: {"kernel": nnx.Param(jnp.ones((2, 5))), "gate": nnx.Param(jnp.ones(()))})
    with pytest.raises(ValueError, match="no initializer is known for kernel, gate"):
        initialize(model, rng=7)
    with pytest.raises(ValueError, match="needs to know the axes of kernel"):
        initialize(model, {"kernel": "he_normal", "gate": 3}, rng=7)
    initialize(model, {"kernel": (he := init.HeNormal(layout="io")), "gate": 3}, rng=7)
    assert_same_bits(np.asarray(model.kernel[...]), he.generate((2, 5), rng=Key(7)["kernel"]))
    assert model.gate[...] == 3


def test_nothing_is_assumed_of_a_reshaped_kernel():
    model = linear(nnx.Rngs(0))
    model.kernel = nnx.Param(jnp.ones((3, 4)))
    with pytest.raises(ValueError, match="no initializer is known for kernel"):
        initialize(model, rng=0)


@pytest.mark.parametrize(
    ("kind", "keywords", "name"),
    [
        (nnx.Linear, {"out_features": 2, "kernel_init": nnx.initializers.zeros}, "weight"),
        (nnx.Linear, {"out_features": 2, "bias_init": nnx.initializers.constant(-4)}, "bias"),
        (nnx.LayerNorm, {"scale_init": nnx.initializers.zeros}, "weight"),
    ],
)
def test_a_default_does_not_undo_a_constant_that_was_asked_for(kind, keywords, name):
    model = kind(3, **keywords, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match=f"throughout, which a default would undo; add a rule for {name}"):
        initialize(model, rng=0)
    initialize(model, {name: init.KEEP}, rng=0)


def test_abstract_state_starts_as_flax_starts_it_and_real_state_is_kept():
    def members(rngs):
        attention = nnx.MultiHeadAttention(2, 4, rngs=rngs)
        attention.init_cache((1, 5, 4))
        dropouts = {"a": nnx.Dropout(0.5, rngs=rngs), "b": nnx.Dropout(0.5, rngs=rngs)}
        other = nnx.Rngs(jax.random.split(jax.random.key(0, impl="rbg"), 3))
        return {"attention": attention, "norm": nnx.BatchNorm(4, rngs=rngs), "other": other, **dropouts}

    model, again, other, x = holder(members), holder(members), holder(members), jnp.ones(64)
    for each, seed in (model, 7), (again, 7), (other, 8):
        initialize(each, rng=seed)
    assert all(isinstance(value, jax.Array) for value in jax.tree.leaves(nnx.state(model)))
    assert (model.norm.mean[...].tolist(), model.norm.var[...].tolist()) == ([0] * 4, [1] * 4)
    assert model.attention.cache_index[...] == 0
    assert model.other.default.key.dtype == jax.random.key(0, impl="rbg").dtype
    masks = [tuple(dropout(x).tolist()) for dropout in (model.a, again.a, model.b, other.a)]
    assert masks[0] == masks[1] and len(set(masks)) == 3
    words = np.frombuffer(hashlib.shake_128(Key(7)["a.rngs.key"].digest).digest(8), "<u4")
    assert jax.random.key_data(model.a.rngs.key[...]).tolist() == words.tolist()

    model.norm.mean[...] += 1
    initialize(model, rng=0)
    assert (model.norm.mean[0], model.a.rngs.count[...]) == (1, 1)


@pytest.mark.parametrize("wrap", [nnx.Variable, nnx.BatchStat, nnx.data, lambda array: array])
def test_state_of_ones_own_must_be_given_its_value(wrap):
    model = holder(lambda rngs: {"fc": linear(rngs), "table": wrap(jnp.arange(3.0))})
    with pytest.raises(ValueError, match="no value is known for table"):
        initialize(model, {"*": 0}, rng=0)
    model.table = nnx.data(jnp.arange(3.0))
    initialize(model, {"*": 0}, rng=0)
    assert model.table[2] == 2


def test_variables_that_hold_references_stay_so():
    with nnx.var_defaults(ref=True):
        model = linear(nnx.Rngs(0))
    initialize(model, {"bias": 2}, rng=0)
    assert isinstance(model.bias.get_raw_value(), jax.Ref)
    assert model.bias[...].tolist() == [2] * 3


def test_loaded_values_beside_abstract_ones_are_not_lost():
    model = holder(lambda rngs: {"body": linear(rngs), "head": linear(rngs)})
    model.body = linear(nnx.Rngs(0))
    loaded = model.body.kernel[...]
    with pytest.raises(ValueError, match=r"body\.kernel has values, in a model that is partly abstract"):
        initialize(model, rng=0)
    initialize(model, {"body.*": init.KEEP}, rng=0)
    assert model.body.kernel[...] is loaded


def failing(array):
    raise ZeroDivisionError("failing")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"rules": {"*.kernel": 0}, "prefix": "p"}, ValueError, r"as p\.a\.weight for p\.a\.kernel"),
        ({"rules": {"c.*": 0}}, ValueError, "no parameter is won"),
        ({"rules": {"b.bias": "he_normal"}}, ValueError, r"b\.bias cannot take"),
        ({"rules": {"b.bias": init.KEEP}}, ValueError, "no values to KEEP"),
        ({"rules": {"b.bias": failing}}, ZeroDivisionError, "failing"),
        ({"rng": "7"}, TypeError, "not a source of randomness"),
        ({"prefix": 3}, TypeError, "prefix=3"),
    ],
)
def test_an_error_leaves_the_model_abstract(arguments, error, message):
    model = holder(lambda rngs: {"a": linear(rngs), "b": linear(rngs), "rngs": rngs})
    with pytest.raises(error, match=message):
        initialize(model, **{"rng": 0} | arguments)
    assert all(isinstance(value, jax.ShapeDtypeStruct) for value in jax.tree.leaves(nnx.state(model)))


def test_what_cannot_be_filled_is_refused():
    model = linear(nnx.Rngs(0))
    with pytest.raises(TypeError, match=r"model is a State, not a flax\.nnx\.Module"):
        initialize(nnx.state(model), rng=0)
    with pytest.raises(TypeError, match="outside jit"):
        nnx.jit(lambda model: initialize(model, rng=0))(model)
    with jax.enable_x64():
        wide = abstract(nnx.Linear, 2, 2, param_dtype=jnp.float64)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        initialize(wide, rng=0)
    model.weight = nnx.Param(jnp.ones((3, 3)))
    with pytest.raises(ValueError, match="kernel and weight are both weight"):
        initialize(model, rng=0)
