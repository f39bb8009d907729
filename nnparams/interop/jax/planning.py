"""The plan for a Flax model, which is its PyTorch twin's."""

import itertools
from collections.abc import Mapping
from fnmatch import filter as matching

import jax
import numpy as np

from nnparams import init
from nnparams.arguments import Shape
from nnparams.init.rules import Rules, Slot, Use, join, make_plan
from nnparams.interop.jax import arrays
from nnparams.interop.jax.inventory import Place, is_abstract


def plan_for(parameters: list[list[Place]], rules: Rules, prefix: str) -> init.Plan:
    slots: dict[str, Slot] = {}
    owners: dict[tuple[str, int], Place] = {}
    for places in parameters:
        first = places[0]
        for index, (number, twin) in itertools.product(np.ndindex(first.stack), enumerate(first.twins)):
            slot = _slot(places, index, number, prefix)
            name = slot.uses[0].name
            slots.setdefault(name, slot)  # the blocks of a packed twin are one slot
            if (owner := owners.setdefault((name, twin.block), first)) is not first:
                raise ValueError(f"{owner.leaf.name} and {first.leaf.name} are both {name}; rename one")
    _check_spelling(rules, [use.name for slot in slots.values() for use in slot.uses], parameters, prefix)
    plan = make_plan(slots.values(), rules, prefix)
    is_partly_abstract = any(is_abstract(places[0].leaf.held.get_value()) for places in parameters)
    for place, *_ in parameters:
        _check_steps(place, plan, prefix, is_partly_abstract)
    return plan


def _slot(places: list[Place], index: Shape, number: int, prefix: str) -> Slot:
    first, uses = places[0].twins[number], []
    for place in places:
        if place.stack == places[0].stack and number < len(place.twins):
            twin = place.twins[number]
            # A tied parameter is drawn with its first layer's axes, of which another may know nothing.
            axes = twin.axes if (twin.shape, twin.order) == (first.shape, first.order) else None
            uses.append(Use(place.name(prefix, index, twin), place.layer, axes))
    return Slot(uses, first.shape, places[0].leaf.held.dtype, first.default)


def _check_spelling(rules: Rules, names: list[str], parameters: list[list[Place]], prefix: str) -> None:
    """Refuse a rule in Flax's names, which under a prefix would pass for another stage's."""
    in_flax = {join(prefix, place.leaf.name): place for places in parameters for place in places}
    for selector in rules if isinstance(rules, Mapping) else ():
        glob = selector[-1] if isinstance(selector, tuple) and selector else selector
        if isinstance(glob, str) and not matching(names, glob) and (meant := matching(in_flax, glob)):
            place = in_flax[meant[0]]
            name = place.name(prefix, (0,) * len(place.stack), place.twins[0])
            raise ValueError(
                f"the rule for {glob!r} has Flax's names; use PyTorch's, as {name} for {meant[0]}"
            )


def _check_steps(place: Place, plan: init.Plan, prefix: str, is_partly_abstract: bool) -> None:
    value, defaulted = place.leaf.held.get_value(), []
    for index in np.ndindex(place.stack):
        steps = [plan[place.name(prefix, index, twin)] for twin in place.twins]
        kept = [step.name for step in steps if step.initializer is init.KEEP]
        if kept and is_abstract(value):
            raise ValueError(f"{kept[0]} is abstract, so it has no values to KEEP; initialize it")
        if 0 < len(kept) < len(steps):
            names = " and ".join(step.name for step in steps)
            raise ValueError(f"{place.leaf.name} is the sum of {names}; KEEP both or neither")
        if not kept:
            arrays.check_enabled(value.dtype)
        defaulted += [step.name for step in steps if step.rule == "default"]
    if not defaulted or is_abstract(value):
        return
    cure = f"add a rule for {defaulted[0]}, with init.KEEP to leave its values as they are"
    if is_partly_abstract:
        raise ValueError(f"{place.leaf.name} has values, in a model that is partly abstract; {cure}")
    if (constant := _constant(value)) not in (None, place.twins[0].flax_constant):
        raise ValueError(f"{place.leaf.name} is {constant:g} throughout, which a default would undo; {cure}")


def _constant(value: jax.Array | np.ndarray) -> float | None:
    """The one number that a parameter holds. Neither a draw nor training leaves one, so it was asked for."""
    if isinstance(value, jax.Array) and not value.addressable_shards:
        return None
    local = np.asarray(value.addressable_data(0) if isinstance(value, jax.Array) else value).ravel()
    is_constant = local.size > 1 and local[0] == local[-1] and (local == local[0]).all()
    return local[0].item() if is_constant else None
