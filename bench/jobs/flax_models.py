"""Flax models, from nothing to weights. Every contestant draws the same plain normal law."""

from functools import partial

import jax
from flax import nnx

from bench.job import OURS, Job, ready
from nnparams import init
from nnparams.interop.jax import initialize

NORMAL = nnx.initializers.normal(0.02)
RULES = {((nnx.Linear, nnx.Conv, nnx.Embed), "*.weight"): init.Normal(std=0.02), "*.bias": "zeros"}


def block(rngs, width=768):
    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    linears = (nnx.Linear(*shape, kernel_init=NORMAL, rngs=rngs) for shape in shapes)
    return nnx.Sequential(*linears, nnx.LayerNorm(width, rngs=rngs), nnx.LayerNorm(width, rngs=rngs))


def gpt2(rngs):
    tables = (nnx.Embed(rows, 768, embedding_init=NORMAL, rngs=rngs) for rows in (50257, 1024))
    return nnx.Sequential(*tables, *(block(rngs) for _ in range(12)))


def vgg(rngs):
    widths = 3, 64, 64, 128, 128, 256, 256, 256, *[512] * 6
    convolutions = map(
        partial(nnx.Conv, kernel_size=(3, 3), kernel_init=NORMAL, rngs=rngs), widths, widths[1:]
    )
    return nnx.Sequential(*convolutions)


def ours(build, key):
    model = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
    initialize(model, RULES, rng=key)
    return model


def eager(build, key):
    return build(nnx.Rngs(key))


def run(make, is_first):
    if is_first:
        jax.clear_caches()
    return jax.block_until_ready(nnx.state(make(jax.random.key(0))))


def jobs():
    for name, build in ("GPT-2 124M", gpt2), ("VGG-16's convolutions", vgg):
        makers = {
            OURS: partial(ours, build),
            "Flax": partial(eager, build),
            "Flax, nnx.jit": nnx.jit(partial(eager, build)),
        }
        # A program builds its model once, so it pays for the compiling.
        for when, is_first in ("with compiling", True), ("compiled already", False):
            contestants = {who: ready(run, make, is_first) for who, make in makers.items()}
            yield Job(f"jax.initialize, {name}, {when}", contestants)
