import copy
import gc
import sys

import numpy as np
import pytest
import torch

from nnparams import devices, input, nn, ones, optim, parameter, zeros
from tests.nn.cases import close, sample
from tests.support import assert_same_bits, traced_memory

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.1, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1}),
]


def step_both(name, settings, device, change=None):
    """Small, large and strided parameters, of which one gets a gradient only now and then."""
    arrays = [sample(3), sample(), sample(2, 5).T, sample(150, 151), sample(70, 80).T, sample(0, 2)]
    ours = [parameter(devices.to_device(np.array(array), device)) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    optimizer, twin = getattr(optim, name)(ours, **settings), getattr(torch.optim, name)(theirs, **settings)
    for step in range(18):
        for a, b in list(zip(ours, theirs, strict=True))[step % 3 == 2 :]:
            gradient = np.array(sample(*a.shape, seed=step))
            a.grad, b.grad = devices.to_device(gradient, device), torch.tensor(gradient)
        if change and step == 5:
            twin.param_groups[0].update(change)
            for setting, value in change.items():
                setattr(optimizer, setting, value)
        optimizer.step()
        twin.step()
        close(ours[3].grad, sample(150, 151, seed=step), 0)
        optimizer.zero_grad()
        twin.zero_grad()
    for a, b in zip(ours, theirs, strict=True):
        close(a.data, b)


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_steps_are_pytorchs(name, settings):
    step_both(name, settings, "cpu")


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_steps_are_pytorchs_on_a_gpu(name, settings, cuda):
    step_both(name, settings, cuda)


def test_settings_can_be_scheduled():
    step_both("Adam", {}, "cpu", change={"lr": 0.1, "betas": (0.5, 0.8)})


def descend(optimizer, steps, gradient=1):
    for _ in range(steps):
        for weight in optimizer.parameters:
            with devices.activate(weight.device):
                weight.grad = weight.xp.full(weight.shape, gradient, weight.dtype)
        optimizer.step()


def test_tied_parameters_step_once_and_frozen_ones_never():
    tied, frozen = zeros(1), zeros(1, requires_grad=False)
    descend(optim.SGD([tied, frozen, tied], lr=1), 1)
    assert (tied.item(), frozen.item()) == (-1, 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_steps_below_half_precision_add_up(dtype):
    weight = ones(2, dtype=dtype)
    optimizer = optim.Adam([weight], lr=1e-4)
    descend(optimizer, 1000, gradient=1e-4)
    assert {array.dtype.name for array in optimizer.state[weight].arrays.values()} == {"float32"}
    close(weight.data, [0.9, 0.9], 3e-3)
    weight[0] = 5
    descend(optimizer, 1)
    close(weight.data, [5, 0.9], 3e-3)


def test_the_state_follows_a_model_that_moves(cuda):
    models = [nn.Linear(70, 70, rng=0) for _ in range(2)]
    for model, device in zip(models, ("cpu", cuda), strict=True):
        optimizer = optim.Adam(model.parameters())
        descend(optimizer, 2)
        model.to(device)
        descend(optimizer, 2, gradient=-3)
    for a, b in zip(*(model.parameters() for model in models), strict=True):
        close(a.data, b.data, 1e-6)


def test_a_copy_goes_on_alike():
    optimizer = optim.Adam([zeros(2), zeros(3)])
    descend(optimizer, 2)
    twin = copy.deepcopy(optimizer)
    for each in (optimizer, twin):
        descend(each, 2, gradient=-3)
    assert_same_bits(*(each.state[each.parameters[0]].arrays["square_sum"] for each in (optimizer, twin)))


@pytest.mark.parametrize(
    ("name", "settings"), [SETTINGS[2], ("Adam", {"betas": (0.9, 0.9)}), ("RMSProp", {"alpha": 0.9})]
)
def test_idle_moments_never_become_subnormal(name, settings):
    optimizer = getattr(optim, name)([zeros(2)], **settings)
    descend(optimizer, 1)
    (state,) = optimizer.state.values()
    for step in range(1200):
        descend(optimizer, 1, gradient=1e-40 * (step % 2))
        assert not any(0 < abs(array[0]) < np.finfo("f").tiny for array in state.arrays.values())
    assert all(abs(array).max() < 1e-29 for array in state.arrays.values())


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_a_step_spreads_infinities_and_nan_as_pytorchs(name, settings):
    gradient = np.float32([np.inf, -np.inf, np.nan, 1, 0])
    ours, theirs = ones(5), torch.ones(5, requires_grad=True)
    ours.grad, theirs.grad = gradient, torch.tensor(gradient)
    getattr(optim, name)([ours], **settings).step()
    getattr(torch.optim, name)([theirs], **settings).step()
    close(ours.data, theirs, 1e-6)


def test_a_gradient_of_another_shape_stops_the_whole_step():
    weights = [zeros(2), zeros(2)]
    weights[0].grad, weights[1].grad = np.ones(2, "f"), np.ones(1, "f")
    with pytest.raises(ValueError, match=r"\.grad of shape \(1,\)"):
        optim.SGD(weights).step()
    assert not weights[0].data.any()


def test_a_backward_pass_after_a_step_raises():
    weight = ones(2)
    loss = (weight * weight).sum()
    descend(optim.SGD([weight, ones(1)]), 1)
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()


@pytest.mark.parametrize("limit", [0.5, 100])
def test_clipping_is_pytorchs(limit, cuda):
    ours, theirs = [zeros(1)], []
    for shape in [(0,), (200, 170), ()]:
        ours.append(zeros(shape, dtype="float64", device=cuda))
        theirs.append(torch.zeros(shape, dtype=torch.float64))
        ours[-1].grad, theirs[-1].grad = devices.to_device(sample(*shape), cuda), torch.tensor(sample(*shape))
    close(optim.clip_grad_norm(ours, limit), torch.nn.utils.clip_grad_norm_(theirs, limit))
    close(ours[2].grad, theirs[1].grad)


def test_clipping_survives_squares_that_overflow():
    weight = zeros(2)
    weight.grad = np.float32([3e30, 4e30])
    assert optim.clip_grad_norm(weight, 5) == pytest.approx(5e30)
    close(weight.grad, [3, 4], 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optim.SGD([]), "empty"),
        (lambda: optim.SGD(nn.Linear(1, 1)), r"model.parameters\(\)"),
        (lambda: optim.SGD([np.zeros(2)]), "ndarray"),
        (lambda: optim.SGD([zeros(2) * 2]), "computed"),
        (lambda: optim.SGD([zeros(2)], lr=-1), "lr=-1"),
        (lambda: optim.SGD([zeros(2)], nesterov=True), "momentum"),
        (lambda: optim.Adam([zeros(2)], betas=(0.9, 1)), "betas"),
        (lambda: setattr(optim.Adam([zeros(2)]), "lr", "1e-3"), "lr='1e-3'"),
        (lambda: optim.clip_grad_norm([zeros(2)], -1), "max_norm=-1"),
    ],
)
def test_bad_settings_are_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_memory_stays_flat_over_ten_thousand_steps():
    model = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Dropout(), nn.Linear(4, 2))
    optimizer, x = optim.Adam(model.parameters()), sample(4, 2)
    blocks = []
    gc.disable()  # a graph must go by itself, and not wait for the collector
    try:
        for steps in (500, 10_000):
            for _ in range(steps):
                optimizer.zero_grad()
                nn.cross_entropy(model(x), [0, 1, 1, 0]).backward()
                optimizer.step()
            blocks.append(sys.getallocatedblocks())
    finally:
        gc.enable()
    assert blocks[1] - blocks[0] < 500


