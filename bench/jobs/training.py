"""Whole training steps, an optimizer's step alone, and a model's initialization."""

from functools import partial

import autograd
import autograd.numpy as anp
import numpy as np
import torch

import nnparams
from bench.job import OURS, PRODUCTS, Job, ready
from bench.libraries import LIBRARIES, batches, libraries_for, ours, pytorch, trainer
from bench.models import MLP, MODELS, XOR


def products_alone(model):
    """NumPy's time for the matrix products of a step, on contiguous arrays and into memory that it has."""

    def operands(first, second, transposed):
        a, b = np.ones(first, "f"), np.ones(second, "f")
        a, b = a.mT if transposed == "a" else a, b.mT if transposed == "b" else b
        return a, b, a @ b

    made = {product: operands(*product) for product in set(model.products)}
    calls = [made[product] for product in model.products]
    return lambda: [np.matmul(*arrays) for arrays in calls]


def by_autograd(model, activation, loss):
    def objective(weights, x, y):
        return loss(activation(x @ weights[0].T + weights[1]) @ weights[2].T + weights[3], y)

    weights, data = [weight.data for weight in model.build(ours()).parameters()], batches(model)
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    gradient, steps = autograd.grad(objective), iter(range(1, 10**9))

    def step():
        count = next(steps)
        for weight, g, mean, square in zip(
            weights, gradient(weights, *next(data)), means, squares, strict=True
        ):
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            weight -= 1e-3 / (1 - 0.9**count) * mean / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)

    return step


def cross_entropy(logits, labels):
    shifted = logits - anp.max(logits, axis=1, keepdims=True)
    return anp.mean(anp.log(anp.sum(anp.exp(shifted), axis=1)) - shifted[np.arange(len(labels)), labels])


IN_AUTOGRAD = {
    XOR.name: (anp.tanh, lambda out, y: anp.mean((out - y) ** 2)),
    MLP.name: (lambda x: anp.maximum(x, 0), cross_entropy),
}


def training_job(model):
    contestants = {who: lambda who=who: trainer(model, who)[0] for who in libraries_for(model)}
    if model.name in IN_AUTOGRAD:
        contestants["autograd"] = partial(by_autograd, model, *IN_AUTOGRAD[model.name])
    return Job(model.name, contestants | {PRODUCTS: partial(products_alone, model)})


def adamw_alone(who, parameter, size):
    library, (values, gradient) = LIBRARIES[who](), np.random.default_rng(0).standard_normal((2, size), "f")
    weight = parameter(library.tensor(values))
    weight.grad = library.tensor(gradient)
    return library.optimizer("AdamW", [weight]).step


def initialize_ours():
    model = MLP.build(ours())
    return lambda: model.initialize(rng=0)


def initialize_theirs():
    first, _, last = MLP.build(pytorch())
    return lambda: (first.reset_parameters(), last.reset_parameters())


def jobs():
    yield from map(training_job, [XOR, *MODELS.values()])
    parameters = {OURS: nnparams.parameter, "PyTorch": torch.nn.Parameter}
    for size in 10**5, 10**7:
        contestants = {who: partial(adamw_alone, who, kind, size) for who, kind in parameters.items()}
        yield Job(f"AdamW alone, {size:,} elements", contestants)
    yield Job("building the MLP", {who: ready(MLP.build, LIBRARIES[who]()) for who in parameters})
    yield Job("model.initialize of the MLP", {OURS: initialize_ours, "PyTorch": initialize_theirs})
