"""The factor by which an activation asks its weights to be scaled."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import arguments

_LINEAR = ("linear", "identity", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
_GAINS = {
    **dict.fromkeys(_LINEAR, 1.0),
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}
NAMES = *_GAINS, "leaky_relu"


def gain(activation: str | Callable[[Any], Any], slope: float | None = None) -> float:
    """The gain for an activation: by name from PyTorch's table, or `1 / √E[f(z)²]` for a callable.

    `slope` is that of `"leaky_relu"`, 0.01 by default. A callable gets a NumPy array of points `z`.

        glorot_uniform(64, 32, gain=gain("tanh"))
    """
    try:
        name = None if callable(activation) else arguments.choice("activation", activation, NAMES)
    except ValueError as error:
        raise ValueError(f"{error}. For any other, pass the function itself, as in gain(nn.gelu)") from None
    if name == "leaky_relu":
        slope = 0.01 if slope is None else arguments.real("slope", slope)
        return math.sqrt(2 / (1 + slope * slope))
    if slope is not None:
        raise ValueError(f"slope={slope!r} is for 'leaky_relu' only; leave it out for {activation!r}")
    return _by_second_moment(activation) if callable(activation) else _GAINS[str(name)]


def _by_second_moment(activation: Callable[[Any], Any]) -> float:
    # Midpoints, since Gaussian quadrature converges slowly across a kink or a step.
    points = (np.arange(-(12 << 12), 12 << 12) + 0.5) / (1 << 12)
    density = np.exp(-points * points / 2)
    values = np.asarray(activation(points), dtype=float)
    if values.shape != density.shape:
        raise ValueError(f"activation={activation!r} gave shape {values.shape}; it must act on each element")
    moment = float(np.average(values * values, weights=density))
    if not 0 < moment < math.inf:
        raise ValueError(
            f"activation={activation!r} has the second moment {moment}; it must be finite, and not always 0"
        )
    return 1 / math.sqrt(moment)
