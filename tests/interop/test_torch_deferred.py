import contextlib
import copy
import cProfile
import functools
import gc
import io
import pickle
import pstats
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from nnparams import Key, init
from nnparams.interop.torch import deferred, fill_, initialize, plan
from tests.interop.builders import BUILDERS, Holder
from tests.interop.helpers import all_tensors, assert_same_state, host, unlike_native
from tests.support import assert_same_bits


class Model(nn.Module):
    def __init__(self, depth=3):
        super().__init__()
        self.embed = nn.Embedding(11, 6, padding_idx=1)
        self.layers = nn.ModuleList(nn.Linear(6, 6) for _ in range(depth))
        self.head = nn.Linear(6, 11, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("rates", torch.arange(3) / 3, persistent=False)
        self.table = torch.ones(2, 2)
        for layer in self.layers:
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)


def initialized(model, *rules, **options):
    initialize(model, *rules, **{"rng": 7, "device": "cpu"} | options)
    return model


def made(build, *rules, **options):
    return initialized(deferred(build), *rules, **options)


def holding(function):
    return deferred(lambda: Holder(w=function()))


@pytest.mark.parametrize("name", BUILDERS)
def test_a_builder_gets_what_it_would_have_made(name):
    state = torch.get_rng_state()
    model = deferred(BUILDERS[name])
    assert all(tensor.is_meta for tensor in all_tensors(model).values())
    initialized(model)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(0)
    assert unlike_native(model, BUILDERS[name](), BUILDERS[name]()) == []
    assert_same_state(all_tensors(made(BUILDERS[name])), all_tensors(model))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (lambda: nn.init.normal_(torch.rand(5, 4), std=0.02), init.Normal(std=0.02)),
        (lambda: torch.empty(4, 5).T.uniform_(-1, 3), init.Uniform(low=-1, high=3)),
        (lambda: torch.randn(5, 4).clone().half(), init.Normal()),
        (
            lambda: nn.init.trunc_normal_(torch.empty(5, 4), std=0.5, b=1),
            init.TruncatedNormal(std=0.5, cutoff=(-4, 2)),
        ),
    ],
)
def test_one_draw_has_the_bits_of_its_rule(function, rule, dtype):
    model = holding(function).to(dtype)
    assert plan(model)["w"].initializer == rule
    values = host(initialized(model).w)
    assert_same_bits(values, rule.generate((5, 4), dtype=values.dtype, rng=Key(7)["w"]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_scaled_normal_is_one_draw_with_the_bits_of_pytorchs_product(dtype):
    model, plain = (
        holding(lambda: 0.3 * torch.randn(999, dtype=dtype)),
        holding(lambda: torch.randn(999, dtype=dtype)),
    )
    assert plan(model)["w"].initializer == 0.3 * init.Normal()
    assert torch.equal(initialized(model).w, 0.3 * initialized(plain).w)


def test_complex_draws_have_pytorchs_laws():
    def build():
        empty = functools.partial(torch.empty, 3000, dtype=torch.complex64)
        return nn.ParameterList(
            [empty().normal_(1, 2), empty().uniform_(-1, 3), torch.randn_like(empty()) / 3]
        )

    for ours, theirs in zip(made(build), build(), strict=True):
        assert ours.mean().item() == pytest.approx(theirs.mean().item(), abs=0.25)
        assert ours.std().item() == pytest.approx(theirs.std().item(), rel=0.1)


def test_further_draws_use_the_keys_children():
    def blocks():
        weight = torch.randn(3, 4)  # which is wholly overwritten, and so takes no key
        for row in weight:
            row.uniform_()
        return weight

    keys = Key(7)["w"], Key(7)["w.1"], Key(7)["w.2"]
    assert_same_bits(
        host(initialized(holding(blocks)).w), np.stack([init.Uniform().generate(4, rng=key) for key in keys])
    )


@pytest.mark.parametrize(
    ("method", "formula"),
    [
        (lambda x: x.bernoulli_(0.3), lambda u: u < 0.3),
        (lambda x: x.random_(2, 9), lambda u: np.floor(7 * u) + 2),
        (lambda x: x.copy_(torch.randperm(len(x))), np.argsort),
        (lambda x: x.exponential_(3), lambda u: -np.log1p(-u) / 3),
        (lambda x: x.cauchy_(1, 2), lambda u: 1 + 2 * np.tan(np.pi * (u - 0.5))),
        (lambda x: x.geometric_(0.3), lambda u: np.floor(np.log1p(-u) / np.log(0.7)) + 1),
    ],
)
def test_the_other_laws_follow_their_specification(method, formula):
    fractions = init.Uniform().generate(50, dtype="float64", rng=Key(7)["w"])
    np.testing.assert_allclose(
        host(initialized(holding(lambda: method(torch.empty(50)))).w), formula(fractions), rtol=1e-6
    )


def test_the_replayed_values_are_pinned():
    def mixed():
        weight = torch.randn(2, 2) * 0.5 + torch.rand(2)
        return torch.cat([weight.flatten(), torch.randint(9, (2,)), torch.empty(1).log_normal_()])

    pinned = [1.3554535, 0.21905831, 1.1314503, 0.11453994, 8.0, 7.0, 0.23922593]
    assert initialized(holding(mixed)).w.tolist() == pytest.approx(pinned, rel=1e-6)


def test_a_copy_stays_a_copy_of_the_tensor_that_was_drawn():
    def build():
        layer = nn.Linear(3, 3)
        return Holder(doubled=2 * layer.weight.detach(), copied=copy.deepcopy(layer), layer=layer)

    model = made(build)
    assert torch.equal(model.copied.weight, model.layer.weight) and torch.equal(
        model.doubled, 2 * model.layer.weight
    )
    assert model.copied.weight.data_ptr() != model.layer.weight.data_ptr()
    assert torch.equal(model.layer.weight, initialized(nn.Linear(3, 3), prefix="layer").weight)


def test_tensors_over_one_memory_still_share_it_and_a_view_still_trains():
    def build():
        weight = nn.Parameter(torch.randn(3, 4))
        return Holder(w=weight, alias=weight.data.T, _view=weight.T, _twice=2 * weight)

    model = made(build)
    model._view.sum().backward()
    assert (model.w.grad == 1).all() and torch.equal(model._twice, 2 * model.w)
    model.w.data.zero_()
    assert not model.alias.any() and not model._view.any()


def test_tensors_are_found_in_containers_objects_and_closures():
    def build():
        captured = torch.full((2,), 4.0)
        return Holder(
            _nest={"a": [(torch.ones(2),)]},
            _object=SimpleNamespace(table=torch.full((2,), 2.0)),
            _partial=functools.partial(torch.add, other=torch.full((2,), 3.0)),
            _closure=lambda: captured,
            _unregistered=[nn.PReLU(2, init=5)],
        )

    model = made(build)
    found = (
        model._nest["a"][0][0],
        model._object.table,
        model._partial(torch.zeros(2)),
        model._closure(),
        model._unregistered[0].weight,
    )
    assert [each.tolist() for each in found] == [[number] * 2 for number in range(1, 6)]


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda model: model.to_empty(device="cpu"),
        lambda model: initialized(model, rng=1),
        lambda model: torch.compile(model, backend="eager"),
        lambda model: model.layers.insert(1, checkpoint_wrapper(model.layers.pop(1))) or model,
    ],
)
def test_the_record_survives(change):
    model = change(deferred(Model))
    only = None if model.embed.weight.is_meta == model.table.is_meta else ["*"]
    initialized(model, only=only)
    expected = made(Model)
    for name in "embed.weight", "head.weight", "rates", "table":
        assert torch.equal(functools.reduce(getattr, name.split("."), model), all_tensors(expected)[name])
    assert torch.equal(model.layers[1].weight, expected.layers[1].weight)


