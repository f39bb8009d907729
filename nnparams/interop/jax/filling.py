"""Making a Flax model's new values, shard by shard, and putting them in."""

import functools
import itertools
from typing import Any

import jax
import numpy as np
from flax import nnx

from nnparams import arguments, init
from nnparams.arguments import Window
from nnparams.init.rules import Rules, join
from nnparams.interop.jax import arrays, inventory, keys, layers, planning, shardings
from nnparams.interop.jax.inventory import Leaf, Place, is_abstract
from nnparams.random import Key, RngLike


def fill(model: Any, rules: Rules, rng: RngLike, prefix: str) -> init.Plan:
    if not isinstance(model, nnx.Module):
        raise TypeError(
            f"model is a {type(model).__name__}, not a flax.nnx.Module; for a graphdef and a state use "
            "nnx.merge first, and for Linen give its layers initializer(...)"
        )
    prefix, leaves = join(prefix, ""), list(inventory.leaves(model))
    parameters, state = inventory.parameters(leaves), _abstract_state(leaves)
    plan = planning.plan_for(parameters, rules, prefix)
    drawn = [places[0] for places in parameters if not _is_kept(places[0], plan, prefix)]
    targets = {leaf.path: shardings.of(leaf.name, leaf.held) for leaf in [p.leaf for p in drawn] + state}
    root = shardings.common_key(rng, targets.values())

    pending = [(leaf, _start(leaf, targets[leaf.path], root[join(prefix, leaf.name)])) for leaf in state]
    for place in drawn:
        leaf, compute = place.leaf, functools.partial(_shard, place, plan, prefix, root)
        value = arrays.assemble(leaf.held.shape, targets[leaf.path], compute)
        if is_abstract(leaf.held.get_value()):
            pending.append((leaf, value))  # so that the model stays abstract if an initializer raises
        else:
            leaf.held.set_value(value)  # at once, to free the old one
    for leaf, value in pending:
        leaf.held.set_value(value)
    return plan


def _abstract_state(leaves: list[Leaf]) -> list[Leaf]:
    """The variables other than parameters that need a value. Each must have a known one."""
    known: dict[int, Leaf] = {}
    unknown = []
    for leaf in leaves:
        value = leaf.held.get_value() if isinstance(leaf.held, nnx.Variable) else leaf.held
        if isinstance(leaf.held, nnx.Param) or not any(map(is_abstract, jax.tree.leaves(value))):
            continue
        if isinstance(leaf.held, nnx.RngKey) or _starting_value(leaf) is not None:
            known.setdefault(id(leaf.held), leaf)
        else:
            unknown.append(leaf)
    if names := [leaf.name for leaf in unknown if id(leaf.held) not in known]:
        raise ValueError(
            f"no value is known for {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}, which "
            "eval_shape left abstract and no rule can reach; assign each its value first, "
            "as a new variable or nnx.data(array)"
        )
    return list(known.values())


def _starting_value(leaf: Leaf) -> int | None:
    return layers.starting_value(leaf.holders[-1], leaf.path[-1])


def _start(leaf: Leaf, sharding: jax.sharding.Sharding | None, key: Key) -> jax.Array:
    like = leaf.held.get_value()
    if isinstance(leaf.held, nnx.RngKey):
        words, kind = keys.derived(key, like)
        return jax.random.wrap_key_data(_spread(words, sharding), impl=kind)
    return _spread(np.broadcast_to(np.array(_starting_value(leaf), like.dtype), like.shape), sharding)


def _spread(whole: np.ndarray, sharding: jax.sharding.Sharding | None) -> jax.Array:
    return arrays.assemble(whole.shape, sharding, lambda window: np.array(whole[window]))


def _is_kept(place: Place, plan: init.Plan, prefix: str) -> bool:
    names = (place.name(prefix, index, place.twins[0]) for index in np.ndindex(place.stack))
    return all(plan[name].initializer is init.KEEP for name in names)


def _shard(place: Place, plan: init.Plan, prefix: str, root: Key, window: Window) -> np.ndarray:
    old, depth = place.leaf.held.get_value(), len(place.stack)
    start, size = arguments.window(window, old.shape)
    out = arrays.aligned(size, old.dtype)
    for local in itertools.product(*map(range, size[:depth])):
        index = tuple(begin + at for begin, at in zip(start, local, strict=False))
        layer = out[arguments.window_at(local, (1,) * depth) or ...].reshape(size[depth:])
        for number, twin in enumerate(place.twins):
            step = plan[place.name(prefix, index, twin)]
            term = np.empty_like(layer) if number else layer
            if not isinstance(step.initializer, init.Initializer):
                layer[...] = _present(old, window)[local]
                break
            twin.fill(term, window[depth:], step.initializer, root[step.name])
            if number:
                layer += term
    return out


def _present(value: jax.Array | np.ndarray, window: Window) -> np.ndarray:
    """The values that a shard has."""
    if not isinstance(value, jax.Array):
        return value[window]
    place = functools.partial(arguments.window, whole=value.shape)
    return np.asarray(next(s.data for s in value.addressable_shards if place(s.index) == place(window)))
