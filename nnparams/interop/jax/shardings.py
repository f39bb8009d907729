"""Where a Flax variable's new value goes."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from flax.nnx.spmd import get_var_pspec
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, Sharding

from nnparams.interop import seeds
from nnparams.random import Key, RngLike


def of(name: str, variable: Any) -> Sharding | None:
    """A real variable's own sharding, or what an abstract one asks for. `None` is the default device."""
    value = variable.get_value()
    if not isinstance(value, jax.ShapeDtypeStruct):
        return value.sharding if isinstance(value, jax.Array) and value.committed else None
    sharding = value.sharding
    if sharding is None or isinstance(getattr(sharding, "mesh", None), AbstractMesh):
        sharding = _on_devices(name, variable, sharding)
    try:
        if sharding is not None:
            sharding.shard_shape(value.shape)
    except (ValueError, IndexError) as error:
        raise ValueError(f"{name} of shape {value.shape} cannot be sharded as it asks: {error}") from None
    return sharding


def _on_devices(name: str, variable: Any, abstract: NamedSharding | None) -> NamedSharding | None:
    """`eval_shape` records a mesh's axes at most, and never its devices."""
    mesh = variable.get_metadata().get("mesh") or jax.sharding.get_mesh()
    if abstract is None or abstract.mesh.empty:
        spec = get_var_pspec(variable) or PartitionSpec()
        if mesh.empty and not any(spec):
            return None
        fits = not mesh.empty
    else:
        spec, fits = abstract.spec, abstract.mesh.shape_tuple == mesh.shape_tuple
    if not fits or isinstance(mesh, AbstractMesh):
        raise ValueError(
            f"{name} is to be sharded as {spec}, but its mesh is not set; "
            "call initialize inside the `with jax.set_mesh(mesh):` that the model was made for"
        )
    return NamedSharding(mesh, spec)


def common_key(rng: RngLike, shardings: Iterable[Sharding | None]) -> Key:
    """`Key(rng)`, on which the processes that share a model must agree."""
    shared = {sharding for sharding in shardings if sharding and not sharding.is_fully_addressable}
    if not shared:
        return Key(rng)
    seeds.check_seeded(rng)
    key = Key(rng)
    processes = {device.process_index for sharding in shared for device in sharding.device_set}
    if len(processes) == jax.process_count():  # else the gather would wait for one that never comes
        with jax.set_mesh(None):
            digests = multihost_utils.process_allgather(np.frombuffer(key.digest, np.uint8))
        if (digests != digests[0]).any():
            raise ValueError(f"rng={rng!r} differs between the processes; pass the same one on each")
    return key
