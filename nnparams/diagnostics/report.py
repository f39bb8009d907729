"""What `probe` found, as numbers, a table, a sentence and a picture."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nnparams.tables import format_table

# How many times smaller or larger a scale must get to count as vanishing or exploding.
_SIGNAL_RANGE = 100
_GRADIENT_RANGE = 1000
_MOST_DEAD = 0.9
_MOST_SATURATED = 0.5
_MOST_EXCESS_LOSS = 8  # over that of equal logits; a spread of 3 stays below it


class Reading(NamedTuple):
    """One call of one layer. A field that does not apply is `None`."""

    name: str
    kind: str
    shape: tuple[int, ...]
    mean: float
    std: float
    signal: float
    """The standard deviation from sample to sample: the part of `std` that depends on the input."""
    dead: float | None
    """The share of a ReLU's units, or an image's channels, that are 0 for every sample."""
    saturated: float | None
    """The share of a tanh's or a sigmoid's outputs in the outer 1% of its range."""
    grad_std: float | None = None
    """The gradient's spread about zero."""
    identical: bool | None = None
    """Whether all of a linear layer's units compute the same, but for their biases."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.kind})" if self.name else self.kind


class Logits(NamedTuple):
    classes: int
    loss: float
    """The cross-entropy of a label picked at random."""


class Report(Sequence[Reading]):
    """A `Reading` for each layer, in the order in which they finished. It prints as a table."""

    def __init__(self, readings: Sequence[Reading], input_signal: float, logits: Logits | None) -> None:
        self._readings, self._input_signal, self._logits = readings, input_signal, logits

    def __len__(self) -> int:
        return len(self._readings)

    def __getitem__(self, index: Any) -> Any:
        return self._readings[index]

    @property
    def verdict(self) -> str:
        """A sentence on where the signal or the gradient is lost."""
        sentence = "; ".join(self._faults()) or "the signal and the gradient keep their scale"
        return f"{sentence[0].upper()}{sentence[1:]}."

    def _faults(self) -> Iterator[str]:
        low, high = sorted((self._input_signal, 1.0))
        forward = [(reading, reading.signal) for reading in self]
        yield from _lost("the signal", forward, (low or high) / _SIGNAL_RANGE, high * _SIGNAL_RANGE)
        # The norm, and not the spread, is what a wider layer leaves unchanged.
        backward = [
            (reading, reading.grad_std * math.sqrt(math.prod(reading.shape)))
            for reading in reversed(self)
            if reading.grad_std is not None
        ]
        if backward:
            start = backward[0][1]
            yield from _lost(
                "going back, the gradient", backward, start / _GRADIENT_RANGE, start * _GRADIENT_RANGE
            )
        for field, most in (("dead", _MOST_DEAD), ("saturated", _MOST_SATURATED)):
            if worst := next((reading for reading in self if (getattr(reading, field) or 0) > most), None):
                yield f"layer {worst.label} is {getattr(worst, field):.0%} {field}"
        if copied := next((reading for reading in self if reading.identical), None):
            yield f"the units of layer {copied.label} are identical, so its weights need random values"
        if self._logits and self._logits.classes > 1:
            classes, loss = self._logits
            # Large inputs excuse large outputs, as in a regression.
            if loss - math.log(classes) > _MOST_EXCESS_LOSS * high:
                yield (
                    f"the logits are far too large at layer {self[-1].label}: the first loss is about "
                    f"{loss:.3g}, against log {classes} = {math.log(classes):.2g}"
                )

    def plot(self, axes: Any = None, label: str | None = None) -> Any:
        """Draw the signal and the gradient by layer, and return the matplotlib figure.

        To compare reports, give each a `label`, and pass the first figure's `.axes` to the others.
        """
        from nnparams.diagnostics.drawing import draw_layers

        curves: dict[str, list[float | None]] = {
            "Signal: spread across samples": [reading.signal for reading in self],
            "Gradient: spread": [reading.grad_std for reading in self],
        }
        return draw_layers([reading.label for reading in self], curves, axes, label)

    def __repr__(self) -> str:
        header = ("layer", "shape", "mean", "std", "signal", "dead", "saturated", "grad std")
        rows = [
            (
                reading.label,
                str(reading.shape),
                *(f"{value:.3g}" for value in (reading.mean, reading.std, reading.signal)),
                *("" if share is None else f"{share:.0%}" for share in (reading.dead, reading.saturated)),
                "" if reading.grad_std is None else f"{reading.grad_std:.3g}",
            )
            for reading in self
        ]
        return f"{format_table(header, rows)}\n{self.verdict}"


def _lost(what: str, scales: list[tuple[Reading, float]], low: float, high: float) -> Iterator[str]:
    """A dip that recovers, as in a residual branch that starts at zero, is no fault."""
    if burst := next((reading for reading, scale in scales if not scale <= high or math.isinf(scale)), None):
        yield f"{what} explodes at layer {burst.label}"
    elif faded := list(itertools.takewhile(lambda pair: pair[1] <= low, reversed(scales))):
        yield f"{what} vanishes at layer {faded[-1][0].label}"
