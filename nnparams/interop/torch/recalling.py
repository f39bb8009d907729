"""Finding a deferred model's record again, after it has been sharded, wrapped, copied or cut."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

from nnparams.init.rules import Refusal, join
from nnparams.interop.torch.attributes import RECORD
from nnparams.interop.torch.deferring import version_of
from nnparams.interop.torch.inventory import Entry, Kind, Place
from nnparams.interop.torch.record.operations import Draw
from nnparams.interop.torch.record.recipes import Build, Memo, Recipe
from nnparams.interop.torch.shards import is_dtensor

_COVER = "cover it with a rule"


class Recalled(NamedTuple):
    """An entry's record. `outside` is what now stands before the names that the build knew."""

    memo: Memo
    outside: str

    @property
    def recipe(self) -> Recipe:
        return self.memo.recipe


class Record:
    """What the entries of one model remember. It mends the ties that have been cut since the build."""

    def __init__(self, entries: list[Entry], normed: dict[int, Place]) -> None:
        """`normed` has, by its id, the place that a weight had before a norm was put on it."""
        self._recalled: dict[int, Recalled | Refusal] = {}
        self._present: dict[tuple[Build, str], Entry] = {}
        self.entries: list[Entry] = []
        ties: dict[tuple[Recipe, str, object, bool], Entry] = {}
        self._ties = ties
        held = functools.cache(lambda: {id(entry.tensors[0]) for entry in entries})
        for entry in entries:
            tensor, found = entry.tensors[0], _recall(entry, normed.get(id(entry.tensors[0])))
            if found is not None:
                self._recalled[id(tensor)] = found
            if isinstance(found, Recalled):
                self._present.setdefault((found.memo.build, found.recipe.names[0][0]), entry)
                is_tied = len(found.recipe.names) > 1 and entry.kind is Kind.PARAMETER
                if is_tied and not _was_untied(tensor, found.memo, held):
                    tie = ties.setdefault((found.recipe, found.outside, tensor.dtype, tensor.is_meta), entry)
                    if tie is not entry:
                        tie.tensors.extend(entry.tensors)
                        tie.places.extend(entry.places)
                        continue
            self.entries.append(entry)
        names = {place.name for entry in entries for place in entry.places} if ties else set()
        for (recipe, outside, *_), entry in ties.items():
            _add_other_stages(entry, recipe, outside, names)

    def of(self, entry: Entry) -> Recalled | Refusal | None:
        return self._recalled.get(id(entry.tensors[0]))

    def check_ties(self, kept: set[str]) -> None:
        """A load with `assign=True` parts a tie, and the name that the file lacks must not get a new draw."""
        for (*tie, is_meta), entry in self._ties.items():
            loaded = self._ties.get((*tie, False))  # type: ignore[arg-type]
            if is_meta and loaded and loaded.name in kept:
                raise ValueError(
                    f"{entry.name} was tied to {loaded.name}, which has been loaded without it; "
                    "tie the two again first, as a Hugging Face model's tie_weights() does"
                )

    def check_numbers(self, prefix: str) -> None:
        """Slicing a list of layers numbers them from 0 again, which would give two stages the same keys."""
        for entry in self.entries:
            if entry.kind is Kind.PARAMETER and isinstance(recalled := self.of(entry), Recalled):
                built = recalled.memo.name
                names = [place.name.removeprefix(join(prefix, "")).lstrip(".") for place in entry.places]
                if all(_is_renumbered(name, built) for name in names):
                    raise ValueError(
                        f"{entry.name} was built as {built}, so this part would get another layer's weights; "
                        "keep the numbers, as by putting nn.Identity() in the place of other stages' layers, "
                        "or initialize each layer with its own prefix="
                    )

    def key_names(self, recalled: Recalled) -> dict[Draw, tuple[str, int]]:
        """For each draw, the present name of the tensor that it belongs to, and its number there."""

        def renamed(name: str) -> str:
            owner = self._present.get((recalled.memo.build, name))
            return recalled.outside + name if owner is None else owner.name

        return {draw: (renamed(name), number) for draw, (name, number) in recalled.recipe.draws.items()}

    def whole(self) -> list[tuple[str, type]] | None:
        """The parameters of the model that this one was cut from, if it was."""
        builds = {
            (each.memo.build, each.outside) for each in self._recalled.values() if isinstance(each, Recalled)
        }
        whole = [(outside + name, kind) for build, outside in builds for name, kind in build.parameters]
        here = sum(len(entry.places) for entry in self.entries if entry.kind is Kind.PARAMETER)
        return whole if len(whole) > here else None


