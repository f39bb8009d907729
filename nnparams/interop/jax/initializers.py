"""Initializers in JAX's own form, which work under its transformations."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from nnparams import init
from nnparams.arguments import Shape, ShapeLike, window_at
from nnparams.dtypes import DType, DTypeLike
from nnparams.init.registry import InitializerLike
from nnparams.interop.jax import arrays, keys


def initializer(initializer: InitializerLike) -> Callable[..., jax.Array]:
    """The `(key, shape, dtype, out_sharding)` function that Flax takes. It works under `jit` and `vmap`.

    The key's data is the seed, so `jax.random.key(7)` gives what `rng=7` does. The layout is `"...io"`
    unless the initializer has one. Under `out_sharding`, each device's shard is computed alone.
    """
    recipe = arrays.with_jax_layout(initializer)

    def initialize(
        key: jax.Array, shape: ShapeLike, dtype: DTypeLike = "float32", out_sharding: Any = None
    ) -> jax.Array:
        shape, dtype = arrays.checked(recipe, shape, dtype)
        data = keys.data_of("key", key)
        sharding = _sharding(out_sharding, _mesh_for(data))
        has_devices = not isinstance(getattr(sharding, "mesh", None), AbstractMesh)
        if has_devices and not isinstance(data, jax.core.Tracer):  # a callback would be compiled each time
            compute = functools.partial(arrays.on_host, recipe, shape, dtype, keys.seed(data))
            return arrays.assemble(shape, sharding, compute)
        if isinstance(sharding, NamedSharding) and not sharding.mesh.manual_axes:
            return _on_each_device(recipe, shape, dtype, data, sharding)
        whole = _callback(recipe, shape, dtype, shape, data)
        return whole if out_sharding is None else jax.device_put(whole, out_sharding)

    return initialize


def _mesh_for(data: jax.Array) -> Any:
    try:
        return jax.sharding.get_mesh()
    except ValueError:  # under a transformation, JAX tells only the axes
        mesh = jax.sharding.get_abstract_mesh()
        return jax.typeof(data).sharding.mesh if mesh.empty and isinstance(data, jax.core.Tracer) else mesh


def _sharding(out_sharding: Any, mesh: Any) -> jax.sharding.Sharding | None:
    """Where the result goes. On a mesh, it is replicated unless `out_sharding` says otherwise."""
    if isinstance(out_sharding, jax.sharding.Sharding):
        return out_sharding
    if out_sharding is None:
        return None if mesh.empty else NamedSharding(mesh, PartitionSpec())
    if mesh.empty or not isinstance(out_sharding, PartitionSpec):
        raise TypeError(
            f"out_sharding={out_sharding!r} names no devices; pass a NamedSharding, "
            "or a PartitionSpec inside jax.set_mesh"
        )
    return NamedSharding(mesh, out_sharding)


def _callback(
    recipe: init.Initializer, shape: Shape, dtype: DType, size: Shape, data: jax.Array, *position: Any
) -> jax.Array:
    """For each key in `data`, the shard of shape `size` that is at `position` in the grid of shards."""
    batch = data.shape[:-1]

    def generate(data: Any, *position: Any) -> np.ndarray:
        start = tuple(int(at) * extent for at, extent in zip(position, size, strict=False))
        window, words = window_at(start, size[: len(start)]), np.asarray(data)
        out = arrays.aligned(batch + size, dtype)
        for index in np.ndindex(batch):
            recipe.fill_window(out[(*index, ...)], shape, window or None, rng=keys.seed(words[index]))
        return out

    result = jax.ShapeDtypeStruct(batch + size, dtype)
    return jax.pure_callback(generate, result, data, *position, vmap_method="sequential")


def _on_each_device(
    recipe: init.Initializer, shape: Shape, dtype: DType, data: jax.Array, sharding: NamedSharding
) -> jax.Array:
    """A callback outside `shard_map` runs on one device, and leaves a result that is not on the mesh."""
    mesh, spec, size = sharding.mesh, sharding.spec, sharding.shard_shape(shape)

    def shard(data: jax.Array) -> jax.Array:
        position = (jax.lax.axis_index(names) if names else 0 for names in spec)
        return _callback(recipe, shape, dtype, size, data, *position)

    # A callback needs every axis to be manual, but `vmap` keeps for itself the one that its keys lie along.
    @jax.custom_batching.custom_vmap
    def draw(data: jax.Array) -> jax.Array:
        batch = jax.typeof(data).sharding.spec[:-1]
        specs = {"in_specs": PartitionSpec(*batch), "out_specs": PartitionSpec(*batch, *spec)}
        return jax.shard_map(shard, mesh=mesh, check_vma=False, **specs)(data)

    draw.def_vmap(lambda count, batched, data: (draw(data), True))
    return draw(data)
