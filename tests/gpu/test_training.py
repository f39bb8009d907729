"""Layers, optimizers, checkpoints and diagnostics do on a GPU what they do on the CPU."""

import numpy as np
import pytest

import nnparams
from nnparams import devices, nn, optim
from tests.autodiff.test_rules import eager_gradients, eager_hessian_times_ones, loss_of, parameters
from tests.gpu.comparing import assert_alike, each_dtype
from tests.nn.cases import FUNCTIONS, LAYERS, sample
from tests.nn.test_optim import SETTINGS
from tests.support import assert_same_bits


@each_dtype
@pytest.mark.parametrize("name", LAYERS | FUNCTIONS)
def test_a_layer_agrees_to_the_second_order(name, dtype, cuda):
    def compute(device):
        nnparams.seed(0)
        function, _, x = (LAYERS | FUNCTIONS)[name]
        function = function(dtype).to(device) if name in LAYERS else function
        leaves = list(function.parameters()) if name in LAYERS else []
        if x.dtype.kind == "f":
            leaves += [x := parameters([x], dtype, device)[0]]
        loss = loss_of(lambda _: function(x))
        return [function(x).data, *eager_gradients(loss, leaves), *eager_hessian_times_ones(loss, leaves)]

    assert_alike(compute, dtype, cuda)


def network(dtype, device):
    nnparams.seed(0)
    options = {"dtype": dtype, "device": device}
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False, weight_init="orthogonal", **options),
        nn.BatchNorm(4, **options),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(16, 300, **options),
        nn.Tanh(),
        nn.Linear(300, 3, **options),
    )


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        nn.cross_entropy(model(sample(8, 2, 4, 4)), np.arange(8) % 3).backward()
        optim.clip_grad_norm(model.parameters(), 0.5)
        optimizer.step()
    return list(model.state_dict().values())


@each_dtype
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_an_optimizer_takes_the_cpus_steps(name, options, dtype, cuda):
    def compute(device):
        arrays = sample(3), sample(), sample(2, 5).T, sample(70, 80).T, sample(0, 2)
        weights = parameters(arrays, dtype, device)
        optimizer = getattr(optim, name)(weights, **options)
        for step in range(17):
            for weight in weights:
                weight.grad = parameters([sample(*weight.shape, seed=step)], dtype, device)[0].data
            optimizer.step()
        return [weight.data for weight in weights]

    assert_alike(compute, dtype, cuda)


@each_dtype
def test_a_run_resumes_bit_for_bit(dtype, cuda, tmp_path):
    model, twin = network(dtype, cuda), network(dtype, cuda)
    optimizer, other = optim.AdamW(model.parameters()), optim.AdamW(twin.parameters())
    train(model, optimizer, 2)
    nnparams.save(tmp_path / "run.safetensors", model, optimizer)
    expected = train(model, optimizer, 2)
    nnparams.load(tmp_path / "run.safetensors", twin, other)
    for got, wanted in zip(train(twin, other, 2), expected, strict=True):
        assert_same_bits(got, wanted)


@each_dtype
def test_lsuv_finds_the_cpus_weights_and_a_probe_its_verdict(dtype, cuda):
    verdicts = set()

    def compute(device):
        model = network(dtype, device)
        nnparams.lsuv(model, sample(8, 2, 4, 4))
        verdicts.add(nnparams.probe(model, devices.to_device(sample(8, 2, 4, 4), device)).verdict)
        return [weight.data for weight in model.parameters()]

    assert_alike(compute, dtype, cuda)
    assert len(verdicts) == 1
