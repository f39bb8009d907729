"""Draw docs/figures/initializers.png: each initializer's weight, above a histogram of its values.

python scripts/draw_initializers.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import nnparams

PATH = Path(__file__).parent.parent / "docs" / "figures" / "initializers.png"
MATRIX, KERNEL = (24, 48), (24, 16, 3)
DRAWS = 100  # pooled in each histogram
COLUMNS = 7

PANELS = [
    ("uniform", MATRIX, {}),
    ("normal", MATRIX, {}),
    ("truncated_normal", MATRIX, {}),
    ("constant", MATRIX, {"value": -0.5}),
    ("zeros", MATRIX, {}),
    ("ones", MATRIX, {}),
    ("lecun_uniform", MATRIX, {}),
    ("lecun_normal", MATRIX, {}),
    ("glorot_uniform", MATRIX, {}),
    ("glorot_normal", MATRIX, {}),
    ("he_uniform", MATRIX, {}),
    ("he_normal", MATRIX, {}),
    ("variance_scaling", MATRIX, {"distribution": "truncated_normal"}),
    ("orthogonal", MATRIX, {}),
    ("delta_orthogonal", KERNEL, {}),
    ("identity", MATRIX, {}),
    ("dirac", KERNEL, {}),
    ("bilinear", (24, 12, 4), {}),
    ("sparse", MATRIX, {"sparsity": 0.8}),
    ("Blocks", MATRIX, {"parts": ["he_normal", 0.3]}),
    ("Icnr", MATRIX, {"initializer": "he_normal"}),
]


def draw_panel(panel, name, shape, keywords):
    initializer = nnparams.init.get({"name": name, "arguments": keywords})
    weights = np.array([initializer.generate(shape, rng=seed) for seed in range(DRAWS)])
    # One scale for all that depend on the shape, so that their widths can be compared.
    reach = 0.7 if initializer.axes and initializer.random else 1.1 * float(np.abs(weights).max()) or 1.1

    picture, histogram = panel.subplots(2, height_ratios=[2, 1])
    detail = ", ".join(f"{key}={value!r}" for key, value in keywords.items())
    picture.set_title(name, family="monospace", fontsize=11, pad=14)
    picture.text(0.5, 1.03, detail, transform=picture.transAxes, ha="center", fontsize=8, color="0.35")
    picture.imshow(weights[0].reshape(shape[0], -1), cmap="RdBu_r", vmin=-reach, vmax=reach)
    picture.set(xticks=[], yticks=[])

    shown = weights[weights != 0] if weights.any() else weights.ravel()
    histogram.hist(shown, bins=61, range=(-reach, reach), color="0.35")
    histogram.set(yticks=[], xlim=(-reach, reach))
    histogram.locator_params("x", nbins=4)
    histogram.tick_params(labelsize=8)
    histogram.spines[["left", "right", "top"]].set_visible(False)


def main():
    figure = Figure(figsize=(15, 6.6), layout="constrained")
    panels = figure.subfigures(len(PANELS) // COLUMNS, COLUMNS, hspace=0.05)
    for panel, recipe in zip(panels.flat, PANELS, strict=True):
        draw_panel(panel, *recipe)
    figure.savefig(PATH, dpi=110)


if __name__ == "__main__":
    main()
