"""A model's tensors, under the names that they would have with no wrapper."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from nnparams.init.rules import join
from nnparams.interop.torch.filling import check_shaped

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")  # by torch.compile; by activation checkpointing
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


class Place(NamedTuple):
    """One name of a tensor."""

    name: str
    path: tuple[Any, ...]
    """The layers from the model down to the one that holds the tensor."""

    @property
    def layer(self) -> Any:
        return self.path[-1]

    @property
    def attribute(self) -> str:
        return self.name.rpartition(".")[2]


class Entry(NamedTuple):
    """A parameter or buffer with all its names. Only `aliases` give one several tensors."""

    tensors: list[torch.Tensor]
    places: list[Place]

    @property
    def name(self) -> str:
        return self.places[0].name


def sharded_layers(model: nn.Module) -> list[nn.Module]:
    """The layers that `fully_shard` manages."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return [layer for layer in model.modules() if isinstance(layer, fsdp.FSDPModule)] if fsdp else []


def entries(model: nn.Module, prefix: str) -> tuple[list[Entry], list[Entry]]:
    """The parameters and the buffers, in the order of `named_parameters` and `named_buffers`."""
    parameters: dict[int, Entry] = {}
    buffers: dict[int, Entry] = {}
    for layer_name, path in _layers(join(prefix, ""), (model,)):
        for found, own in ((parameters, path[-1]._parameters), (buffers, path[-1]._buffers)):
            for attribute, tensor in own.items():
                if tensor is not None:
                    place = Place(join(layer_name, attribute), path)
                    check_shaped(place.name, tensor)
                    found.setdefault(id(tensor), Entry([tensor], [])).places.append(place)
    return list(parameters.values()), list(buffers.values())


def _layers(name: str, path: tuple[nn.Module, ...]) -> Iterator[tuple[str, tuple[nn.Module, ...]]]:
    yield name, path
    for attribute, child in path[-1]._modules.items():
        if attribute == "_fsdp_wrapped_module":
            raise TypeError(
                f"{name or 'model'} is a FullyShardedDataParallel, which flattens its parameters; "
                "initialize the model before wrapping it, or use fully_shard"
            )
        if child is not None and not any(child is ancestor for ancestor in path):
            is_wrapped = attribute in _WRAPPED or (attribute == "module" and isinstance(path[-1], _PARALLEL))
            yield from _layers(name if is_wrapped else join(name, attribute), (*path, child))
