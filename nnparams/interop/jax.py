"""JAX arrays under any sharding, and initializers for Flax. Values are computed on the host."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import arguments, dtypes, init
from nnparams.arguments import Shape, ShapeLike, Window
from nnparams.dtypes import DType, DTypeLike
from nnparams.init.block import check_fits
from nnparams.init.fans import Axes
from nnparams.init.registry import InitializerLike
from nnparams.interop import extras, seeds
from nnparams.random import Key, RngLike

with extras.required("jax"):
    import jax

__all__ = ["array", "initializer"]

_ALIGNMENT = 64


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
    recipe = _with_jax_layout(initializer)
    shape, dtype = _checked(recipe, shape, dtype)
    if isinstance(rng, jax.Array):
        rng = _seed(_key_data("rng", rng))
    if sharding is None:
        return jax.device_put(_on_host(recipe, shape, dtype, rng))
    if not isinstance(sharding, jax.sharding.Sharding):
        raise TypeError(
            f"sharding={sharding!r} is not a Sharding; pass NamedSharding(mesh, spec) or "
            "SingleDeviceSharding(device), from jax.sharding"
        )
    sharding.shard_shape(shape)  # refuses a shape that it cannot divide, before a draw is taken
    if recipe.random and not sharding.is_fully_addressable:
        seeds.check_seeded(rng)
    key = Key(rng if recipe.random else 0)

    @functools.cache  # replicas share one computation
    def shard(start: Shape, size: Shape) -> np.ndarray:
        window = tuple(slice(begin, begin + extent) for begin, extent in zip(start, size, strict=True))
        return _on_host(recipe, shape, dtype, key, window)

    return jax.make_array_from_callback(
        shape, sharding, lambda index: shard(*arguments.window(index, shape)), dtype
    )


def initializer(initializer: InitializerLike) -> Callable[..., jax.Array]:
    """The `(key, shape, dtype)` function that Flax takes. It works under `jit`, `vmap` and `eval_shape`.

    The key's data is the seed, so `jax.random.key(7)` gives what `rng=7` does. The layout is `"...io"`
    unless the initializer has one. The whole array is built in one place: `array` is the sharded way.
    """
    recipe = _with_jax_layout(initializer)

    def initialize(
        key: jax.Array, shape: ShapeLike, dtype: DTypeLike = "float32", out_sharding: Any = None
    ) -> jax.Array:
        shape, dtype = _checked(recipe, shape, dtype)

        def generate(data: Any) -> np.ndarray:
            return _on_host(recipe, shape, dtype, _seed(data))

        data = _key_data("key", key)
        if not isinstance(data, jax.core.Tracer):  # a callback would be compiled for each parameter
            return jax.device_put(generate(data), out_sharding)
        whole = jax.pure_callback(
            generate, jax.ShapeDtypeStruct(shape, dtype), data, vmap_method="sequential"
        )
        return whole if out_sharding is None else jax.device_put(whole, out_sharding)

    return initialize


def _on_host(
    recipe: init.Initializer, shape: Shape, dtype: DType, rng: RngLike, window: Window | None = None
) -> np.ndarray:
    """As `generate`, but so aligned that JAX's CPU device adopts the memory instead of copying it."""
    size = arguments.window(window, shape)[1]
    check_fits(size, dtype)
    length = math.prod(size) * dtype.itemsize
    memory = np.empty(length + _ALIGNMENT, np.uint8)
    out = np.ndarray(size, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    return recipe.fill_window(out, shape, window, rng=rng)


def _with_jax_layout(spec: InitializerLike) -> init.Initializer:
    return init.get(spec).for_layer(Axes("...io"))


def _checked(recipe: init.Initializer, shape: ShapeLike, dtype: DTypeLike) -> tuple[Shape, DType]:
    # To JAX, Python's `float` means the widest type that is switched on.
    resolved = dtypes.resolve(jax.dtypes.canonicalize_dtype(float) if dtype is float else dtype)
    if jax.dtypes.canonicalize_dtype(resolved) != resolved:
        raise ValueError(
            f"dtype={dtype!r} is switched off in JAX; call jax.config.update('jax_enable_x64', True), "
            "or use float32"
        )
    recipe.check(shape, resolved)
    return arguments.shape(shape), resolved


def _key_data(name: str, key: Any) -> jax.Array:
    try:
        data = jax.random.key_data(key)
    except TypeError:
        raise TypeError(f"{name}={key!r} is not a JAX key; pass jax.random.key(seed)") from None
    if data.ndim != 1:
        raise ValueError(f"{name} holds keys in shape {data.shape[:-1]}; pass one, or use jax.vmap")
    return data


def _seed(key_data: Any) -> int:
    """The key's words as one integer, the most significant first."""
    return int.from_bytes(np.asarray(key_data).astype(">u4").tobytes())
