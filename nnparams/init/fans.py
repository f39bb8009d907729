"""What a weight's axes mean, and how many inputs and outputs each of its units has."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from nnparams import arguments
from nnparams.arguments import Shape, ShapeLike

DEFAULT_LAYOUT = "oi..."

Fans = Sequence[float] | None


class Axes(NamedTuple):
    """What a layer knows of its weight. The fields are the fan keywords."""

    layout: str | None = None
    groups: int = 1
    fans: tuple[float, float] | None = None

    @property
    def are_default(self) -> bool:
        """Whether an initializer that is told nothing assumes the same."""
        return self.layout in (None, DEFAULT_LAYOUT, "oi") and self.groups == 1 and self.fans is None

    @property
    def swapped_layout(self) -> str:
        """`groups` divides only an o axis, so a grouped transposed convolution trades its o and its i."""
        return swapped(self.layout or DEFAULT_LAYOUT)


def swapped(layout: str) -> str:
    return layout.translate(str.maketrans("oi", "io"))


def check_layout(name: str, layout: Any) -> str | None:
    if layout is None:
        return None
    spelled = layout.strip().lower() if isinstance(layout, str) else ""
    if not (re.fullmatch(r"[oibk]*(\.\.\.)?[oibk]*", spelled) and ("o" in spelled or "i" in spelled)):
        raise ValueError(
            f"{name}={layout!r} is not a layout; name each axis o (output), i (input), b (batch) or "
            "k (kernel), with an o or an i and at most one '...', as in 'oi...' or '...io'"
        )
    return spelled


def check_fans(name: str, given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    if not arguments.is_sequence(given) or len(given) != 2:
        raise TypeError(f"{name}={given!r} is not a pair; pass (fan_in, fan_out)")
    return arguments.positive(f"{name}[0]", given[0]), arguments.positive(f"{name}[1]", given[1])


def _expanded(layout: str, rank: int) -> str:
    return layout.replace("...", "k" * (rank - len(layout) + 3))


def layouts_agree(first: str, second: str | None) -> bool:
    """Whether they name the same axes alike, as `"oi..."` and `"oikk"` do."""
    both = first, second or DEFAULT_LAYOUT
    rank = next((len(layout) for layout in both if "..." not in layout), max(map(len, both)))
    return _expanded(both[0], rank) == _expanded(both[1], rank)


def roles(shape: Shape, layout: str | None) -> str:
    """One letter for each axis of `shape`."""
    layout = layout or DEFAULT_LAYOUT
    if len(shape) < 2 and "o" in layout and "i" in layout:
        raise ValueError(
            f"shape={shape} has no input and output axes, so no fans; give a shape like (out, in). "
            "For a vector, use zeros or normal, or pass fans=(fan_in, fan_out) where that is a keyword"
        )
    letters = _expanded(layout, len(shape))
    if len(letters) != len(shape):
        raise ValueError(
            f"layout={layout!r} does not fit shape={shape}; name each of its {len(shape)} axes, "
            "or use '...' for the kernel's"
        )
    return letters


def extent(shape: Shape, letters: str, wanted: str) -> int:
    """The product of the sizes whose role is in `wanted`."""
    return math.prod([size for size, role in zip(shape, letters, strict=True) if role in wanted])


def outputs_per_group(shape: Shape, letters: str, groups: int) -> int:
    outputs = extent(shape, letters, "o")
    if outputs % groups:
        raise ValueError(
            f"groups={groups} does not divide the {outputs} outputs of shape={shape}; use a divisor"
        )
    return outputs // groups


def fans(shape: ShapeLike, layout: str | None = None, groups: int = 1) -> tuple[int, int]:
    """`(fan_in, fan_out)`: how many inputs feed one output, and how many outputs one input feeds.

    `layout` names each axis: `o` output, `i` input, `b` batch, `k` kernel, and `...` any number of
    kernel axes. The default is `"oi..."`. `groups` divides the outputs.

        fans((32, 16, 3, 3)) == (144, 288)
    """
    shape = arguments.shape(shape)
    letters = roles(shape, check_layout("layout", layout))
    outputs = outputs_per_group(shape, letters, arguments.count("groups", groups))
    return extent(shape, letters, "ik"), outputs * extent(shape, letters, "k")
