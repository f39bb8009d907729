"""A model's tensors, under the names that they would have with no wrapper."""

import enum
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from nnparams.arguments import Shape
from nnparams.init.rules import join
from nnparams.interop.torch import attributes
from nnparams.interop.torch.filling import check_shaped

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")  # by torch.compile; by activation checkpointing
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


class Place(NamedTuple):
    """One name of a tensor or a layer."""

    name: str
    path: tuple[Any, ...]
    """The layers from the model down to the one that holds the tensor."""

    @property
    def layer(self) -> Any:
        return self.path[-1]

    @property
    def attribute(self) -> str:
        return self.name.rpartition(".")[2]


class Kind(enum.Enum):
    PARAMETER = "parameter"
    BUFFER = "buffer"
    ATTRIBUTE = "tensor attribute"


class Entry(NamedTuple):
    """A tensor with all its names. Only a tie that was cut, as between stages, gives one several tensors."""

    tensors: list[torch.Tensor]
    places: list[Place]
    kind: Kind = Kind.PARAMETER

    @property
    def name(self) -> str:
        return self.places[0].name

    @property
    def shape(self) -> Shape:
        return tuple(self.tensors[0].shape)

    @property
    def is_meta(self) -> bool:
        return self.tensors[0].is_meta

    @property
    def is_saved(self) -> bool:
        """Whether a checkpoint holds it."""
        if self.kind is not Kind.BUFFER:
            return self.kind is Kind.PARAMETER
        return self.places[0].attribute not in self.places[0].layer._non_persistent_buffers_set


def sharded_layers(layers: list[Place]) -> list[nn.Module]:
    """The layers that `fully_shard` manages."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return [place.layer for place in layers if isinstance(place.layer, fsdp.FSDPModule)] if fsdp else []


def reshard(layers: list[Place]) -> None:
    """After a forward pass, a sharded layer may be showing a gathered copy."""
    for layer in sharded_layers(layers):
        layer.reshard()


def layers_of(model: nn.Module, prefix: str) -> list[Place]:
    """Each layer, under each of its names."""
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}; build it first, with deferred")
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, not a torch.nn.Module; for a tensor use fill_")
    return [Place(name, path) for name, path in _layers(join(prefix, ""), (model,))]


def entries(layers: list[Place]) -> list[Entry]:
    """The parameters and the buffers, in PyTorch's order, and then the other tensors that the layers hold."""
    found: dict[int, Entry] = {}
    seen = {id(place.layer) for place in layers}
    holdings = {
        Kind.PARAMETER: lambda layer: layer._parameters.items(),
        Kind.BUFFER: lambda layer: layer._buffers.items(),
        Kind.ATTRIBUTE: lambda layer: attributes.tensors_of(layer, seen),
    }
    for kind, held in holdings.items():
        for layer_name, path in layers:
            for attribute, tensor in held(path[-1]):
                if tensor is None:
                    continue
                place = Place(f"{layer_name}.{attribute}" if layer_name else attribute, path)
                if id(tensor) not in found:
                    check_shaped(place.name, tensor)
                    found[id(tensor)] = Entry([tensor], [place], kind)
                elif kind is not Kind.ATTRIBUTE or found[id(tensor)].kind is Kind.BUFFER:
                    found[id(tensor)].places.append(place)
    return list(found.values())


def unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPED)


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
