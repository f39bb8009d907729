"""Initializing a whole model, by the rules and keys of `nnparams.nn`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import increment_version

from nnparams import init
from nnparams.init.block import check_memory
from nnparams.init.rules import Rules
from nnparams.interop.torch import allocation, memory, ranks, shards
from nnparams.interop.torch.aliases import Aliases
from nnparams.interop.torch.deferring import release
from nnparams.interop.torch.filling import TorchRngLike
from nnparams.interop.torch.inventory import Kind
from nnparams.interop.torch.planning import DERIVED, Planner
from nnparams.interop.torch.selection import Only
from nnparams.interop.torch.sources import Drawn, Replayed


def plan(
    model: nn.Module,
    rules: Rules = None,
    *,
    prefix: str = "",
    only: Only = None,
    buffers: Mapping[str, Any] | None = None,
    aliases: Aliases | None = None,
) -> init.Plan:
    """What `initialize` would give each tensor, or the error that it would raise. Nothing is allocated."""
    return Planner(model, rules, prefix, buffers, aliases, only).plan


def initialize(
    model: nn.Module,
    rules: Rules = None,
    *,
    rng: TorchRngLike = None,
    prefix: str = "",
    device: str | int | torch.device | None = None,
    only: Only = None,
    buffers: Mapping[str, Any] | None = None,
    aliases: Aliases | None = None,
) -> init.Plan:
    """Give a model its starting values, each drawn from `Key(rng)[its dotted name]`, and return the plan.

    A model from `deferred` gets those that its own code would have given it. Everything is checked before
    anything is changed, and each rank of a sharded model computes only its own shards.

    - `rules` maps a glob or a `(layer class, glob)` pair to an initializer or `init.KEEP`, and the first
      match wins. It may instead be a function of `(name, layer, shape)`. With no rule and no record,
      PyTorch's built-in layers get their usual distribution.
    - `prefix` goes before each name, so that a pipeline stage equals that part of the whole model.
    - `device` is where the model ends up. A meta model needs one.
    - `only` is `"meta"`, or names and globs such as a load's `missing_keys`. All else is kept.
    - `buffers` maps globs to the values of meta buffers and tensor attributes.
    - `aliases` maps a tied parameter's later name to its first, where one is on another stage and there is
      no record. Either may be a `(name, layer)` pair, which gives that layer's axes and padding row too.
    """
    target = None if device is None else allocation.resolve(device)
    return carry_out(Planner(model, rules, prefix, buffers, aliases, only), rng, target)


@torch.no_grad()
def carry_out(planner: Planner, rng: TorchRngLike, target: torch.device | None) -> init.Plan:
    work = [(entry.name, tensor, source) for entry, _, source in planner.tasks for tensor in entry.tensors]
    # What a norm shows as its weight may lie over the weight itself, so it gets memory of its own.
    shown = {
        id(entry.tensors[0])
        for entry, step, _ in planner.tasks
        if step.rule == DERIVED and entry.kind is Kind.ATTRIBUTE
    }
    moving = [
        (name, tensor) for name, tensor, _ in work if _moves(name, tensor, target) or id(tensor) in shown
    ]
    recorded = {
        id(tensor) for entry, _, _ in planner.tasks if planner.has_record(entry) for tensor in entry.tensors
    }
    fresh = allocation.replacements(moving, recorded - shown, target)
    outs = [fresh.get(id(tensor), tensor) for _, tensor, _ in work]
    for (name, _, source), out in zip(work, outs, strict=True):
        if isinstance(source, Drawn):
            _check_fillable(name, out)
    root = ranks.agreed_key(rng, planner)

    # Where two tensors share memory, a rule wins, and then the first name.
    order = sorted(range(len(work)), key=lambda at: (not isinstance(work[at][2], Replayed), -at))
    for at in order:
        (name, tensor, source), out = work[at], outs[at]
        if source is not None:
            local, window = shards.part_of(name, out)
            if local.numel():
                source.writer(root)(local, window)
            increment_version(out)
        elif out is not tensor:
            out.copy_(tensor)
    if fresh:
        allocation.install(planner.layers, [task.entry for task in planner.tasks], fresh)
        release(tensor for _, tensor in moving)
    return planner.plan


def _moves(name: str, tensor: torch.Tensor, target: torch.device | None) -> bool:
    if target is None and tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, and has no memory; pass device='cpu' or 'cuda'")
    return target not in (None, tensor.device)


def _check_fillable(name: str, tensor: torch.Tensor) -> None:
    array = memory.array_of(name, shards.part_of(name, tensor).local)
    try:
        check_memory(array.shape, array.strides, array.dtype)
    except ValueError:
        raise ValueError(f"{name} has strides {tensor.stride()}, so its elements overlap; clone it") from None
