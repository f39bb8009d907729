"""Initializing a whole model, by the rules and keys of `nnparams.nn`."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from nnparams import init
from nnparams.init.block import check_memory
from nnparams.init.rules import Rules, Slot, Use, make_plan
from nnparams.interop import seeds
from nnparams.interop.torch import allocation, inventory, layers, memory, shards
from nnparams.interop.torch.aliases import Aliases, tied
from nnparams.interop.torch.buffers import on_device, starting_values
from nnparams.interop.torch.filling import fill_, translated
from nnparams.interop.torch.inventory import Entry
from nnparams.random import Key, RngLike


@torch.no_grad()
def initialize(
    model: nn.Module,
    rules: Rules = None,
    *,
    rng: RngLike = None,
    prefix: str = "",
    device: str | int | torch.device | None = None,
    buffers: Mapping[str, Any] | None = None,
    aliases: Aliases | None = None,
) -> init.Plan:
    """Draw each parameter from `Key(rng)[its dotted name]`, and return the plan, which prints as a table.

    Everything is checked before anything is changed. Each rank of a sharded model computes only its own
    shards, with no communication.

    - `rules` maps a glob or a `(layer class, glob)` pair to an initializer or `init.KEEP`, and the first
      match wins. It may instead be a function of `(name, layer, shape)`. Where no rule matches, PyTorch's
      built-in layers get their usual distribution.
    - `prefix` goes before each name, so that a pipeline stage equals that part of the whole model.
    - `device` is where the model ends up. A meta model needs one.
    - `buffers` maps globs to the values of meta buffers that no built-in layer explains.
    - `aliases` maps a tied parameter's later name to its first, where one is on another stage. Either may
      be a `(name, layer)` pair, which also gives that layer's class, axes, default and padding row.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, not a torch.nn.Module; for a tensor use fill_")
    target = None if device is None else allocation.resolve(device)
    for layer in inventory.sharded_layers(model):
        layer.reshard()  # after a forward pass, it may be showing a gathered copy
    parameters, buffer_entries = inventory.entries(model, prefix)
    parameters = tied(parameters, {} if aliases is None else aliases, prefix)
    roles = {entry.name: _roles(entry) for entry in parameters}
    plan = make_plan((_slot(entry, roles[entry.name]) for entry in parameters), _translated(rules), prefix)
    drawn = {name: step.initializer for name, step in plan.items() if step.initializer is not init.KEEP}
    values = starting_values(buffer_entries, {} if buffers is None else buffers, prefix)

    tensors = [(entry.name, tensor) for entry in parameters for tensor in entry.tensors]
    moving = [(name, tensor) for name, tensor in tensors if _moves(name, tensor, target)]
    allocation.check_separate(moving)
    fresh = {id(tensor): allocation.replacement(name, tensor, target) for name, tensor in moving}
    for name, tensor in tensors:
        if name in drawn:
            _check_fillable(name, fresh.get(id(tensor), tensor))
        elif tensor.is_meta:
            raise ValueError(f"{name} is on the meta device, so it has no values to KEEP; initialize it")
    new_buffers = [
        (entry, on_device(entry, values.get(entry.name), target))
        for entry in buffer_entries
        if _moves(entry.name, entry.tensors[0], target)
    ]
    if _spans_ranks(model) and any(initializer.random for initializer in drawn.values()):
        seeds.check_seeded(rng)
    root = Key(rng)
    keys = {name: root[name] for name in drawn}

    for name, tensor in reversed(tensors):  # where two tensors share memory, the first name wins
        out = fresh.get(id(tensor), tensor)
        if name in drawn:
            fill_(out, drawn[name], rng=keys[name])
            for role in roles[name]:
                _zero_row(name, out, role.padding_row)
        elif out is not tensor:
            out.copy_(tensor)
    if moving:
        allocation.install(model, [(name, tensor, fresh[id(tensor)]) for name, tensor in moving])
    for entry, buffer in new_buffers:
        for place in entry.places:
            place.layer._buffers[place.attribute] = buffer
    return plan


def _roles(entry: Entry) -> list[layers.Role]:
    shape = tuple(entry.tensors[0].shape)
    return [layers.role_of(place.path, place.attribute, shape) for place in entry.places]


def _slot(entry: Entry, roles: list[layers.Role]) -> Slot:
    uses = [Use(place.name, place.layer, role.axes) for place, role in zip(entry.places, roles, strict=True)]
    # Any other dtype may be kept, and `_check_fillable` refuses to fill it.
    dtype = memory.DTYPE_NAMES.get(entry.tensors[0].dtype, "float32")
    return Slot(uses, roles[0].shape, dtype, roles[0].default)


def _translated(rules: Rules) -> Rules:
    if callable(rules) and not isinstance(rules, init.Initializer):
        return functools.wraps(rules)(lambda *parameter: translated(rules(*parameter)))
    if isinstance(rules, Mapping):
        return {selector: translated(spec) for selector, spec in rules.items()}
    return rules


def _moves(name: str, tensor: torch.Tensor, target: torch.device | None) -> bool:
    if target is None and tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no memory; pass device='cpu' or 'cuda'")
    return target not in (None, tensor.device)


def _spans_ranks(model: nn.Module) -> bool:
    is_replicated = any(isinstance(layer, nn.parallel.DistributedDataParallel) for layer in model.modules())
    return is_replicated or any(map(shards.is_dtensor, model.parameters()))


def _check_fillable(name: str, tensor: torch.Tensor) -> None:
    array = memory.array_of(name, shards.part_of(name, tensor).local)
    try:
        check_memory(array.shape, array.strides, array.dtype)
    except ValueError:
        raise ValueError(f"{name} has strides {tensor.stride()}, so its elements overlap; clone it") from None


def _zero_row(name: str, table: torch.Tensor, row: int | None) -> None:
    """An embedding's padding row gets no gradient, so it must start at zero."""
    if row is not None:
        local, window = shards.part_of(name, table)
        row = row % table.shape[0] - (window[0].start if window else 0)
        if 0 <= row < len(local):
            local[row] = 0
