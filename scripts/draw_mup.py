"""Check coordinates and sweep the learning rate, with and without muP, for the figures of docs/mup.md."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale

from nnparams import coordinate_check, mup, nn, no_grad, optim

FIGURES = Path(__file__).parent.parent / "docs" / "figures"
WIDTHS, POWERS, SEEDS, STEPS = [32, 128, 512], range(-11, -1), 3, 30
TITLES = {False: "Without muP", True: "With muP"}
IMAGES, LABELS = load_digits(return_X_y=True)
IMAGES = scale(IMAGES).astype(np.float32)


def build(width):
    return nn.Sequential(
        nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)
    )


def final_loss(width, lr, use_mup, seed):
    model, batches = build(width), np.random.default_rng(seed)
    parametrization = mup(model, build(WIDTHS[0]) if use_mup else model)
    parametrization.initialize(rng=seed)
    optimizer = optim.Adam(parametrization.groups(lr))
    for batch in batches.integers(len(LABELS), size=(STEPS, 64)):
        optimizer.zero_grad()
        nn.cross_entropy(model(IMAGES[batch]), LABELS[batch]).backward()
        optimizer.step()
    with no_grad():
        return float(nn.cross_entropy(model(IMAGES), LABELS))


def draw_coordinates(panel, use_mup):
    def loss(logits):
        return nn.cross_entropy(logits, LABELS[:64])

    check = coordinate_check(build, WIDTHS, IMAGES[:64], loss, lr=1e-3, use_mup=use_mup)
    print(f"{TITLES[use_mup]}\n{check}")
    check.plot(panel)


def draw_sweep(panel, use_mup):
    for width, shade in zip(WIDTHS, (0.45, 0.7, 1.0), strict=True):
        losses = [
            np.mean([final_loss(width, 2.0**power, use_mup, seed) for seed in range(SEEDS)])
            for power in POWERS
        ]
        best, colour = np.argmin(losses), pyplot.cm.Blues(shade)
        print(f"{TITLES[use_mup]}, width {width}: best lr 2^{POWERS[best]}, loss {losses[best]:.3f}")
        panel.semilogy(POWERS, losses, color=colour, label=f"width {width}")
        panel.plot(POWERS[best], losses[best], "o", color=colour)
    panel.set(xlabel="log₂ of the learning rate", ylabel="training loss", ylim=(0.03, 3))
    panel.legend()


if __name__ == "__main__":
    for name, draw in [("mup_coordinates", draw_coordinates), ("mup_sweep", draw_sweep)]:
        figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
        for panel, (use_mup, title) in zip(panels, TITLES.items(), strict=True):
            draw(panel, use_mup)
            panel.set_title(title)
        figure.savefig(FIGURES / f"{name}.png", dpi=110)
