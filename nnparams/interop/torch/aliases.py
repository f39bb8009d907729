"""Ties between parameters that live on different pipeline stages."""

from collections.abc import Mapping
from typing import Any, NoReturn

from torch import nn

from nnparams.interop.torch.inventory import Entry, Place

Alias = str | tuple[str, nn.Module]
Aliases = Mapping[Alias, Alias]


class LayerOfAnotherStage:
    """Stands for a layer known only by name. A rule that asks about it gets an error, never a wrong "no"."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *question: Any) -> NoReturn:
        raise ValueError(
            f"a rule depends on the layer of {self._name}, which is on another stage; match it by a glob "
            f"first, or write ({self._name!r}, layer) in aliases, with a copy of the layer on the meta device"
        )

    __getattr__ = _refuse
    __class__ = property(_refuse)  # `isinstance` reads it


def _place(alias: Any) -> Place:
    match alias:
        case str(name):
            return Place(name, (LayerOfAnotherStage(name),))
        case (str(name), nn.Module() as layer):
            return Place(name, (layer,))
    raise TypeError(f"aliases holds {alias!r}; use a parameter's full name, or a (name, layer) pair")


def tied(parameters: list[Entry], aliases: Aliases, prefix: str) -> list[Entry]:
    """The parameters, each with the names that it has in the whole model."""
    if not isinstance(aliases, Mapping):
        raise TypeError(f"aliases={aliases!r} is not a dict; write it like {{'head.weight': 'embed.weight'}}")
    if not aliases:
        return parameters
    by_name = {place.name: entry for entry in parameters for place in entry.places}
    here = set(by_name)
    for pair in aliases.items():
        later, first = (by_name.setdefault(place.name, Entry([], [place])) for place in map(_place, pair))
        if later is not first:
            first.tensors.extend(later.tensors)
            first.places.extend(later.places)
            by_name.update((place.name, first) for place in later.places)

    entries = list({id(entry): entry for entry in by_name.values()}.values())
    for entry in entries:
        names = " to ".join(place.name for place in entry.places)
        if not entry.tensors and not prefix:  # with a prefix, the tie may be between two other stages
            raise ValueError(f"aliases ties {names}, but the model has no such parameter; correct the names")
        if len({(tensor.shape, tensor.dtype) for tensor in entry.tensors}) > 1:
            raise ValueError(f"aliases ties {names}, but they differ in shape or dtype; correct the names")
        if entry.tensors and not here.issuperset(place.name for place in entry.places):
            _check_padding(entry, [alias for pair in aliases.items() for alias in pair])
    return [entry for entry in entries if entry.tensors]


def _check_padding(entry: Entry, given: list[Alias]) -> None:
    """Only this stage can see that its table has a padding row, which the others must zero too."""
    for name, path in entry.places:
        if (
            name in given
            and type(path[-1]) is not LayerOfAnotherStage
            and getattr(path[-1], "padding_idx", None) is not None
        ):
            raise ValueError(
                f"aliases gives {name} by name alone, so other stages cannot know of its padding row; "
                f"write ({name!r}, layer) on every stage, or build the model with deferred"
            )
