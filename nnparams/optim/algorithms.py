"""The update rules. They work in place, since each pass over the arrays is most of their cost."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnparams import arguments
from nnparams.arguments import flag, fraction, non_negative
from nnparams.autodiff.arrays import on_device_of
from nnparams.devices import Array
from nnparams.optim.base import Optimizer
from nnparams.optim.groups import Group, Groups, Parameters

# With no gradient, as behind a dead unit, a moment decays into the subnormal numbers and stays there,
# where a CPU is many times slower. So every few steps, those within a margin of them are moved away.
_SWEEP_EVERY = 16
_MARGIN = 2.0**26


def _sweep(step: int, signed: tuple[Array, ...], squares: Array | None = None) -> None:
    if step % _SWEEP_EVERY:
        return
    for moment in signed:
        moment *= abs(moment) >= float(np.finfo(moment.dtype).tiny) * _MARGIN
    if squares is not None:  # up and not to zero, since it divides
        np.maximum(squares, float(np.finfo(squares.dtype).tiny) * _MARGIN, out=squares)


def _with_penalty(gradient: Array, weights: Array, weight_decay: float) -> Array:
    if not weight_decay:
        return gradient
    total = weights * weight_decay
    total += gradient
    return total


def _betas(name: str, value: Any) -> tuple[float, ...]:
    if not arguments.is_sequence(value) or len(value) != 2:
        raise TypeError(f"{name}={value!r} is not a pair; write it like (0.9, 0.999)")
    betas = tuple(fraction(name, beta) for beta in value)
    if 1 in betas:
        raise ValueError(f"{name}={value!r} would never take in a gradient; keep both below 1")
    return betas


class SGD(Optimizer):
    """`v = momentum × v + g`, and `w −= lr × v`; with `nesterov`, `w −= lr × (g + momentum × v)`."""

    checks = Optimizer.checks | {"momentum": non_negative, "nesterov": flag}

    def __init__(
        self,
        params: Parameters | Groups,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov)

    def _check_group(self, group: Group) -> None:
        if group["nesterov"] and not group["momentum"]:
            raise ValueError("nesterov=True does nothing with momentum=0; pass a momentum such as 0.9")

    def moments(self, group: Mapping[str, Any]) -> tuple[str, ...]:
        return ("velocity",) if group["momentum"] else ()

    def update(self, group: Group, step: int, weights: Array, gradient: Array, *moments: Array) -> None:
        direction = _with_penalty(gradient, weights, group["weight_decay"])
        for velocity in moments:
            velocity *= group["momentum"]
            velocity += direction
            direction = direction + velocity * group["momentum"] if group["nesterov"] else velocity
        weights -= direction * group["lr"]
        _sweep(step, moments)


class Adam(Optimizer):
    """Kingma and Ba 2015. `weight_decay` is added to the gradient; see `AdamW`."""

    checks = Optimizer.checks | {"betas": _betas, "eps": non_negative}
    _weight_decay_is_decoupled = False

    def __init__(
        self,
        params: Parameters | Groups,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def moments(self, group: Mapping[str, Any]) -> tuple[str, ...]:
        # The paper's two averages, each divided by its 1 − β, which saves two passes.
        return "gradient_sum", "square_sum"

    def update(self, group: Group, step: int, weights: Array, gradient: Array, *moments: Array) -> None:
        (gradients, squares), (beta1, beta2) = moments, group["betas"]
        if not self._weight_decay_is_decoupled:
            gradient = _with_penalty(gradient, weights, group["weight_decay"])
        elif group["weight_decay"]:
            weights *= 1 - group["lr"] * group["weight_decay"]
        gradients *= beta1
        gradients += gradient
        work = np.square(gradient)
        squares *= beta2
        squares += work
        # The factors that make unbiased averages of the sums are moved into the scalars.
        mean, root = (1 - beta1) / (1 - beta1**step), math.sqrt((1 - beta2) / (1 - beta2**step))
        np.sqrt(squares, out=work)
        work += group["eps"] / root
        np.divide(gradients, work, out=work)
        work *= group["lr"] * mean / root
        weights -= work
        _sweep(step, (gradients,), squares)

    def _convert_state(self, group: Group) -> None:
        """The averages that the sums stand for must not jump with `betas`."""
        before = group.former.get("betas", group["betas"])
        for moment, old, new in zip(self.moments(group), before, group["betas"], strict=True):
            for parameter in group["params"] if old != new else ():
                if (
                    parameter in self.state
                    and (array := self.state[parameter].arrays.get(moment)) is not None
                ):
                    with on_device_of(array):
                        array *= (1 - old) / (1 - new)


class AdamW(Adam):
    """Adam whose `weight_decay` shrinks the weights directly (Loshchilov and Hutter 2019)."""

    _weight_decay_is_decoupled = True

    def __init__(
        self,
        params: Parameters | Groups,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)


class RMSProp(Optimizer):
    """`s = alpha × s + (1 − alpha) × g²`, and `w −= lr × g / (√s + eps)`, with optional momentum."""

    checks = Optimizer.checks | {"alpha": fraction, "eps": non_negative, "momentum": non_negative}

    def __init__(
        self,
        params: Parameters | Groups,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum)

    def moments(self, group: Mapping[str, Any]) -> tuple[str, ...]:
        return ("square_average", "velocity") if group["momentum"] else ("square_average",)

    def update(self, group: Group, step: int, weights: Array, gradient: Array, *moments: Array) -> None:
        squares, velocities = moments[0], moments[1:]
        gradient = _with_penalty(gradient, weights, group["weight_decay"])
        work = np.square(gradient)
        work *= 1 - group["alpha"]
        squares *= group["alpha"]
        squares += work
        np.sqrt(squares, out=work)
        work += group["eps"]
        direction = np.divide(gradient, work, out=work)
        for velocity in velocities:
            velocity *= group["momentum"]
            velocity += direction
            direction = velocity
        weights -= np.multiply(direction, group["lr"], out=work)
        _sweep(step, velocities, squares)
