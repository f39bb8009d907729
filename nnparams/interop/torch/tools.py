"""`probe`, `lsuv`, `mup` and `coordinate_check` for PyTorch models."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from nnparams import init
from nnparams.arguments import Window
from nnparams.diagnostics import coordinates, nests, probing, rescaling, scales
from nnparams.diagnostics.parametrization import Parametrization
from nnparams.diagnostics.report import Report
from nnparams.init.rules import Rules
from nnparams.interop.torch import allocation, layers, norms
from nnparams.interop.torch.attributes import RECORD
from nnparams.interop.torch.deferring import deferred
from nnparams.interop.torch.filling import TorchRngLike, key_of
from nnparams.interop.torch.inventory import Entry, Kind
from nnparams.interop.torch.models import carry_out
from nnparams.interop.torch.planning import RECORDED, Planner, Task
from nnparams.interop.torch.selection import Only
from nnparams.interop.torch.sources import Drawn, Replayed, Scaled, Source
from nnparams.interop.torch.subject import TorchSubject
from nnparams.random import Key


def probe(model: nn.Module, x: Any, *, loss: Callable[[Any], torch.Tensor] | None = None) -> Report:
    """`nnparams.probe` for a PyTorch model. Its hooks, buffers, gradients and generators are unchanged."""
    return probing.probe(_on_one_rank(model), x, loss)


def lsuv(model: nn.Module, x: Any) -> dict[str, float]:
    """`nnparams.lsuv` for a PyTorch model. GPT-2's `Conv1D` counts as a linear layer."""
    return rescaling.lsuv(_on_one_rank(model), x)


def _on_one_rank(model: nn.Module) -> TorchSubject:
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        raise TypeError(f"model is a {type(model).__name__}; pass the model before it is wrapped")
    return TorchSubject(model)


class Mup(Parametrization):
    def initialize(
        self,
        rules: Rules = None,
        *,
        rng: TorchRngLike = None,
        prefix: str = "",
        device: str | int | torch.device | None = None,
        only: Only = None,
        buffers: Mapping[str, Any] | None = None,
    ) -> init.Plan:
        """`initialize(model, ...)`, with each scale derived from the one that the base would get."""
        target = None if device is None else allocation.resolve(device)
        planner = Planner(self._subject.model, rules, prefix, buffers, None, only)
        if self._has_grown:
            bases = self._base_scales(planner, rules, prefix)
            growths = {id(each.tensors[0]): self._growths[each.name] for each in self._subject.parameters()}
            for at, task in enumerate(planner.tasks):
                if base := bases.get(task.entry.name):
                    factor = scales.factor(_scale(task), base, growths[id(task.entry.tensors[0])])
                    planner.tasks[at] = _scaled(task, factor)
        return carry_out(planner, rng, target)

    def _base_scales(self, planner: Planner, rules: Rules, prefix: str) -> dict[str, scales.Scale]:
        base = self._base.model
        is_deferred = any(RECORD in vars(layer) for layer in base.modules())
        drawn = [task for task in planner.tasks if isinstance(task.source, Drawn | Replayed)]
        recorded = [
            task
            for task in drawn
            if task.step.rule == RECORDED and task.entry.kind is Kind.PARAMETER and not is_deferred
        ]
        # With no record, a base is known only where the model's record shows that its layers' defaults hold.
        for task in recorded:
            usual = _default_scale(task.entry)
            if usual is None or not np.isclose(usual.size, _scale(task).size, rtol=1e-6, atol=0):
                raise ValueError(
                    f"the model's own code initializes {task.entry.name}, and base has no record of how it "
                    "would at its width; build base with deferred too"
                )
        wanted = {task.entry.name for task in drawn if is_deferred or task.step.rule != RECORDED}
        defaulted, found = {task.entry.name for task in recorded}, {}
        for task in Planner(base, rules, prefix, None, wanted=wanted).tasks:
            if task.entry.name in defaulted and (usual := _default_scale(task.entry)):
                found[task.entry.name] = usual
            elif task.entry.kind is Kind.PARAMETER and isinstance(task.source, Drawn | Replayed):
                found[task.entry.name] = _scale(task)
        return found


def _default_scale(entry: Entry) -> scales.Scale | None:
    default = layers.role_of(entry.places[0].path, entry.places[0].attribute, entry.shape).default
    return None if default is None else scales.scale_of(default, entry.shape)


def _scale(task: Task) -> scales.Scale:
    entry, step, source = task
    if isinstance(step.initializer, init.Initializer):
        return scales.scale_of(step.initializer, entry.shape)
    assert source is not None
    dtype = torch.promote_types(entry.tensors[0].dtype, torch.float32)

    def draw(key: Key, windows: list[Window]) -> list[np.ndarray]:
        write = source.writer(key)
        parts = [torch.empty([s.stop - s.start for s in each], dtype=dtype, device="cpu") for each in windows]
        for part, window in zip(parts, windows, strict=True):
            write(part, window)
        return [part.numpy() for part in parts]

    return scales.sampled(draw, entry.shape, source.is_random, not source.needs_whole)


def _scaled(task: Task, factor: float) -> Task:
    entry, step, source = task
    if factor == 1 or source is None:
        return task
    if not isinstance(step.initializer, init.Initializer):
        described = step._replace(initializer=f"{factor:.4g} * ({step.initializer})")
        return Task(entry, described, Scaled(source, factor))
    law = factor * step.initializer
    scaled: Source = Scaled(source, factor)
    match source:
        case Drawn():
            scaled = source._replace(initializer=law)
        case Replayed() if list(source.key_names.values()) == [(entry.name, 0)]:
            scaled = Drawn(law, entry.name, entry.shape, [])  # the bits of the equivalent rule
    return Task(entry, step._replace(initializer=law), scaled)


def mup(
    model: nn.Module,
    base: nn.Module,
    *,
    layouts: Mapping[str, str] | None = None,
    readout: str | bool | None = None,
) -> Mup:
    """`nnparams.mup` for a PyTorch model. Either model may be deferred, and `model` may be sharded."""
    subject, base_subject = TorchSubject(model), TorchSubject(base)
    for norm, base_norm in zip(norms.find(subject.places), norms.find(base_subject.places), strict=False):
        if norm.weight.shape != base_norm.weight.shape:
            raise ValueError(f"a norm sets the scale of {norm.place.name}, so mup cannot; take the norm off")
    if readout is None and subject.record().whole():  # another stage may hold the output layer
        readout = False
    return Mup(subject, base_subject, {p.name: p.layer for p in subject.places}, layouts, readout)


def coordinate_check(
    build: Callable[[int], nn.Module],
    widths: Iterable[int],
    x: Any,
    loss: Callable[[Any], torch.Tensor],
    *,
    lr: float = 0.01,
    optimizer: str = "adam",
    steps: int = 3,
    rules: Rules = None,
    rng: TorchRngLike = 0,
    use_mup: bool = True,
    **options: Any,
) -> coordinates.CoordinateCheck:
    """`nnparams.coordinate_check` for PyTorch. Each model is deferred, and then made on `x`'s device."""
    key = key_of(rng)
    device = next((leaf.device for _, leaf in nests.leaves(x) if isinstance(leaf, torch.Tensor)), "cpu")

    def start(width: int, base_width: int) -> tuple[TorchSubject, Mup]:
        model = deferred(build, width)
        parametrization = mup(model, deferred(build, base_width) if use_mup else model, **options)
        parametrization.initialize(rules, rng=key, device=device)
        return TorchSubject(model), parametrization

    return coordinates.check(start, widths, x, loss, lr, optimizer, steps)
