"""Arrays of which each process computes only its own devices' shards."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from nnparams import arguments, buffers, dtypes, init
from nnparams.arguments import Shape, ShapeLike, Window
from nnparams.dtypes import DType, DTypeLike
from nnparams.init.block import check_fits
from nnparams.init.fans import Axes
from nnparams.init.registry import InitializerLike
from nnparams.interop import seeds
from nnparams.interop.jax import keys
from nnparams.random import Key, RngLike


def array(
    initializer: InitializerLike,
    shape: ShapeLike,
    *,
    dtype: DTypeLike = "float32",
    sharding: jax.sharding.Sharding | None = None,
    rng: "RngLike | jax.Array" = None,
) -> jax.Array:
    """An array under `sharding`, of which this process computes only its own devices' shards.

    The layout is `"...io"` unless the initializer has one. `rng` may also be a JAX key.
    """
    recipe = with_jax_layout(initializer)
    shape, dtype = checked(recipe, shape, dtype)
    rng = keys.source(rng)
    if sharding is None:
        return jax.device_put(on_host(recipe, shape, dtype, rng))
    if not isinstance(sharding, jax.sharding.Sharding):
        raise TypeError(
            f"sharding={sharding!r} is not a Sharding; pass NamedSharding(mesh, spec) or "
            "SingleDeviceSharding(device), from jax.sharding"
        )
    sharding.shard_shape(shape)  # refuses a shape that it cannot divide, before a draw is taken
    if recipe.random and not sharding.is_fully_addressable:
        seeds.check_seeded(rng)
    key = Key(rng if recipe.random else 0)
    return assemble(shape, sharding, functools.partial(on_host, recipe, shape, dtype, key))


def assemble(
    shape: Shape, sharding: jax.sharding.Sharding | None, compute: Callable[[Window], np.ndarray]
) -> jax.Array:
    """The array whose shards `compute` gives. Without a sharding, it is not committed to a device."""
    if sharding is None:
        return jax.device_put(compute(arguments.window_at((0,) * len(shape), shape)))
    # Replicas share one computation.
    shard = functools.cache(lambda *place: compute(arguments.window_at(*place)))
    return jax.make_array_from_callback(shape, sharding, lambda index: shard(*arguments.window(index, shape)))


def aligned(shape: Shape, dtype: DType) -> np.ndarray:
    """An empty array, so aligned that JAX's CPU device adopts the memory instead of copying it."""
    check_fits(shape, dtype)
    return buffers.aligned(shape, dtype)


def on_host(
    recipe: init.Initializer, shape: Shape, dtype: DType, rng: RngLike, window: Window | None = None
) -> np.ndarray:
    return recipe.fill_window(aligned(arguments.window(window, shape)[1], dtype), shape, window, rng=rng)


def with_jax_layout(spec: InitializerLike) -> init.Initializer:
    return init.get(spec).for_layer(Axes("...io"))


def checked(recipe: init.Initializer, shape: ShapeLike, dtype: DTypeLike) -> tuple[Shape, DType]:
    if dtype is float or dtype is complex:  # to JAX, these mean the widest type that is switched on
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    resolved = dtypes.resolve(dtype, dtypes.INEXACT_NAMES)
    check_enabled(resolved)
    recipe.check(shape, resolved)
    return arguments.shape(shape), resolved


def check_enabled(dtype: DType) -> None:
    if (narrowed := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
        raise ValueError(
            f"dtype={dtype} is switched off in JAX; call jax.config.update('jax_enable_x64', True), "
            f"or use {narrowed}"
        )
