"""The models that are trained, each written once for both libraries, with its data and its matrix products.

Neither library is imported here, so that a process which measures one does not load the other.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bench.job import label

VOCABULARY, CLASSES = 256, 10


class Model(NamedTuple):
    name: str
    build: Callable
    """From a `libraries.Library` to a module."""
    batch: Callable
    """From a NumPy generator to an input and its target."""
    products: list
    """`(a's shape, b's shape, which of them is a transposed view)` for each matrix product of a step."""
    loss: str = "cross_entropy"
    optimizer: str = "AdamW"
    has_images: bool = False


def dense(rows, inputs, outputs, stack=(), is_first=False):
    """A layer's product, and those for the gradients of its weight and, unless it comes first, its input."""
    x, weight, g = (*stack, rows, inputs), (*stack, outputs, inputs), (*stack, rows, outputs)
    return [(x, weight, "b"), (g, x, "a"), *([] if is_first else [(g, weight, "")])]


def labelled(*shape):
    return lambda rng: (rng.standard_normal(shape, "f"), rng.integers(CLASSES, size=shape[0]))


def tokens(batch, length):
    return lambda rng: (
        rng.integers(VOCABULARY, size=(batch, length)),
        rng.integers(VOCABULARY, size=batch * length),
    )


def mlp(batch, widths, activation="ReLU", dropout=0.0):
    def build(library):
        nn, layers = library.nn, []
        for pair in pairwise(widths[:-1]):
            layers += [
                nn.Linear(*pair),
                getattr(nn, activation)(),
                *([nn.Dropout(dropout)] if dropout else []),
            ]
        return nn.Sequential(*layers, nn.Linear(*widths[-2:]))

    pairs = enumerate(pairwise(widths))
    products = [each for depth, pair in pairs for each in dense(batch, *pair, is_first=not depth)]
    name = f"MLP {label(widths)}{f' with {activation} and dropout' if dropout else ''}, batch {batch}"
    return Model(name, build, labelled(batch, widths[0]), products)


def cnn(batch, side, channels, has_norm=True):
    features = channels[-1] * (side >> len(channels) - 1) ** 2

    def build(library):
        nn, layers = library.nn, []
        for inputs, outputs in pairwise(channels):
            norm = [library.BatchNorm(outputs)] if has_norm else []
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), *norm, nn.ReLU(), nn.MaxPool2d(2)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, CLASSES))

    products = dense(batch, features, CLASSES)
    for depth, (inputs, outputs) in enumerate(pairwise(channels)):
        products += dense(batch * (side >> depth) ** 2, 9 * inputs, outputs, is_first=not depth)
    counts = f"{', '.join(map(str, channels[1:-1]))} and {channels[-1]}"
    name = f"CNN of {counts} channels{' with BatchNorm' * has_norm} on {side}×{side}, batch {batch}"
    return Model(name, build, labelled(batch, channels[0], side, side), products, has_images=True)


def _gpt(length, width, depth, heads, library):
    nn = library.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.out = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x):
            parts = library.split(self.qkv(x), 3, -1)
            q, k, v = (part.reshape(len(x), length, heads, -1).swapaxes(1, 2) for part in parts)
            mixed = library.functions.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.swapaxes(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(length, width)
            blocks = [Block() for _ in range(depth)]
            self.layers = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

        def forward(self, x):
            return self.layers(self.tokens(x) + self.positions.weight).reshape(-1, VOCABULARY)

    return GPT()


def gpt(batch, length, width, depth, heads):
    """Its products include the half of attention that is masked."""
    rows, sizes = batch * length, ((1, 3), (1, 1), (1, 4), (4, 1))
    block = [each for inputs, outputs in sizes for each in dense(rows, inputs * width, outputs * width)]
    block += 2 * dense(length, width // heads, length, stack=(batch, heads))
    name = f"GPT of {depth} layers, width {width}, on {batch}×{length} tokens"
    products = depth * block + dense(rows, width, VOCABULARY)
    return Model(name, partial(_gpt, length, width, depth, heads), tokens(batch, length), products)


def recurrent(kind, batch, length, width, depth=1):
    def build(library):
        nn = library.nn

        class Reader(nn.Module):
            def __init__(self):
                super().__init__()
                self.tokens, self.head = nn.Embedding(VOCABULARY, width), nn.Linear(width, VOCABULARY)
                self.cells = getattr(nn, kind)(width, width, depth)

            def forward(self, x):
                return self.head(self.cells(self.tokens(x))[0]).reshape(-1, VOCABULARY)

        return Reader()

    rows, sums = batch * length, {"LSTM": 4, "GRU": 3}[kind] * width
    (forward, _, backward), whole = dense(batch, width, sums), dense(rows, width, sums)
    products = depth * [*whole, whole[1], *length * [forward, backward]] + dense(rows, width, VOCABULARY)
    name = f"{kind} of {depth}×{width} units on {length} steps, batch {batch}"
    return Model(name, build, tokens(length, batch), products)


TRUTH_TABLE = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]), np.float32([[0], [1], [1], [0]])
XOR = mlp(4, (2, 8, 1), "Tanh")._replace(
    name="XOR 2×8×1", batch=lambda _: TRUTH_TABLE, loss="mse_loss", optimizer="Adam"
)
MLP = mlp(64, (784, 256, CLASSES))._replace(optimizer="Adam")
TYPICAL = [
    MLP,
    mlp(256, (784, 1024, 1024, CLASSES), "GELU", 0.1),
    gpt(8, 128, 192, 3, 4),
    cnn(64, 32, (3, 32, 64, 64)),
    recurrent("LSTM", 32, 64, 256),
]
"""One of each kind."""
OTHER_SIZES = [
    cnn(64, 28, (1, 16, 32), has_norm=False)._replace(optimizer="Adam"),
    mlp(32, (64, 128, 128, CLASSES)),
    mlp(128, (512, 2048, 2048, CLASSES), "GELU", 0.1),
    mlp(1024, (256, 1024, 1024, CLASSES), "GELU", 0.1),
    gpt(16, 64, 192, 3, 6),
    gpt(1, 1024, 192, 3, 4),
    cnn(32, 32, (3, 16, 32)),
    cnn(128, 32, (3, 64, 128, 128)),
    recurrent("LSTM", 16, 32, 64),
    recurrent("LSTM", 64, 100, 512, depth=2),
    recurrent("GRU", 32, 64, 256),
]
MODELS = {model.name: model for model in sorted(TYPICAL + OTHER_SIZES, key=lambda model: model.name[:3])}
