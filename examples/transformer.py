"""A tiny transformer that learns to sort. Its attention is a custom layer, made from the constructors."""

import math

import numpy as np
from tqdm import trange

from nnparams import glorot_uniform, init, nn, no_grad, normal, optim

DIGITS, LENGTH, WIDTH, HEADS, STEPS = 10, 8, 32, 4, 600


class Attention(nn.Module):
    def __init__(self):
        self.qkv = glorot_uniform(3 * WIDTH, WIDTH, groups=3)  # three matrices, each with its own fans
        self.out = glorot_uniform(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = (x @ self.qkv.T).reshape(len(x), LENGTH, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        weights = nn.softmax(q @ k.mT / math.sqrt(WIDTH // HEADS))
        return (weights @ v).swapaxes(1, 2).reshape(x.shape) @ self.out.T


class Block(nn.Module):
    def __init__(self):
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), Attention())
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self):
        self.tokens = nn.Embedding(DIGITS, WIDTH)
        self.positions = normal(LENGTH, WIDTH, std=0.2)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, DIGITS, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, tokens):
        return self.head(self.blocks(self.tokens(tokens) + self.positions))


model = Transformer()
model.initialize({"tokens.weight": init.Normal(std=0.2), "*.bias": 0}, rng=0)
optimizer = optim.AdamW(model.parameters())
data = np.random.default_rng(0)

for step in (progress := trange(STEPS)):
    tokens = data.integers(DIGITS, size=(32, LENGTH))
    optimizer.lr = 0.01 * (1 - step / STEPS)
    optimizer.zero_grad()
    loss = nn.cross_entropy(model(tokens), np.sort(tokens), axis=-1)
    loss.backward()
    optim.clip_grad_norm(model.parameters(), 1)
    optimizer.step()
    progress.set_postfix(loss=f"{loss:.3f}", refresh=False)

tokens = data.integers(DIGITS, size=(1000, LENGTH))
with no_grad():
    guesses = model(tokens).numpy().argmax(axis=-1)
print(tokens[0], "->", guesses[0])
print(f"held-out accuracy: {np.mean((guesses == np.sort(tokens)).all(axis=1)):.1%}")
