"""Deciding where each tensor of a model gets its values: a rule, the record, or its layer's default."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from nnparams import init
from nnparams.init.plan import Step
from nnparams.init.rules import Refusal, Rules, Slot, Use, make_plan
from nnparams.interop.torch import buffers as given_buffers
from nnparams.interop.torch import inventory, layers, memory, norms, selection, shards
from nnparams.interop.torch.aliases import Aliases, tied
from nnparams.interop.torch.filling import translated
from nnparams.interop.torch.inventory import Entry, Kind, Place
from nnparams.interop.torch.recalling import Recalled, Record
from nnparams.interop.torch.record.building import current_recorder
from nnparams.interop.torch.record.views import View
from nnparams.interop.torch.sources import Computed, Drawn, Replayed, Source
from nnparams.random import Key

RECORDED, DERIVED = "recorded", "derived"

_DEFER = "build the model with deferred(Model, ...), which records its own initialization"
_LOADED = Refusal(
    "the model is partly on meta, so {} may hold loaded values; pass only='meta' to keep every real tensor, "
    "only='*' if the memory came from to_empty and holds nothing, or add a rule for it"
)
_NO_VALUE = {
    Kind.BUFFER: Refusal(
        f"no value is known for the meta buffers {{}}; {_DEFER}, or give each one in buffers="
    ),
    Kind.ATTRIBUTE: Refusal(
        f"the tensor attributes {{}} would stay on meta; {_DEFER}, or give each one in buffers="
    ),
}


class Task(NamedTuple):
    entry: Entry
    step: Step
    source: Source | None
    """`None` keeps the values."""


class Planner:
    """Reads a model, checks everything, and writes nothing.

    Attributes:
        tasks: one for each parameter and buffer, and for each tensor attribute that gets values.
    """

    def __init__(
        self,
        model: nn.Module,
        rules: Rules,
        prefix: str,
        buffers: Mapping[str, Any] | None,
        aliases: Aliases | None = None,
        only: selection.Only = None,
        saved_only: bool = False,
        cast: torch.dtype | None = None,
        wanted: set[str] | None = None,
    ) -> None:
        if current_recorder():
            raise RuntimeError(
                "the builder initializes a model, whose tensors have no memory until deferred has returned; "
                "call initialize on the result of deferred, with the same rules"
            )
        self.layers, self._cast = inventory.layers_of(model, prefix), cast
        inventory.reshard(self.layers)
        self._norms = {id(norm.weight): norm for norm in norms.find(self.layers)}
        self._derived = {
            id(each.tensor): (norm, each) for norm in self._norms.values() for each in norm.derived
        }
        self._record = Record(
            inventory.entries(self.layers), {key: norm.place for key, norm in self._norms.items()}
        )
        parameters = [entry for entry in self._record.entries if entry.kind is Kind.PARAMETER]
        others = [entry for entry in self._record.entries if entry.kind is not Kind.PARAMETER]
        others = [entry for entry in others if entry.is_saved or not saved_only]
        entries = tied(parameters, {} if aliases is None else aliases, prefix) + others
        if whole := self._record.whole():
            self._record.check_numbers(prefix)
        self._given = given_buffers.given_values(
            others, {} if buffers is None else buffers, bool(prefix or whole)
        )
        self._kept = selection.kept(entries, only, prefix)
        if wanted is not None:  # a plan of these names alone, to read and not to carry out
            self._kept = {entry.name for entry in entries} - wanted
        self._record.check_ties(self._kept)
        self._has_only, self._has_rules = only is not None, rules is not None
        self._may_be_loaded = only is None and any(entry.is_meta for entry in entries)

        unruled = [self._unruled(entry) for entry in entries]
        slots = (self._slot(*pair) for pair in zip(entries, unruled, strict=True))
        steps = make_plan(filter(None, slots), _translated(rules), prefix, whole)
        self._tasks = {
            id(entry.tensors[0]): self._task(entry, steps.get(entry.name), task)
            for entry, task in zip(entries, unruled, strict=True)
        }
        if self._has_rules:
            self._lead_views()
        for key in self._derived.keys() & self._tasks.keys():
            self._tasks[key] = self._made_consistent(self._tasks[key])
        self.tasks = [
            task for task in self._tasks.values() if task.source or task.entry.kind is not Kind.ATTRIBUTE
        ]
        for entry, _, source in self.tasks:
            if source is None and entry.is_meta and wanted is None:
                raise ValueError(
                    f"{entry.name} is on the meta device, so it has no values to KEEP; initialize it"
                )

    @property
    def plan(self) -> init.Plan:
        return init.Plan(step for _, step, _ in self.tasks if step.rule)

    def dtype_of(self, tensor: torch.Tensor) -> torch.dtype:
        """As it would be after `model.to(cast)`."""
        return self._cast if self._cast and tensor.is_floating_point() else tensor.dtype

    def has_record(self, entry: Entry) -> bool:
        return isinstance(self._record.of(entry), Recalled)

    def _unruled(self, entry: Entry) -> Task | Refusal | None:
        """What the entry gets where no rule matches. `None` is its layer's default."""
        recalled = self._record.of(entry)
        if entry.name in self._kept:
            return _keep(entry, "only" if entry.kind is Kind.PARAMETER else "")
        if id(entry.tensors[0]) in self._derived and entry.name not in self._given:
            return self._replay(entry, recalled) if isinstance(recalled, Recalled) else _keep(entry, "")
        if entry.kind is not Kind.PARAMETER:
            return self._unruled_buffer(entry, recalled)
        if self._may_be_loaded and not entry.is_meta:
            return _LOADED
        if isinstance(recalled, Recalled):
            return self._replay(entry, recalled)
        path = self._places(entry)[0].path
        owner = None if recalled else next(filter(layers.is_customised, map(type, path)), None)
        if owner is None:
            return recalled
        return Refusal(
            f"no initializer is known for {{}}, since {owner.__name__} has its own way to "
            f"initialize them; {_DEFER}, or add a rule for each, with init.DEFAULT for its layer's usual one"
        )

    def _unruled_buffer(self, entry: Entry, recalled: Recalled | Refusal | None) -> Task | Refusal:
        is_wanted = self._has_only or (isinstance(recalled, Recalled) and not self._may_be_loaded)
        if not (entry.is_meta or is_wanted):
            return _keep(entry, "")
        if isinstance(recalled, Recalled) and entry.name not in self._given:
            return self._replay(entry, recalled)
        first = entry.places[0]
        value = self._given.get(entry.name, layers.starting_value(first.layer, first.attribute))
        if value is None:
            return (recalled or _NO_VALUE[entry.kind]) if entry.is_meta else _keep(entry, "")  # type: ignore[return-value]
        values = given_buffers.fitted(entry.name, value, entry.tensors[0])
        return Task(
            entry,
            Step(entry.name, entry.shape, "given", "buffers" if recalled else ""),
            Computed(lambda _: values),
        )

    def _replay(self, entry: Entry, recalled: Recalled) -> Task:
        step = Step(entry.name, entry.shape, recalled.recipe.description(entry.tensors[0].dtype), RECORDED)
        return Task(entry, step, Replayed(recalled.recipe, self._record.key_names(recalled)))

    def _places(self, entry: Entry) -> list[Place]:
        norm = self._norms.get(id(entry.tensors[0]))
        return entry.places if norm is None else [norm.place, *entry.places]

    def _roles(self, entry: Entry) -> list[layers.Role]:
        roles = [layers.role_of(place.path, place.attribute, entry.shape) for place in self._places(entry)]
        return roles[:1] * len(roles) if id(entry.tensors[0]) in self._norms else roles

    def _slot(self, entry: Entry, unruled: Task | Refusal | None) -> Slot | None:
        """Rules are for parameters, and for the other tensors whose record is of no use."""
        tensor, fallback = entry.tensors[0], unruled.step if isinstance(unruled, Task) else unruled
        if entry.kind is not Kind.PARAMETER and not isinstance(unruled, Refusal):
            return None
        # Any other dtype may be kept, and is refused if it is to be drawn.
        slot = Slot(
            [], entry.shape, memory.DTYPE_NAMES.get(tensor.dtype, "float32"), None, fallback, entry.name
        )
        if unruled is _NO_VALUE.get(entry.kind, ...) or (fallback and not self._has_rules):
            return slot
        if id(tensor) in self._derived and entry.name not in self._kept:
            norm, derived = self._derived[id(tensor)]
            slot = slot._replace(
                fallback=Step(entry.name, entry.shape, derived.description, DERIVED),
                yields_to=Use(norm.place.name, norm.place.layer, None),
            )
        roles = self._roles(entry)
        uses = [
            Use(place.name, place.layer, role.axes)
            for place, role in zip(self._places(entry), roles, strict=True)
        ]
        return slot._replace(uses=uses, default=roles[0].default)

    def _task(self, entry: Entry, step: Step | None, unruled: Task | Refusal | None) -> Task:
        if isinstance(unruled, Task) and (step is None or step is unruled.step or step.rule == DERIVED):
            return unruled
        assert step is not None  # or make_plan would have refused it
        if not isinstance(step.initializer, init.Initializer):
            return Task(entry, step, None)
        rows = [role.padding_row for role in self._roles(entry) if role.padding_row is not None]
        return Task(entry, step, Drawn(step.initializer, entry.name, entry.shape, rows))

    def _lead_views(self) -> None:
        """A view of a tensor follows that tensor's rule, even once a shard or a cast has parted them."""
        recorded = [
            (key, task, (found.recipe.view.history, found.outside), found.recipe.view)
            for key, task in self._tasks.items()
            if isinstance(found := self._record.of(task.entry), Recalled) and key not in self._derived
        ]
        bases = {
            storage: (task, view)
            for _, task, storage, view in reversed(recorded)
            if isinstance(task.source, Drawn) and view.is_whole
        }
        for key, (entry, step, source), storage, view in recorded:
            if storage not in bases or not isinstance(source, Replayed):
                continue
            base, whole = bases[storage]
            if view is whole or view.dtype != whole.dtype or view.is_conjugate or view.is_negated:
                continue  # a copy made after the build, or the bytes read in another way
            part = Computed(functools.partial(self._part, base.entry.tensors[0], whole, view))
            step = step._replace(initializer=f"a view of {base.entry.name}")
            self._tasks[key] = Task(entry, step, base.source if view[2:] == whole[2:] else part)

    def _part(self, base: torch.Tensor, whole: View, view: View, root: Key) -> torch.Tensor:
        values = self._whole(root, base)
        laid_out = values.new_empty_strided(whole.shape, whole.strides).copy_(values)
        return laid_out.as_strided(view.shape, view.strides, view.offset)

    def _made_consistent(self, task: Task) -> Task:
        """A tensor that is derived from a weight follows it, unless the user has spoken for it."""
        entry, step, source = task
        norm, derived = self._derived[id(entry.tensors[0])]
        weight = self._tasks[id(norm.weight)].source
        if (
            step.rule not in ("", RECORDED)
            or entry.name in self._given
            or (isinstance(weight, Replayed) and source)
        ):
            return task
        if weight is None and not entry.is_meta:
            return _keep(entry, DERIVED if entry.kind is Kind.PARAMETER else "")

        def compute(root: Key) -> torch.Tensor:
            return derived.compute(functools.partial(self._whole, root), root[entry.name])

        return Task(entry, Step(entry.name, entry.shape, derived.description, DERIVED), Computed(compute))

    def _whole(self, root: Key, tensor: torch.Tensor) -> torch.Tensor:
        """All of the values that a tensor is to have, on the CPU."""
        source = self._tasks[id(tensor)].source
        if source is None:
            return shards.gathered(tensor).to(self.dtype_of(tensor))
        out = torch.empty(tensor.shape, dtype=self.dtype_of(tensor), device="cpu")
        source.writer(root)(out, None)
        return out


def _keep(entry: Entry, rule: str) -> Task:
    """With no `rule`, the plan does not list it."""
    return Task(entry, Step(entry.name, entry.shape, init.KEEP, rule), None)


def _translated(rules: Rules) -> Rules:
    if callable(rules) and not isinstance(rules, init.Initializer):
        return functools.wraps(rules)(lambda *parameter: translated(rules(*parameter)))
    if isinstance(rules, Mapping):
        return {selector: translated(spec) for selector, spec in rules.items()}
    return rules