def test_a_model_inside_another_is_keyed_by_its_new_names():
    outer = initialized(nn.ModuleDict({"inner": deferred(Model), "own": nn.Linear(2, 2, device="meta")}))
    nested = made(lambda: nn.ModuleDict({"inner": deferred(Model)}))
    for other in made(Model, prefix="inner"), nested.inner:
        assert_same_state(outer.inner.state_dict(), other.state_dict())


@pytest.mark.parametrize(
    "rules", [None, {"head.weight": "glorot_normal", "layers.2.*": 3}, {(nn.Embedding, "*"): "he_normal"}]
)
def test_stages_with_a_tie_between_them_equal_the_whole(rules):
    whole = made(Model, rules)
    for name in "embed", "layers.2", "head":
        stage = initialized(deferred(Model).get_submodule(name), rules, prefix=name)
        assert_same_state(stage.state_dict(), whole.get_submodule(name).state_dict())
    last = deferred(Model)
    last.embed = last.layers = None
    assert torch.equal(initialized(last, rules).head.weight, whole.head.weight)
    moved = Holder(weight=deferred(Model).layers[1].weight)
    assert torch.equal(initialized(moved, rules, prefix="layers.1").weight, whole.layers[1].weight)


def test_a_stage_whose_layers_were_numbered_again_is_refused():
    model = deferred(Model)
    for stage, prefix in (model.layers[1:], "layers"), (nn.Sequential(*model.layers[1:]), ""):
        with pytest.raises(ValueError, match=r"0\.weight was built as layers\.1\.weight"):
            plan(stage, prefix=prefix)
    model.layers[0] = nn.Identity()
    assert torch.equal(initialized(model).layers[1].weight, made(Model).layers[1].weight)


