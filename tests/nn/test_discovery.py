import collections
import copy
import dataclasses
import functools
import pickle
import types
import weakref

import numpy as np
import pytest

from nnparams import Key, Variable, load, nn, no_grad, normal, ones, optim, parameter, save
from nnparams.nn import members
from tests.nn.cases import assert_same_state, close, sample


class Built(nn.Module):
    def __init__(self, build):
        build(self)

    def forward(self, x):
        return x @ self.w


class Given(nn.Module):
    def __init__(self, w):
        self.w = w

    def forward(self, x):
        return x @ self.w


def holding(make):
    return Built(lambda self: setattr(self, "w", make()))


def assigned_later(make):
    model = Built(lambda self: None)
    model.w = make()
    return model


def built_without_recording(make):
    with no_grad():
        return holding(make)


def names(model):
    return [name for name, _ in model.named_parameters()]


@pytest.mark.parametrize(
    "build", [holding, lambda make: Given(make()), assigned_later, built_without_recording]
)
@pytest.mark.parametrize(
    "make",
    [
        lambda: 0.02 * normal(8, 8),
        lambda: normal(8, 8).T,
        lambda: normal(8, 2) @ normal(2, 8) + np.eye(8, dtype="float32"),
        lambda: Variable(np.random.default_rng().normal(size=(8, 8)), requires_grad=True),
    ],
)
def test_what_needs_a_gradient_is_trained_and_saved(build, make, tmp_path):
    model, other = build(make), build(make)
    before = model.w.data.copy()
    optimizer = optim.SGD(model.parameters(), lr=1)
    for _ in range(2):
        optimizer.zero_grad()
        model(np.ones((1, 8))).sum().backward()
        optimizer.step()
    close(model.w.data, before - 2, 1e-6)
    model.w.requires_grad = False
    save(tmp_path / "model", model)
    load(tmp_path / "model", other)
    assert_same_state(other.state_dict(), {"w": model.w.data})


def test_a_scaled_draw_is_a_parameter_at_once():
    def build(self):
        self.w = 0.02 * normal(2, 2)
        self.w[0] = 0
        self.back, self.more = self.w.T, [normal(2) / 3]
        self.more.append(normal(2) / 3)

    model = Built(build)
    (model.back.sum() + model.more[0].sum() + model.more[1].sum()).backward()
    assert all((weight.grad == 1).all() for weight in (model.w, *model.more))
    assert names(model) == ["w", "more.0", "more.1"]


def test_initialize_keeps_a_draws_scale_or_asks_for_a_rule():
    model = holding(lambda: 0.5 * normal(8, 8) / 25)
    model.initialize(rng=0)
    close(model.w.data, 0.02 * normal(8, 8, rng=Key(0)["w"]).data, 1e-7)
    for make in lambda: normal(8, 8) + 1, lambda: 1 / normal(8, 8), lambda: normal(8, 8) * normal(8, 8):
        with pytest.raises(ValueError, match="no initializer is known for w"):
            holding(make).initialize(rng=0)


def test_a_module_used_as_a_function_passes_the_gradient_to_its_argument():
    theta = parameter(np.ones((2, 2)))
    Given(theta * 3)(np.ones((1, 2))).sum().backward()
    assert (theta.grad == 3).all()


def test_a_view_of_another_layers_weight_stays_a_tie():
    encoder = nn.Linear(2, 3, bias=False)
    model = nn.Sequential(encoder, holding(lambda: encoder.weight[:]))
    assert names(model) == ["0.weight"]
    with pytest.raises(TypeError, match=r"Built\.w is computed from a trainable Variable"):
        model[1].parameters()


def derived_first(self):
    w = normal(2, 2)
    self.back, self.w = w.T, w


def half_held(self):
    self.base = normal(2)
    self.w = self.base + normal(2)


def two_of_one_draw(self):
    self.v, self.w = np.split(normal(4), 2)


@pytest.mark.parametrize("build", [derived_first, half_held, two_of_one_draw])
def test_what_could_be_a_tie_or_a_parameter_is_refused(build):
    with pytest.raises(TypeError, match=r"Built\.w .*parameter\("):
        Built(build).parameters()


def test_a_scaled_draw_made_in_a_forward_pass_is_refused():
    class Lazy(nn.Module):
        def forward(self, x):
            self.w = 0.02 * normal(x.shape[1], 2)
            return x @ self.w

    model = Lazy()
    model(sample(1, 3))
    with pytest.raises(TypeError, match=r"Lazy\.w .*parameter\(value\)"):
        model.parameters()


class Keeper(nn.Module):
    def __init__(self):
        self.layer, self.history = nn.Linear(2, 2), []

    def forward(self, x):
        self.first = nn.relu(x)
        self.last = self.layer(self.first) + normal(2)
        self.history += [self.first, self.last]
        return self.last


@pytest.mark.parametrize(
    "make",
    [lambda: sample(3, 2), lambda: normal(3, 2), lambda: 2 * Variable(sample(3, 2), requires_grad=True)],
)
def test_activations_may_be_kept(make):
    model = nn.Sequential(Keeper(), Keeper())
    expected = names(model)
    for _ in range(2):
        loss = model(make()).sum()
        assert names(model) == expected
        loss.backward()
        assert names(model[1]) == ["layer.weight", "layer.bias"]
    assert names(copy.deepcopy(model)) == names(pickle.loads(pickle.dumps(model))) == expected


