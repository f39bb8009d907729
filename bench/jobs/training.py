"""Whole training steps with Adam, and a model's initialization."""

import autograd
import autograd.numpy as anp
import numpy as np
import torch

from bench.job import OURS, Job
from nnparams import nn, optim


def mlp(layers):
    return layers.Sequential(layers.Linear(784, 256), layers.ReLU(), layers.Linear(256, 10))


def xor(layers):
    return layers.Sequential(layers.Linear(2, 8), layers.Tanh(), layers.Linear(8, 1))


def cnn(layers):
    return layers.Sequential(
        *(layers.Conv2d(1, 16, 3, padding=1), layers.ReLU(), layers.MaxPool2d(2)),
        *(layers.Conv2d(16, 32, 3, padding=1), layers.ReLU(), layers.MaxPool2d(2)),
        *(layers.Flatten(), layers.Linear(32 * 7 * 7, 10)),
    )


def trainer(model, optimizer, loss, batches):
    def step():
        x, y = next(batches)
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()

    return step


def endless(data, convert=np.asarray):
    """Many batches in turn: one alone is soon learnt, and leaves subnormal gradients to time."""
    converted = [tuple(map(convert, batch)) for batch in data]
    while True:
        yield from converted


def by_us(build, loss, data):
    model = build(nn)
    return trainer(model, optim.Adam(model.parameters()), getattr(nn, loss), endless(data))


def by_torch(build, loss, data):
    model, batches = build(torch.nn), endless(data, torch.from_numpy)
    return trainer(model, torch.optim.Adam(model.parameters()), getattr(torch.nn.functional, loss), batches)


def by_autograd(build, activation, loss, data):
    def objective(weights, x, y):
        return loss(activation(x @ weights[0].T + weights[1]) @ weights[2].T + weights[3], y)

    weights, batches = [weight.data for weight in build(nn).parameters()], endless(data)
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    gradient, steps = autograd.grad(objective), iter(range(1, 10**9))

    def step():
        count = next(steps)
        for weight, g, mean, square in zip(
            weights, gradient(weights, *next(batches)), means, squares, strict=True
        ):
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            weight -= 1e-3 / (1 - 0.9**count) * mean / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)

    return step


def cross_entropy(logits, labels):
    shifted = logits - anp.max(logits, axis=1, keepdims=True)
    return anp.mean(anp.log(anp.sum(anp.exp(shifted), axis=1)) - shifted[np.arange(len(labels)), labels])


def training_job(name, build, loss, data, *in_autograd):
    contestants = {OURS: lambda: by_us(build, loss, data), "PyTorch": lambda: by_torch(build, loss, data)}
    if in_autograd:
        contestants["autograd"] = lambda: by_autograd(build, *in_autograd, data)
    return Job(name, contestants)


def jobs():
    generator = np.random.default_rng(0)
    flat = [(generator.standard_normal((64, 784), "f"), generator.integers(10, size=64)) for _ in range(200)]
    images = [(x.reshape(64, 1, 28, 28), y) for x, y in flat]
    table = [(np.array([[0, 0], [0, 1], [1, 0], [1, 1]], "f"), np.array([[0], [1], [1], [0]], "f"))]
    yield training_job("XOR 2×8×1", xor, "mse_loss", table, anp.tanh, lambda out, y: anp.mean((out - y) ** 2))
    yield training_job(
        "MLP 784×256×10, batch 64", mlp, "cross_entropy", flat, lambda x: anp.maximum(x, 0), cross_entropy
    )
    yield training_job("CNN of 16 and 32 channels on 28×28, batch 64", cnn, "cross_entropy", images)
    yield Job("building the MLP", {OURS: lambda: lambda: mlp(nn), "PyTorch": lambda: lambda: mlp(torch.nn)})
    yield Job("model.initialize of the MLP", {OURS: initialize_ours, "PyTorch": initialize_theirs})


def initialize_ours():
    model = mlp(nn)
    return lambda: model.initialize(rng=0)


def initialize_theirs():
    first, _, last = mlp(torch.nn)
    return lambda: (first.reset_parameters(), last.reset_parameters())
