"""The tools for models of `nnparams.nn`. `interop.torch` has the same ones for PyTorch's."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nnparams import nn
from nnparams.autodiff import Variable
from nnparams.diagnostics import coordinates, probing, rescaling, scales
from nnparams.diagnostics.native import NativeSubject
from nnparams.diagnostics.parametrization import Parametrization
from nnparams.diagnostics.report import Report
from nnparams.init import Initializer, Plan
from nnparams.init.rules import Rules, join
from nnparams.nn.module import draw_planned, parameter_uses, plan_for
from nnparams.random import Key, RngLike, drawing_from


def probe(model: nn.Module, x: Any, *, loss: Callable[[Any], Variable] | None = None) -> Report:
    """Run `model` on the batch `x`, in its present mode, and report on each layer's output and gradient.

    The backward pass starts from `loss(output)`, or by default from N(0, 1) noise at the output. A tuple
    `x` is several arguments, and a dict keywords. The model, its gradients and the generator are unchanged.
    """
    return probing.probe(NativeSubject(model, "probe"), x, loss)


def lsuv(model: nn.Module, x: Any) -> dict[str, float]:
    """Rescale each linear layer and convolution, in running order, so that its output on `x` has variance 1.

    Returns the factor of each weight, by its layer's name. A frozen weight is left alone, and so is one
    that an earlier layer has used. `x` is as for `probe`. On an error, nothing changes.
    """
    return rescaling.lsuv(NativeSubject(model, "lsuv"), x)


class Mup(Parametrization):
    def initialize(self, rules: Rules = None, *, rng: RngLike = None, prefix: str = "") -> Plan:
        """`model.initialize`, with each scale derived from the one that the same rules give the base."""
        uses = parameter_uses(self._subject.model, prefix)
        steps = dict(plan_for(uses, rules, prefix))
        if self._has_grown:
            bases = plan_for(parameter_uses(self._base.model, prefix), rules, prefix)
            for name, growth in self._growths.items():
                own, base = steps[join(prefix, name)], bases[join(prefix, name)]
                if isinstance(own.initializer, Initializer) and isinstance(base.initializer, Initializer):
                    factor = scales.factor(
                        scales.scale_of(own.initializer, own.shape),
                        scales.scale_of(base.initializer, base.shape),
                        growth,
                    )
                    steps[own.name] = own._replace(initializer=factor * own.initializer)
        return draw_planned(uses, Plan(steps.values()), rng)


def mup(
    model: nn.Module,
    base: nn.Module,
    *,
    layouts: Mapping[str, str] | None = None,
    readout: str | bool | None = None,
) -> Mup:
    """The maximal update parametrization of `model`, where `base` is the same model at the tuned width.

    An output layer that is tied to an embedding gets its multiplier at once. `layouts` maps globs to the
    axes of weights whose layers do not give them. Where `forward` itself multiplies by an embedding's
    table, `readout` names the layer whose output it multiplies.
    """
    subject = NativeSubject(model, "mup")
    return Mup(subject, NativeSubject(base, "mup"), dict(model.named_modules()), layouts, readout)


def coordinate_check(
    build: Callable[[int], nn.Module],
    widths: Iterable[int],
    x: Any,
    loss: Callable[[Any], Variable],
    *,
    lr: float = 0.01,
    optimizer: str = "adam",
    steps: int = 3,
    rules: Rules = None,
    rng: RngLike = 0,
    use_mup: bool = True,
    **options: Any,
) -> coordinates.CoordinateCheck:
    """Train `build(width)` on `loss(model(x))` at each width, and measure how each layer's output changes.

    The smallest width is the base, and `options` go to `mup`.
    """
    key = Key(rng)

    def start(width: int, base_width: int) -> tuple[NativeSubject, Mup]:
        with drawing_from(0):
            subject = NativeSubject(build(width), "coordinate_check")
            parametrization = mup(subject.model, build(base_width) if use_mup else subject.model, **options)
        parametrization.initialize(rules, rng=key)
        return subject, parametrization

    return coordinates.check(start, widths, x, loss, lr, optimizer, steps)
