"""Gradient clipping."""

import math

from nnparams import arguments, jit, overwrites
from nnparams.autodiff import raw
from nnparams.autodiff.arrays import on_device_of
from nnparams.devices import Array
from nnparams.jit import Value
from nnparams.jit.arithmetic import scaled
from nnparams.optim.groups import Parameters, distinct

_ROW = 1 << 14  # threads share out rows, but never split one


@jit.rowwise
def _row_squares(g: Value) -> Value:
    g = g.to(jit.FLOAT64)  # an exploding gradient's squares overflow float32
    return jit.row_sum(g * g)


def _squares(gradient: Array) -> list[Array]:
    """Parts of the sum of squares, each in an array of one element."""
    with on_device_of(gradient):
        flat = gradient.ravel()
        whole = flat.size - flat.size % _ROW
        parts = [_row_squares(flat[whole:], dtype="float64")]
        if whole:
            parts.append(_row_squares(flat[:whole].reshape(-1, _ROW), dtype="float64").sum())
    return parts


def clip_grad_norm(params: Parameters, max_norm: float) -> float:
    """Scale the gradients, in place, to a joint Euclidean norm of at most `max_norm`.

    Returns their norm before. If that is not finite they are left alone: skip the step.
    """
    limit = arguments.real("max_norm", max_norm, finite=False)
    if limit < 0:
        raise ValueError(f"max_norm={max_norm!r} is negative; pass 0 or more")
    gradients = [raw(parameter.grad) for parameter in distinct(params) if parameter.grad is not None]
    parts = [part for gradient in gradients for part in _squares(gradient)]  # a GPU is waited for only after
    norm = math.sqrt(sum(part.item() for part in parts))
    scale = limit / (norm + 1e-6)
    if math.isfinite(norm) and scale < 1:
        for gradient in gradients:
            overwrites.record(gradient)
            scaled(gradient, scale, out=gradient)
    return norm