def test_a_mistyped_rule_is_refused_on_a_stage():
    with pytest.raises(ValueError, match=r"no parameter is won by the rule for '\*\.wieght'"):
        plan(deferred(Model).layers[0], {"*.wieght": 0}, prefix="layers.0")
    assert plan(deferred(nn.Linear, 2, 2), {"embed.weight": 0}, prefix="layers.0")


def test_rules_and_given_buffers_win_over_the_record():
    model = made(Model, {"layers.*.bias": 1, "head.weight": "ones"}, buffers={"rates": 5})
    assert (model.layers[0].bias == 1).all() and (model.rates == 5).all()
    assert model.embed.weight.sum(1).tolist() == [6, 0] + [6] * 9
    assert torch.equal(model.layers[0].weight, made(Model).layers[0].weight)


def test_a_plan_folds_repeated_layers_and_says_what_is_computed_whole():
    model = deferred(Model, 40)
    model.wide = holding(lambda: nn.init.orthogonal_(torch.empty(300, 300)))
    model.local = holding(lambda: torch.rand(300, 300).log() * torch.arange(300))
    lines = [" ".join(line.split()) for line in str(plan(model)).splitlines()[2:]]
    assert lines[:3] == [
        "embed.weight (11, 6) Normal(), fill(0) recorded",
        "layers.{0-39}.weight (6, 6) Normal(std=0.02) recorded",
        "layers.{0-39}.bias (6,) Zeros() recorded",
    ]
    assert ["computed whole" in line for line in lines[3:]] == [True, False, False, False]
    assert all(tensor.is_meta for tensor in all_tensors(model).values())


def half_written():
    weight = torch.empty(4, 4)
    weight[:, ::2] = 1
    weight[1:, 1::2] = 2
    return weight


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: torch.empty(3), "unwritten"),
        (lambda: torch.empty(3) * 0, "unwritten"),
        (half_written, "unwritten"),
        (lambda: torch.poisson(torch.ones(3)), "poisson, which has no law"),
        (lambda: torch.distributions.Gamma(1.0, 1.0).sample((3,)), "gamma, which has no law"),
        (lambda: torch.ones(3)[torch.multinomial(torch.ones(3), 2)], "multinomial, which has no law"),
    ],
)
def test_what_cannot_be_replayed_needs_a_rule(function, message):
    for name in "w", "_attribute":
        model = deferred(lambda name=name: Holder(**{name: function()}))
        with pytest.raises(ValueError, match=f"{name} cannot be replayed.*{message}"):
            initialized(model)
        assert getattr(model, name).is_meta
        assert (getattr(initialized(model, {name: 2}), name) == 2).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: nn.init.ones_(model.layers[0].bias), "layers.0.bias was written to after"),
        (
            lambda model: setattr(model.head, "weight", nn.Parameter(torch.empty(12, 6, device="meta"))),
            "head.weight changed shape",
        ),
        (lambda model: vars(model).update(vars(pickle.loads(pickle.dumps(model)))), "pickled"),
    ],
)
def test_a_record_that_has_gone_stale_is_refused(change, message):
    model = deferred(Model)
    change(model)
    with pytest.raises(ValueError, match=message):
        initialized(model)


