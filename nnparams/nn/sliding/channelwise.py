"""Kernels that treat each channel alone, on either device. Every sum takes its taps in row-major order."""

import math

from nnparams import jit
from nnparams.jit import Value, View
from nnparams.jit.parallelism import divide
from nnparams.nn.sliding.windows import Stencil, sliding


def _weighed(
    value: Value, weight: View | None, chosen: View | None, tap: Value, at: tuple[Value, ...]
) -> Value:
    """A tap's share of `value`. One that is not chosen gets 0, even of an infinity."""
    if chosen is not None:
        return jit.where(chosen[at].to(jit.INT32) == tap.to(jit.INT32), value, 0)
    return value if weight is None else value * weight[at[0], tap]


@sliding
def largest(window: Stencil, x: View, out: View, chosen: View, *, walk: str) -> None:
    """Each window's maximum, and its tap: as in PyTorch, the first of equal pixels, or the last NaN."""
    for channel, row in jit.parallel(*out.shape[:2]):
        for column, seen, probe in window.lanes_along(walk):
            best, winner = jit.Cell(-math.inf, x.type), jit.Cell(-1, jit.INT32)
            for tap, source, shift in window.taps_inside(row, probe):
                pixel = x[channel, source, seen + shift]
                wins = (pixel > best.value) | (pixel != pixel) | (winner.value < 0)
                best.value = jit.where(wins, pixel, best.value)
                winner.value = jit.where(wins, tap.to(jit.INT32), winner.value)
            out[channel, row, column], chosen[channel, row, column] = best.value, winner.value


@sliding
def collect(
    window: Stencil,
    x: View,
    weight: View | None,
    chosen: View | None,
    bias: View | None,
    scale: Value | None,
    out: View,
    *,
    walk: str,
) -> None:
    """Each window's sum: of all its pixels, by a `weight` of shape `(channels, taps)`, or of the `chosen`."""
    for channel, row in jit.parallel(*out.shape[:2]):
        for column, seen, probe in window.lanes_along(walk):
            total, at = jit.Cell(0 if bias is None else bias[channel], x.type), (channel, row, column)
            for tap, source, shift in window.taps_inside(row, probe):
                total.value += _weighed(x[channel, source, seen + shift], weight, chosen, tap, at)
            out[at] = total.value if scale is None else total.value * scale


@sliding
def spread(
    window: Stencil,
    g: View,
    weight: View | None,
    chosen: View | None,
    scale: Value | None,
    out: View,
    *,
    walk: str,
) -> None:
    """The transpose of `collect`. Given patches for `g`, it is that of `unfold`, and adds to `out`."""
    folds = len(g.shape) == 4
    for channel, target in jit.parallel(*out.shape[:2]):
        if not folds:
            for column in jit.lanes(out.shape[2]):
                out[channel, target, column] = 0
        for down in jit.loop(window.size[0]):
            distance = target - window.row_seen(0, down)
            row, missed = divide(distance, window.stride[0])
            with jit.when((distance >= 0) & (missed == 0) & (row < window.positions[0])):
                for across in jit.loop(window.size[1]):
                    tap, shift = down * window.size[1] + across, window.shift(across)
                    for column, seen, probe in window.lanes_along(walk):
                        with jit.when(window.has_column(probe + shift)):
                            at = channel, row, column
                            value = g[channel, tap, row, column] if folds else g[at]
                            value = _weighed(value, weight, chosen, tap, at)
                            out[channel, target, seen + shift] += value if scale is None else value * scale


@sliding
def unfold(window: Stencil, x: View, patches: View, *, walk: str) -> None:
    """What each tap sees, as `(channels, taps, rows, columns)`."""
    for channel, row in jit.parallel(patches.shape[0], patches.shape[2]):
        for tap, down, across in window.every_tap():
            source, shift = window.row_seen(row, down), window.shift(across)
            for column, seen, probe in window.lanes_along(walk):
                pixel = jit.Cell(0, x.type)
                with jit.when(window.has_row(source)), jit.when(window.has_column(probe + shift)):
                    pixel.value = x[channel, source, seen + shift]
                patches[channel, tap, row, column] = pixel.value


@sliding
def match(window: Stencil, x: View, g: View, out: View, *, walk: str) -> None:
    """For `out` of shape `(groups, outputs, inputs, *size)`, each tap's pixels times `g`, summed."""
    _, outputs, inputs = out.shape[:3]
    for group, output, input, down, across in jit.parallel(*out.shape):
        total, shift = jit.Cell(0.0), window.shift(across)
        for row in jit.loop(window.positions[0]):
            source = window.row_seen(row, down)
            with jit.when(window.has_row(source)):
                partial = jit.Reduction.sum(x.type)
                for column, seen, probe in window.lanes_along(walk):
                    with jit.when(window.has_column(probe + shift)):
                        pixel = x[group * inputs + input, source, seen + shift]
                        partial.add(pixel * g[group * outputs + output, row, column])
                total.value += partial.result()
        out[group, output, input, down, across] = total.value
