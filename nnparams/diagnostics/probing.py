"""`probe`: one forward and one backward pass, measured at each layer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import init
from nnparams.diagnostics import nests
from nnparams.diagnostics.report import Logits, Reading, Report
from nnparams.diagnostics.subject import Subject, is_table
from nnparams.random import Key

_SATURATED = 0.99
_IDENTICAL = 1e-3  # of the units' own variation: above rounding, and far below chance


def probe(subject: Subject, x: Any, loss: Callable[[Any], Any] | None) -> Report:
    first = _first_input(subject, x)
    meter = _Meter(subject, first.shape[:1])
    with subject.watching(meter.tap, recording=True), np.errstate(all="ignore"):
        output = subject.run(x)
        readings, leaves, logits = meter.readings[:], meter.leaves[:], meter.logits(output)
        result = output if loss is None else loss(output)
        tracked = [each for each in subject.floats(result) if getattr(each, "requires_grad", False)]
        if not tracked or (loss is not None and math.prod(tracked[0].shape) > 1):
            raise TypeError(
                f"there is no gradient to follow from a {type(result).__name__}; "
                "pass loss=, a function from the model's output to one number"
            )
        results = [each for each in tracked if each.shape] or tracked
        law = init.Normal() if loss is None else init.Ones()
        seeds = [
            law.generate(tuple(each.shape), device="cpu", rng=Key(0)[number])
            for number, each in enumerate(results)
        ]
        for at, gradient in enumerate(subject.gradients(results, seeds, leaves)):
            if gradient is not None:
                readings[at] = readings[at]._replace(grad_std=root_mean_square(subject.on_host(gradient)))
        is_signal = first.dtype.kind == "f"  # token ids have no scale
        return Report(readings, meter.signal(first) if is_signal else 1.0, logits)


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(abs(values)).mean()))


def _first_input(subject: Subject, x: Any) -> np.ndarray:
    arrays = (leaf for _, leaf in nests.leaves(x) if hasattr(leaf, "shape"))
    first = subject.on_host(next(arrays, next(iter(x), ()) if isinstance(x, tuple) else x))
    if not first.size:
        raise ValueError(f"x has shape {first.shape}, which holds no samples; pass a batch of real inputs")
    return first


class _Meter:
    """Reads each output as it appears, before a later layer can overwrite it."""

    def __init__(self, subject: Subject, batch: tuple[int, ...]) -> None:
        self.subject, self.batch = subject, batch
        self.readings: list[Reading] = []
        self.leaves: list[Any] = []
        self._last: tuple[Any, int] = None, 0
        self._last_is_linear = False
        self._unit_axes: dict[tuple[int, ...], int] = {}  # by shape, as the last linear layer left it

    def tap(self, layer: Any, output: Any, _: Any) -> Any:
        subject = self.subject
        main = next(iter(subject.floats(output)), None)
        if main is None or (main is self._last[0] and subject.version(main) == self._last[1]):
            return output
        self.readings.append(self._read(layer, subject.on_host(main)))
        tapped, leaf = subject.tapped(main)
        self.leaves.append(leaf)
        self._last = tapped, subject.version(tapped)
        return nests.mapped(lambda value: tapped if value is main else value, output)

    def signal(self, values: np.ndarray) -> float:
        """The spread from sample to sample. Unlike the whole spread, a bias cannot keep it up."""
        has_samples = values.shape[:1] == self.batch and math.prod(self.batch) > 1
        return float(np.sqrt(values.var(axis=0 if has_samples else None).mean()))

    def logits(self, output: Any) -> Logits | None:
        """Logits are called so, or come from a linear layer, or have an entry for each row of a table."""
        subject = self.subject
        named = subject.floats([leaf for key, leaf in nests.leaves(output) if key == "logits"])
        main = next(iter(named or subject.floats(output)), None)
        if main is None or not main.shape or not self.readings:
            return None
        sizes = {w.shape[0] for w, axes in subject.weights.values() if is_table(tuple(w.shape), axes)}
        if not (named or self._last_is_linear or main.shape[-1] in sizes):
            return None
        rows = self._by_unit(subject.on_host(main))
        rows = rows - rows.max(axis=1, keepdims=True)
        unmasked = np.ma.masked_less(rows, -1e4)  # a class that is ruled out is never the label
        return Logits(rows.shape[1], float((np.log(np.exp(rows).sum(axis=1)) - unmasked.mean(axis=1)).mean()))

    def _by_unit(self, values: np.ndarray) -> np.ndarray:
        """A column for each unit, or each channel of an image."""
        axis = self._unit_axes.get(values.shape, 1 if values.ndim > 3 else -1)
        units = np.moveaxis(np.atleast_1d(values), axis, -1)
        return units.reshape(-1, units.shape[-1])

    def _read(self, layer: Any, output: np.ndarray) -> Reading:
        dead = saturated = identical = None
        weight = self.subject.linear_weight(layer)
        self._last_is_linear = weight is not None
        if weight is not None:
            _, axes = self.subject.weights[id(layer)]
            self._unit_axes[output.shape] = 1 - weight.ndim if "..." in (axes.layout or "") else -1
            identical = _are_identical(self._by_unit(output))
        if isinstance(layer, self.subject.rectifiers):
            dead = float((self._by_unit(output) == 0).all(axis=0).mean())
        for kind, (low, high) in self.subject.squashers.items():
            if isinstance(layer, kind):
                saturated = float((abs(2 * output - low - high) > _SATURATED * (high - low)).mean())
        return Reading(
            name=self.subject.names[id(layer)],
            kind=type(layer).__name__,
            shape=output.shape,
            mean=float(output.mean()),
            std=float(output.std()),
            signal=self.signal(output),
            dead=dead,
            saturated=saturated,
            identical=identical,
        )


def _are_identical(units: np.ndarray) -> bool:
    """Whether they all vary alike, whatever their biases. A layer that starts at zero does not vary."""
    varying = units - units[0] if len(units) > 1 else units
    differences = root_mean_square(varying - varying[:, :1])
    return units.shape[1] > 1 and differences < _IDENTICAL * root_mean_square(varying)