@pytest.mark.parametrize("is_written_first", [True, False])
def test_a_write_after_the_build_is_refused_through_a_copy(is_written_first):
    model = deferred(Model)
    if not is_written_first:
        model = copy.deepcopy(model)
    nn.init.zeros_(model.layers[0].weight)
    with pytest.raises(ValueError, match=r"^layers\.0\.weight was written to after"):
        initialized(copy.deepcopy(model) if is_written_first else model)


@pytest.mark.parametrize(("zeroed", "other"), [("head", "embed"), ("embed", "head")])
def test_a_parameter_that_was_untied_is_a_copy_and_has_rules_of_its_own(zeroed, other):
    model = deferred(Model)
    model.head.weight = nn.Parameter(model.head.weight.clone())
    initialized(model, {f"{zeroed}.weight": 0})
    assert not getattr(model, zeroed).weight.any()
    assert torch.equal(getattr(model, other).weight, made(Model).embed.weight)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rule_reaches_views_even_where_a_cast_has_parted_them(dtype):
    def build():
        weight = torch.randn(4, 5).T
        return Holder(row=weight[1], w=weight, same=weight.detach(), turned=weight.T, copied=weight.clone())

    model = initialized(deferred(build).to(dtype), {"w": "uniform"})
    assert torch.equal(model.same, model.w) and torch.equal(model.turned, model.w.T)
    assert torch.equal(model.row, model.w[1])
    assert torch.equal(model.copied, initialized(deferred(build).to(dtype)).w)


def test_the_record_keeps_no_memory_alive():
    model = made(Model)
    weight = weakref.ref(model.layers[0].weight)
    del model.layers[0].weight
    gc.collect()
    assert weight() is None


def test_what_is_saved_of_a_model_does_not_need_this_library():
    model, file = made(Model), io.BytesIO()
    assert b"nnparams." not in pickle.dumps(model)
    torch.save(dict(model.named_parameters()), file)
    assert_same_state(torch.load(io.BytesIO(file.getvalue())), dict(model.named_parameters()))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: nn.Linear(2, 2) if torch.rand(()) < 0.5 else None, RuntimeError, "looks at.*random"),
        (lambda: Holder(w=torch.tensor(torch.randn(3).tolist())), RuntimeError, "looks at.*random"),
        (lambda: Holder(w=torch.ones(3)[torch.randn(3) > 0]), RuntimeError, "looks at.*random"),
        (lambda: torch.equal(torch.randn(3), torch.ones(3)), RuntimeError, "looks at.*random"),
        (lambda: torch.ones(3).numpy().fill(2), ValueError, "read-only"),
        (lambda: torch.randn(2, 3) @ torch.randn(2, 3), RuntimeError, "cannot be multiplied"),
        (lambda: torch.empty(3).normal_(0, -1), ValueError, "std=-1"),
        (lambda: torch.ones(3), TypeError, "returned a Tensor"),
        (nn.Linear(2, 2), TypeError, "builds nothing"),
    ],
)
def test_a_build_that_raises_leaves_pytorch_as_it_was(build, error, message):
    before = dict(vars(nn.init))
    with pytest.raises(error, match=message):
        deferred(build)
    assert vars(nn.init) == before
    assert not _get_current_function_mode_stack() and not _get_current_dispatch_mode_stack()
    assert nn.init.trunc_normal_(torch.empty(100)).std() > 0.5


def test_other_threads_are_untouched_and_may_build_too():
    found = []

    def elsewhere():
        found.extend(
            [nn.init.trunc_normal_(torch.zeros(100)), nn.Linear(2, 2).weight, made(Model).head.weight]
        )

    def build():
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return Holder(w=nn.init.trunc_normal_(torch.empty(4)))

    assert isinstance(plan(deferred(build))["w"].initializer, init.TruncatedNormal)
    assert len(found) == 3 and all(tensor.is_cpu and tensor.any() for tensor in found)


