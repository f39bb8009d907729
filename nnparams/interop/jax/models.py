"""The entry to Flax models. It imports Flax when called, since the rest of the adapter needs only JAX."""

from typing import Any

import jax

from nnparams import init
from nnparams.init.rules import Rules
from nnparams.interop.jax import keys
from nnparams.random import RngLike


def initialize(model: Any, rules: Rules = None, *, rng: "RngLike | jax.Array", prefix: str = "") -> init.Plan:
    """Give a Flax NNX model, real or from `nnx.eval_shape`, the weights of its PyTorch twin, in place.

    Names, axes, defaults and the returned plan are PyTorch's, so a `kernel` is drawn as a `weight`, from
    `Key(rng)[its dotted name]`, and transposed. Everything is checked before anything is changed. Each
    variable keeps its sharding, and each process computes only its own devices' shards.

    - `rules` maps a glob or a `(layer class, glob)` pair to an initializer or `init.KEEP`, and the first
      match wins. It may instead be a function of `(name, layer, shape)`. A Flax layer does not keep its
      `kernel_init`, so state that as a rule.
    - `rng` may also be a JAX key.
    - `prefix` goes before each name, so that a pipeline stage equals that part of the whole model.
    """
    from nnparams.interop.jax import filling

    return filling.fill(model, rules, keys.source(rng), prefix)
