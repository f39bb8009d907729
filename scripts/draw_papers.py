"""Reproduce three papers on initialization, and draw the figures of docs/choosing.md."""

import functools
import itertools
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from nnparams import Key, init, nn, no_grad, optim, probe

FIGURES = Path(__file__).parent.parent / "docs" / "figures"
GOOD, BAD = "tab:blue", "tab:orange"
PLAIN_UNIFORM = init.VarianceScaling(scale=1 / 3, distribution="uniform")  # U(±1/√n)


def stack(widths, activation, weights):
    layers = []
    for n_in, n_out in itertools.pairwise(widths):
        layers += [nn.Linear(n_in, n_out), activation()]
    model = nn.Sequential(layers)
    model.initialize({"*.weight": weights, "*.bias": 0}, rng=0)
    return model


def jacobian_singular_values(weights, width=1000, depth=5):
    """Glorot and Bengio: those of each tanh layer's Jacobian, for one input uniform on ±0.5."""
    model, x = (
        stack([width] * (depth + 1), nn.Tanh, weights),
        init.Uniform(low=-0.5, high=0.5).generate(width, rng=1),
    )
    values = []
    for linear in model[::2]:
        x = np.tanh(linear(x).numpy())
        values.append(np.linalg.svd((1 - x**2)[:, None] * linear.weight.data, compute_uv=False))
    return np.array(values)


def deep_relu_run(weights, width=64, depth=30, steps=600):
    """He et al.: the probe at the start, the loss at each step, and the held-out accuracy."""
    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(scale(images), labels, random_state=0)
    model = stack([64, *[width] * (depth - 1), 10], nn.ReLU, weights)[:-1]
    report, losses = probe(model, x), []
    optimizer = optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
    for batch in np.random.default_rng(0).integers(len(x), size=(steps, 64)):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x[batch]), y[batch])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    with no_grad():
        return report, np.array(losses), np.mean(model(x_test).argmax(axis=1) == y_test)


def product_singular_values(weights, depth, width=256):
    """Saxe et al.: those of a product of `depth` matrices."""
    matrices = (weights.generate((width, width), dtype="float64", rng=Key(0)[i]) for i in range(depth))
    return np.linalg.svd(functools.reduce(np.matmul, matrices), compute_uv=False)


def draw_glorot():
    figure, panel = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    for name, weights, colour in [
        ("glorot_uniform", "glorot_uniform", GOOD),
        ("U(±1/√n)", PLAIN_UNIFORM, BAD),
    ]:
        values = jacobian_singular_values(weights)
        print(f"{name}: mean singular value {values.mean():.3f}")
        panel.hist(
            values.ravel(),
            bins=40,
            range=(0, 2),
            color=colour,
            alpha=0.6,
            label=f"{name}: mean {values.mean():.2f}",
        )
        panel.axvline(values.mean(), color=colour, linestyle="--")
    panel.set(title="Jacobians of 5 tanh layers of 1000", xlabel="singular value", ylabel="count")
    panel.legend()
    return figure


def draw_he():
    figure, (signal, training) = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    for name, colour in [("he_normal", GOOD), ("glorot_normal", BAD)]:
        report, losses, accuracy = deep_relu_run(name)
        print(f"{name}: last loss {losses[-20:].mean():.3f}, held out {accuracy:.1%}. {report.verdict}")
        signals = [reading.signal for reading in report[::2]]
        signal.semilogy(range(1, len(signals) + 1), signals, ".-", color=colour, label=name)
        training.plot(losses, color=colour, linewidth=1, label=f"{name}: {accuracy:.0%} held out")
    signal.set(
        title="30 ReLU layers, before training", xlabel="layer", ylabel="signal (spread across samples)"
    )
    training.set(title="Training on digits", xlabel="step", ylabel="cross-entropy", ylim=(0, 3))
    signal.legend()
    training.legend(loc="upper right")
    return figure


def draw_saxe():
    figure, panel = pyplot.subplots(figsize=(7, 3.8), layout="constrained")
    runs = [("orthogonal", 100, GOOD)]
    runs += [
        ("lecun_normal", depth, pyplot.cm.Oranges(shade))
        for depth, shade in [(1, 0.4), (10, 0.65), (100, 0.9)]
    ]
    for name, depth, colour in runs:
        values = product_singular_values(init.get(name), depth)
        print(f"{name}, depth {depth}: largest {values[0]:.3g}, {np.mean(values > 0.1):.1%} above 0.1")
        panel.semilogy(range(1, len(values) + 1), values, color=colour, label=f"{name}, depth {depth}")
    panel.set(
        title="Products of 256 × 256 matrices", xlabel="rank", ylabel="singular value", ylim=(1e-12, 1e2)
    )
    panel.legend(loc="lower center", bbox_to_anchor=(0.62, 0))
    return figure


if __name__ == "__main__":
    for name, draw in [("glorot", draw_glorot), ("he", draw_he), ("saxe", draw_saxe)]:
        draw().savefig(FIGURES / f"{name}.png", dpi=110)