def test_two_parameters_on_one_memory_both_take_their_step():
    shared = np.ones((2, 2))
    w, transposed = parameter(shared), parameter(shared.T)
    (w.sum() + transposed.sum()).backward()
    optim.SGD([w, transposed], lr=0.25).step()
    assert (shared == 0.5).all()


def test_clipping_stops_a_backward_pass_that_needs_the_old_gradient():
    w = ones(2)
    (9 * w).sum().backward()
    penalty = (w * input(w.grad)).sum()
    optim.clip_grad_norm([w], 1)
    with pytest.raises(RuntimeError, match="overwritten"):
        penalty.backward()


@pytest.mark.parametrize(
    "forget",
    [
        lambda optimizer, weight: optimizer.state.clear(),
        lambda optimizer, weight: optimizer.state.pop(weight),
        lambda optimizer, weight: setattr(optimizer, "state", {}),
        lambda optimizer, weight: vars(optimizer.state[weight]).update(steps=0, arrays={}),
    ],
)
@pytest.mark.parametrize("size", [2, 5000])
def test_state_that_is_cleared_starts_afresh(forget, size):
    weight = zeros(size)
    optimizer = optim.Adam([zeros(3), weight], lr=1)
    descend(optimizer, 3, gradient=100)
    forget(optimizer, weight)
    descend(optimizer, 1, gradient=-1)
    close(weight.data, np.full(size, -2), 1e-5)  # Adam's first step is lr long
    assert optimizer.state[weight].steps == 1 and (optimizer.state[weight].arrays["gradient_sum"] == -1).all()


