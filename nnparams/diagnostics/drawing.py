"""The picture of a report. This is the only module that needs matplotlib."""

import math
from collections.abc import Sequence
from typing import Any

from nnparams.diagnostics.report import Reading

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("plot() needs matplotlib; install nnparams[plot]") from error

_MOST_TICKS = 12
_TITLES = {"signal": "Signal: spread across samples", "grad_std": "Gradient: spread"}


def draw(readings: Sequence[Reading], axes: Any, label: str | None) -> Any:
    if axes is None:
        axes = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]
    ticks = range(0, len(readings), math.ceil(len(readings) / _MOST_TICKS) or 1)
    for panel, (field, title) in zip(axes, _TITLES.items(), strict=True):
        # A logarithmic axis cannot show 0 or ∞, so they leave a gap.
        scales = [getattr(reading, field) or math.nan for reading in readings]
        panel.set(yscale="log", title=title, xlabel="layer")
        panel.plot([scale if math.isfinite(scale) else math.nan for scale in scales], marker=".", label=label)
        names = [readings[tick].label for tick in ticks]
        panel.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
        panel.grid(True, alpha=0.3)
    if label is not None:
        for text in axes[0].legend().get_texts():
            text.set_parse_math(False)
    return axes[0].figure
