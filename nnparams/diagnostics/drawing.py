"""The tools' pictures. This is the only module that needs matplotlib."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("plot() needs matplotlib; install nnparams[plot]") from error

_MOST_LABELS = 12

Curves = Mapping[str, Sequence[float | None]]


def draw_layers(layers: Sequence[str], curves: Curves, axes: Any, label: str | None) -> Any:
    """A panel for each curve."""
    if axes is None:
        axes = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]
    ticks = range(0, len(layers), math.ceil(len(layers) / _MOST_LABELS) or 1)
    for panel, (title, scales) in zip(axes, curves.items(), strict=True):
        panel.set(yscale="log", title=title, xlabel="layer")
        panel.plot(_with_gaps(scales), marker=".", label=label)
        names = [layers[tick] for tick in ticks]
        panel.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
        panel.grid(True, alpha=0.3)
    if label is not None:
        _add_legend(axes[0])
    return axes[0].figure


def draw_changes(widths: Sequence[int], curves: Curves, panel: Any) -> Any:
    """A line for each layer, darker with depth."""
    if panel is None:
        panel = pyplot.subplots(figsize=(6, 4), layout="constrained")[1]
    panel.set(xscale="log", yscale="log", xlabel="width", ylabel="change in the layer's output")
    stride = math.ceil(len(curves) / _MOST_LABELS)
    for depth, (name, changes) in enumerate(curves.items(), 1):
        label = None if (len(curves) - depth) % stride else name
        colour = pyplot.cm.viridis_r(depth / len(curves))
        panel.plot(widths, _with_gaps(changes), marker=".", color=colour, label=label)
    panel.set_xticks(widths, list(map(str, widths)))
    panel.set_xticks([], minor=True)
    panel.grid(True, alpha=0.3)
    _add_legend(panel, title="layer", fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return panel.figure


def _with_gaps(scales: Sequence[float | None]) -> list[float]:
    """A logarithmic axis cannot show 0 or ∞."""
    return [scale if scale and math.isfinite(scale) else math.nan for scale in scales]


def _add_legend(panel: Any, **style: Any) -> None:
    for text in panel.legend(**style).get_texts():
        text.set_parse_math(False)