def test_a_moment_that_is_replaced_is_the_one_used():
    weight = zeros(2)
    optimizer = optim.SGD([weight, zeros(3)], lr=1, momentum=1)
    descend(optimizer, 1)
    optimizer.state[weight].arrays["velocity"] = np.float32([10, 20])
    descend(optimizer, 1)
    assert weight.tolist() == [-12, -22] and optimizer.state[weight].arrays["velocity"].tolist() == [11, 21]


@pytest.mark.parametrize("size", [4, 5000])
def test_a_resized_parameter_needs_new_state(size):
    weight, other = zeros(size), zeros(2)
    optimizer = optim.Adam([other, weight], lr=1)
    descend(optimizer, 1)
    weight.data = np.zeros(1, np.float32)
    with pytest.raises(ValueError, match=r"del optimizer.state\[parameter\]"):
        descend(optimizer, 1)
    del optimizer.state[weight]
    descend(optimizer, 1)
    close([weight.item(), other.data[0]], [-1, -2], 1e-5)


def test_freezing_one_parameter_at_each_step_takes_no_more_memory():
    weights = [zeros(64, 64) for _ in range(40)]
    optimizer = optim.Adam(weights)
    with traced_memory() as memory:
        for weight in weights:
            descend(optimizer, 1)
            weight.requires_grad = False
        optimizer.zero_grad()
    assert memory.held < 1.2 * 2 * sum(weight.data.nbytes for weight in weights)


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_groups_step_as_pytorchs(name, settings):
    arrays = [sample(3), sample(2, 2), sample(4), sample(70, 80)]
    sides = []
    for module, wrap, as_gradient in (
        (optim, lambda array: parameter(array.copy()), np.array),
        (torch.optim, lambda array: torch.tensor(array, requires_grad=True), torch.tensor),
    ):
        a, b, c, d = weights = [wrap(array) for array in arrays]
        groups = [{"params": iter([a]), "lr": 0.3, "name": "fast"}, {"params": b, "weight_decay": 0.5}]
        optimizer = getattr(module, name)([*groups, {"params": []}], **settings)
        for step in range(6):
            if step == 2:
                optimizer.add_param_group({"params": [c, d], "lr": 0.02})
            if step == 3 and "Adam" in name:
                optimizer.param_groups[1]["betas"] = (0.6, 0.7)
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) / (1 + step)
            for weight in weights:
                weight.grad = as_gradient(sample(*weight.shape, seed=step))
            optimizer.step()
        sides.append(weights)
    for ours, theirs in zip(*sides, strict=True):
        close(ours.data, theirs)


def test_a_setting_is_an_attribute_only_while_the_groups_agree():
    optimizer = optim.SGD([{"params": zeros(1)}, {"params": zeros(1), "weight_decay": 0.1}], lr=1)
    optimizer.lr *= 0.5
    assert [group["lr"] for group in optimizer.param_groups] == [0.5, 0.5]
    optimizer.param_groups[1]["lr"] = 2
    for use in lambda: optimizer.lr, lambda: setattr(optimizer, "lr", 0.1):
        with pytest.raises(ValueError, match=r"different values of lr, \[0.5, 2.0\].*param_groups"):
            use()
    assert [group["lr"] for group in optimizer.param_groups] == [0.5, 2] and "'lr': 2.0" in repr(optimizer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o: o.add_param_group({"params": [zeros(1), *o.parameters]}), "in group 0 and in group 1"),
        (lambda o: o.add_param_group({"params": zeros(1), "learning_rate": 1}), "no setting 'learning_rate'"),
        (lambda o: o.add_param_group({"params": zeros(1), "nesterov": True}), "momentum"),
        (lambda o: o.add_param_group({"lr": 1}), "no 'params'"),
        (lambda o: o.param_groups[0].update(lr=-1), "lr=-1"),
        (lambda o: o.param_groups[0].update(params=[]), "add_param_group"),
        (lambda o: o.param_groups[0].pop("lr"), "needs its 'lr'"),
        (lambda o: optim.SGD([zeros(1), {"params": zeros(1)}]), "nothing but dicts"),
        (lambda o: optim.SGD([{"params": []}]), "empty"),
    ],
)
def test_a_bad_group_changes_nothing(change, message):
    optimizer = optim.SGD([zeros(2)])
    before = repr(optimizer)
    with pytest.raises((TypeError, ValueError), match=message):
        change(optimizer)
    assert repr(optimizer) == before and len(optimizer.parameters) == 1
