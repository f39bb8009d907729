"""Gradient clipping."""

import math

from nnparams import arguments, dtypes, overwrites
from nnparams.autodiff import raw
from nnparams.autodiff.arrays import cast, on_device_of, widen
from nnparams.optim.groups import Parameters, distinct


def clip_grad_norm(params: Parameters, max_norm: float) -> float:
    """Scale the gradients, in place, to a joint Euclidean norm of at most `max_norm`.

    Returns their norm before. If that is not finite they are left alone: skip the step.
    """
    limit = arguments.real("max_norm", max_norm, finite=False)
    if limit < 0:
        raise ValueError(f"max_norm={max_norm!r} is negative; pass 0 or more")
    gradients = [raw(parameter.grad) for parameter in distinct(params) if parameter.grad is not None]
    squares = []
    for gradient in gradients:
        with on_device_of(gradient):
            flat = cast(gradient, dtypes.FLOAT64).ravel()  # an exploding gradient's squares overflow float32
            squares.append(flat.dot(flat))
    norm = math.sqrt(sum(map(float, squares)))
    scale = limit / (norm + 1e-6)
    if math.isfinite(norm) and scale < 1:
        for gradient in gradients:
            overwrites.record(gradient)
            with on_device_of(gradient):
                gradient[...] = widen(gradient) * scale
    return norm