def test_a_kept_input_is_no_parameter():
    class Saliency(nn.Module):
        def forward(self, x):
            self.x = x
            return x

    model = Saliency()
    model(Variable(sample(2), requires_grad=True))
    assert names(model) == []


@dataclasses.dataclass
class Box:
    layer: object


@dataclasses.dataclass(slots=True, frozen=True)
class SlottedBox:
    layer: object


class Slotted(nn.Module):
    __slots__ = ("layer",)

    def __init__(self, layer):
        self.layer = layer


@dataclasses.dataclass
class Declared(nn.Module):
    layer: object


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (Box, "layer"),
        (SlottedBox, "layer"),
        (Slotted, "layer"),
        (Declared, "layer"),
        (lambda layer: types.SimpleNamespace(layer=layer), "layer"),
        (lambda layer: collections.deque([layer]), "0"),
        (lambda layer: collections.UserDict(layer=layer), "layer"),
        (functools.partial, "func"),
        (lambda layer: functools.partial(print, end=layer), "keywords.end"),
    ],
)
def test_layers_are_found_in_containers(wrap, path):
    layer = nn.Linear(2, 2, bias=False)
    model = holding(lambda: wrap(layer)).eval()
    assert names(model) == list(model.state_dict()) == [f"w.{path}.weight"] and not layer.training


def test_a_parameter_in_a_slot_cannot_be_lost():
    model = Slotted(normal(2))
    with pytest.raises(TypeError, match=r"Slotted\.layer is a parameter"):
        model.layer = model.layer.data


class Plain:
    def __init__(self, value):
        self.value = value


@pytest.mark.parametrize("make", [lambda: nn.Linear(2, 2), lambda: normal(2)])
@pytest.mark.parametrize(
    "hide",
    [
        lambda value: {value},
        lambda value: {value: 1},
        lambda value: lambda x: value,
        lambda value: lambda x, value=value: x,
        lambda value: value.__repr__,
        lambda value: Plain([Plain(value)]),
        lambda value: np.fromiter([value], object),
        lambda value: type("Shared", (nn.Module,), {"value": value})(),
    ],
)
def test_what_has_no_name_is_refused_until_it_has_one(make, hide):
    value = make()
    model = holding(lambda: hide(value))
    with pytest.raises(TypeError, match=r"Built\.(w|value) hides a (Linear|Variable)"):
        model.parameters()
    model.named = value
    assert names(model) in (["named"], ["named.weight", "named.bias"])


def test_closures_that_hide_nothing_trainable_pass():
    dropout, teacher = nn.Dropout(), nn.Linear(2, 2)

    def build(self):
        self.w, self.teacher = normal(2), weakref.proxy(teacher)
        self.body = nn.Sequential(lambda x: dropout(x) + self.w)

    model = Built(build)
    assert names(model) == ["w"] and names(model.body) == []
    model.body.eval()
    assert model.training and not dropout.training


@pytest.mark.parametrize("replace", [lambda w: w * 0.5, lambda w: w.data, lambda w: w.detach()])
def test_a_parameter_in_a_list_cannot_be_lost(replace):
    model = holding(lambda: [normal(2), normal(2)])
    model.w[0] = replace(model.w[0])
    with pytest.raises(TypeError, match=r"Built\.w\.0 is a parameter"):
        model.parameters()
    model.w[0] = parameter(model.w[0])
    assert names(model) == ["w.0", "w.1"]


@pytest.mark.parametrize(
    "make", [lambda: {1: normal(2), "1": normal(2)}, lambda: {"a.weight": normal(2), "a": nn.Linear(1, 1)}]
)
def test_two_variables_cannot_share_a_name(make, tmp_path):
    with pytest.raises(ValueError, match=r"two Variables have the name w\."):
        save(tmp_path / "model", holding(make))


def test_shared_modules_are_entered_once(monkeypatch):
    layers = [nn.Linear(1, 1, weight_init=0, bias=False) for _ in range(2000)]
    for index, layer in enumerate(layers):
        layer.before = layers[max(index - 2, 0) : index]
    entered, attributes = [], members.attributes
    monkeypatch.setattr(members, "attributes", lambda holder: entered.append(1) or attributes(holder))
    assert len(layers[-1].parameters()) == len(entered) == 2000


@pytest.mark.parametrize("make", [lambda: np.tril(ones(3, 3)), lambda: 1 - ones(3, 3) * np.eye(3)])
def test_a_mask_made_of_constants_is_not_trained_unasked(make):
    with pytest.raises(TypeError, match=r"Built\.w .* a mask or a weight"):
        Built(lambda self: setattr(self, "w", make())).parameters()
    assert Built(lambda self: setattr(self, "w", make().detach())).parameters() == []
    assert len(Built(lambda self: setattr(self, "w", parameter(make()))).parameters()) == 1


def test_a_negated_constant_is_a_parameter_that_is_drawn_again():
    model = Built(lambda self: setattr(self, "w", -ones(3) * 2))
    model.w[...] = 0
    model.initialize(rng=0)
    assert model.w.tolist() == [-2, -2, -2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_view_that_a_copy_cut_from_its_parameter_is_refused(duplicate):
    def build(self):
        self.embedding = normal(3, 2)
        self.w = self.embedding.T

    twin = duplicate(Built(build))
    with pytest.raises(TypeError, match=r"Built\.w was a view of a parameter"):
        twin.parameters()
    twin.w = twin.embedding.T
    assert len(twin.parameters()) == 1
