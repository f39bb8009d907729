"""JAX's keys as seeds, and ours as JAX's keys."""

import hashlib
import math
from typing import Any

import jax
import numpy as np

from nnparams.random import Key, RngLike


def data_of(name: str, key: Any) -> jax.Array:
    try:
        data = jax.random.key_data(key)
    except TypeError:
        raise TypeError(f"{name}={key!r} is not a JAX key; pass jax.random.key(seed)") from None
    if data.ndim != 1:
        raise ValueError(f"{name} holds keys in shape {data.shape[:-1]}; pass one, or use jax.vmap")
    return data


def seed(data: Any) -> int:
    """A key's words as one integer, the most significant first."""
    return int.from_bytes(np.asarray(data).astype(">u4").tobytes())


def source(rng: "RngLike | jax.Array") -> RngLike:
    return seed(data_of("rng", rng)) if isinstance(rng, jax.Array) else rng


def derived(key: Key, like: jax.ShapeDtypeStruct) -> tuple[np.ndarray, Any]:
    """The data and the implementation of JAX keys that have the shape and the kind of `like`."""
    kinds = []

    def inspect(keys: jax.Array) -> jax.Array:  # only a traced key tells its kind
        kinds.append(jax.random.key_impl(keys))
        return jax.random.key_data(keys)

    shape = jax.eval_shape(inspect, jax.ShapeDtypeStruct(like.shape, like.dtype)).shape
    words = np.frombuffer(hashlib.shake_128(key.digest).digest(4 * math.prod(shape)), "<u4")
    return words.reshape(shape), kinds[0]
