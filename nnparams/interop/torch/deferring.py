"""Building a model with no memory, and keeping the record of its initialization on its layers."""

from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

import torch
from torch import nn

from nnparams.interop.torch import inventory, memory
from nnparams.interop.torch.attributes import RECORD
from nnparams.interop.torch.inventory import Entry, Kind
from nnparams.interop.torch.record.building import current_recorder, recording
from nnparams.interop.torch.record.ghosts import Ghosts
from nnparams.interop.torch.record.recipes import Build, Memo, Recipe, name_draws

Arguments = ParamSpec("Arguments")
Model = TypeVar("Model", bound=nn.Module)


def deferred(
    build: Callable[Arguments, Model], /, *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Model:
    """`build(*args, **kwargs)` as a meta model that remembers how its own code would have filled each tensor.

    It takes no memory. Shard, wrap, convert, copy or cut it, and `initialize` then replays the record.

        model = deferred(LlamaForCausalLM, config)
        initialize(model, rng=7, device="cuda")
    """
    if isinstance(build, nn.Module) or not callable(build):
        raise TypeError(
            f"build is a {type(build).__name__}, which builds nothing; pass the class or a function, "
            "and then its arguments, as in deferred(nn.Linear, 4, 8)"
        )
    if current_recorder():  # the outer build records this one too
        return build(*args, **kwargs)
    with recording() as recorder:
        model = build(*args, **kwargs)
    if not isinstance(model, nn.Module):
        name = getattr(build, "__name__", repr(build))
        raise TypeError(f"build={name} returned a {type(model).__name__}; it must return a torch.nn.Module")
    entries = inventory.entries(inventory.layers_of(model, ""))
    _remember([entry for entry in entries if _is_ghost(entry, recorder.ghosts)], recorder.ghosts)
    return model


def _is_ghost(entry: Entry, ghosts: Ghosts) -> bool:
    (tensor,) = entry.tensors
    if not tensor.is_meta and ghosts.was_written(tensor):
        raise ValueError(
            f"the builder writes to {entry.name}, a real tensor from outside the build, which deferred never "
            "changes; make it inside the builder, or write to it afterwards"
        )
    if tensor.is_meta and memory.is_wrapper(type(tensor)):
        raise TypeError(
            f"the builder makes {entry.name} a {type(tensor).__name__}, which cannot be recorded; "
            "shard or quantize the model after deferred returns it"
        )
    return tensor.is_meta


def _remember(entries: list[Entry], ghosts: Ghosts) -> None:
    parameters = (place for entry in entries if entry.kind is Kind.PARAMETER for place in entry.places)
    build, recipes = Build([(place.name, type(place.layer)) for place in parameters]), []
    for entry in entries:
        (tensor,) = entry.tensors
        is_tied = len(entry.places) > 1
        recipe = Recipe(
            ghosts.read(tensor),
            [(name, _outline(path[-1]) if is_tied else None) for name, path in entry.places],
        )
        recipes.append(recipe)
        memos = [Memo(place.name, recipe, build, version_of(tensor)) for place in entry.places]
        # A tensor may be moved to another layer, and sharding gives a layer another tensor. So both remember.
        vars(tensor)[RECORD] = memos[0]
        if entry.kind is Kind.PARAMETER:
            build.originals[recipe] = tensor
        for place, memo in zip(entry.places, memos, strict=True):
            if entry.kind is not Kind.ATTRIBUTE:
                vars(place.layer).setdefault(RECORD, {})[place.attribute] = memo
    name_draws(recipes)


def release(tensors: Iterable[torch.Tensor]) -> None:
    """These now have memory, which the record must not keep alive."""
    for tensor in tensors:
        if memo := vars(tensor).get(RECORD):
            memo.build.originals.pop(memo.recipe, None)


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _outline(layer: nn.Module) -> nn.Module:
    """The layer's class and settings, by which a rule on another stage can tell what a tie is."""
    outline = object.__new__(type(layer))
    vars(outline).update(vars(layer), _parameters={}, _buffers={}, _modules={})
    vars(outline).pop(RECORD, None)
    return outline
