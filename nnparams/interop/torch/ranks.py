"""Making sure that the ranks which share a model make the same weights."""

import hashlib
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from nnparams.interop import seeds
from nnparams.interop.torch import shards
from nnparams.interop.torch.filling import TorchRngLike, key_of
from nnparams.interop.torch.planning import Planner
from nnparams.interop.torch.sources import Replayed
from nnparams.random import Key


def agreed_key(rng: TorchRngLike, planner: Planner) -> Key:
    """The key of `rng`. If the model spans ranks, each must have the same, and have recorded the same."""
    groups = _groups(planner)
    is_random = bool(groups) and any(source and source.is_random for _, _, source in planner.tasks)
    if is_random:
        seeds.check_seeded(rng)
    root = key_of(rng)
    if not groups:
        return root
    digests = root.digest if is_random else b"", _fingerprint(planner)
    numbers = [int.from_bytes(hashlib.sha256(digest).digest()[:7]) for digest in digests]
    extremes = torch.tensor([numbers, [-number for number in numbers]], device="cpu")
    for group, device in groups:  # one axis of a mesh after another, so that every rank hears of all
        extremes = extremes.to(device)
        dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    keys_differ, records_differ = extremes.sum(0).tolist()
    if keys_differ:
        raise ValueError(
            f"rng={rng!r} differs from another rank's, so the ranks would disagree; "
            "pass the same integer on every rank, with no rank added"
        )
    if records_differ:
        raise ValueError(
            "the ranks recorded different values, as when a builder draws from NumPy's or Python's RNG; "
            "seed those alike on every rank before deferred, or draw with torch"
        )
    return root


def _groups(planner: Planner) -> list[tuple[Any, Any]]:
    """Each process group that the model spans here, and the device that it talks on."""
    groups = {}
    for place in planner.layers:
        if isinstance(place.layer, nn.parallel.DistributedDataParallel):
            groups[place.layer.process_group] = place.layer.device
    tensors = (tensor for task in planner.tasks for tensor in task.entry.tensors)
    for mesh in dict.fromkeys(tensor.device_mesh for tensor in tensors if shards.is_dtensor(tensor)):
        if mesh.get_coordinate() is not None:
            groups.update(dict.fromkeys(mesh.get_all_groups(), mesh.device_type))
    return list(groups.items())


def _fingerprint(planner: Planner) -> bytes:
    """Of the numbers that the record holds for the parameters."""
    digest = hashlib.sha256()
    for entry, _, source in planner.tasks:
        if isinstance(source, Replayed) and isinstance(entry.tensors[0], nn.Parameter):
            digest.update(source.recipe.fingerprint())
    return digest.digest()