@pytest.mark.parametrize("context", [torch.device("meta"), contextlib.nullcontext()])
@pytest.mark.parametrize("device", ["cuda", "cuda:3", "meta"])
def test_a_builder_may_name_any_device(device, context):
    def build():
        return Holder(layer=nn.Linear(2, 2, device=device).cuda(), w=torch.tensor([1.0, 2]).to(device))

    with context:
        model = deferred(build)
    assert initialized(model).w.tolist() == [1, 2]
    assert torch.equal(model.layer.weight, initialized(nn.Linear(2, 2), prefix="layer").weight)


def test_tensors_from_outside_are_read_but_never_changed():
    table, backbone = torch.arange(6.0).view(3, 2), nn.Linear(2, 2)
    weight = backbone.weight.detach().clone()

    def build():
        embed = nn.Embedding.from_pretrained(table.detach())
        embed.weight.data[0] = -1
        return Holder(embed=embed, backbone=backbone)

    model = made(build, only="meta")
    assert model.embed.weight.tolist() == [[-1, -1], [2, 3], [4, 5]] and table[0, 1] == 1
    with pytest.raises(ValueError, match=r"writes to backbone\.weight, a real tensor"):
        deferred(lambda: (backbone.weight.data.zero_(), Holder(backbone=backbone))[1])
    assert torch.equal(backbone.weight, weight)


def test_a_builder_may_call_fill():
    def build():
        packed = nn.Linear(300, 600)
        fill_(packed.weight[300:], "he_normal")
        fill_(packed.bias, 2)
        seeded = fill_(torch.empty(2, 3), "he_normal", rng=3, shape=(4, 3), window=np.s_[2:])
        return Holder(packed=packed, seeded=seeded, w=fill_(torch.empty(5, 4), "orthogonal"))

    model, key = made(build), Key(7)
    assert_same_bits(host(model.w), init.get("orthogonal").generate((5, 4), rng=key["w"]))
    assert_same_bits(host(model.seeded), init.HeNormal().generate((4, 3), rng=3)[2:])
    wanted = init.HeNormal().generate((300, 300), rng=key["packed.weight"][1])
    assert_same_bits(host(model.packed.weight[300:]), wanted)
    assert (model.packed.bias == 2).all()


def test_a_builder_may_not_call_initialize():
    with pytest.raises(RuntimeError, match="call initialize on the result of deferred"):
        deferred(lambda: initialized(nn.Linear(2, 2), {"*": 0}))


def test_a_builder_may_save_fixed_values_but_not_random_ones(tmp_path):
    def cached():
        torch.save(torch.arange(3.0), tmp_path / "table.pt")
        return pickle.loads(pickle.dumps(torch.load(tmp_path / "table.pt") + 1))

    assert initialized(holding(cached)).w.tolist() == [1, 2, 3]
    assert torch.load(tmp_path / "table.pt").tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="that is random"):
        holding(lambda: pickle.dumps(torch.rand(3)))


def test_slices_of_one_buffer_cost_in_proportion_to_their_number():
    def build(count):
        rows = [nn.Parameter(row.normal_().mul_(2)) for row in torch.empty(count, 16)]
        return nn.ParameterList(rows)

    def calls(count):
        with cProfile.Profile() as profile:
            made(lambda: build(count))
        return pstats.Stats(profile).total_calls

    model = made(lambda: build(3))
    assert_same_bits(host(model[1]), 2 * init.Normal().generate(16, rng=Key(7)["1"]))
    assert calls(200) < 5 * calls(50)


def test_a_long_chain_of_arithmetic_needs_no_deep_recursion():
    def chain():
        values = torch.zeros(70_000)
        for _ in range(1200):
            values = values + 1
        return values

    assert (initialized(holding(chain)).w == 1200).all()


@pytest.mark.torch_cuda
@pytest.mark.parametrize("name", BUILDERS)
def test_a_gpu_gets_the_cpus_bits(name):
    ours = {name: tensor.cpu() for name, tensor in all_tensors(made(BUILDERS[name], device="cuda")).items()}
    assert_same_state(ours, all_tensors(made(BUILDERS[name])))