def _is_renumbered(name: str, built: str) -> bool:
    """Whether the two names end alike but for a number."""
    pairs = zip(reversed(name.split(".")), reversed(built.split(".")), strict=False)
    differing = [now + before for now, before in pairs if now != before]
    return bool(differing) and differing[0].isdecimal()


def _recall(entry: Entry, unnormed: Place | None) -> Recalled | Refusal | None:
    tensor = entry.tensors[0]
    own = vars(tensor).get(RECORD)
    found = [] if own is None else [(entry.places[0], own)]
    if entry.kind is not Kind.ATTRIBUTE:
        records = ((place, vars(place.layer).get(RECORD, {})) for place in (*entry.places, unnormed) if place)
        found[:0] = [
            (place, record[place.attribute]) for place, record in records if place.attribute in record
        ]
    if not found:
        return None
    if not all(isinstance(memo, Memo) for _, memo in found):
        return Refusal(
            f"the record of {{}} was lost when it was pickled; call deferred in this process, or {_COVER}"
        )
    place, memo = next((place, memo) for place, memo in found if own is None or memo.recipe is own.recipe)
    if memo.recipe.shape != entry.shape:
        return Refusal(
            f"{{}} changed shape after deferred built it; change it inside the builder, or {_COVER}"
        )
    if own:
        was_written = tensor.is_meta and version_of(tensor) > own.version
    else:
        was_written = entry.kind is Kind.PARAMETER and _successor_was_written(tensor, memo)
    if was_written and not unnormed:
        return Refusal(
            "{} was written to after deferred built it, but meta keeps no values; write to it inside the "
            f"builder or after initialize, or {_COVER}"
        )
    if memo.recipe.fault:
        return Refusal(f"{{}} cannot be replayed, as {memo.recipe.fault}; {_COVER}")
    is_suffix = place.name == memo.name or place.name.endswith("." + memo.name)
    return Recalled(memo, place.name.removesuffix(memo.name) if is_suffix else "")


def _successor_was_written(parameter: torch.Tensor, memo: Memo) -> bool:
    """Whether a copy or a shard was written to, or the parameter that it was made from."""
    original = memo.build.originals.get(memo.recipe)
    if original is not None and original.is_meta and version_of(original) > memo.version:
        return True
    return parameter.is_meta and version_of(parameter) > 0


def _was_untied(parameter: torch.Tensor, memo: Memo, held: Callable[[], set[int]]) -> bool:
    """Whether it was put in the place of a tied one that the model still holds. It is then a mere copy."""
    original = memo.build.originals.get(memo.recipe, parameter)
    is_new = original is not parameter and parameter.is_meta and not is_dtensor(parameter)
    return is_new and id(original) in held()


def _add_other_stages(entry: Entry, recipe: Recipe, outside: str, present: set[str]) -> None:
    """Give a tied parameter the names that it has elsewhere in the whole model, in the whole's order."""
    order = {outside + name: layer for name, layer in recipe.names}
    if len(entry.places) < len(order) and all(place.name in order for place in entry.places):
        entry.places.extend(Place(name, (layer,)) for name, layer in order.items() if name not in present)
        entry.places.sort(key=lambda place: list(order).index(place.name))
