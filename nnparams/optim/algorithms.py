"""The update rules. Each is a formula of one weight, which is compiled into one pass over the arrays.

With no gradient, as behind a dead unit, a moment decays into the subnormal numbers and stays there, where a
CPU is many times slower. So sums are flushed to zero first, and squares, which divide, stop at a floor.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from nnparams import arguments, jit
from nnparams.arguments import flag, fraction, non_negative
from nnparams.autodiff.arrays import on_device_of
from nnparams.jit import Value
from nnparams.jit.maths import by_width
from nnparams.optim.base import Optimizer
from nnparams.optim.groups import Group, Groups, Parameters

Moments = Sequence[Value]
Term = Value | None


def _penalized(g: Value, w: Value, weight_decay: Term) -> Value:
    return g if weight_decay is None else jit.flushed(g + weight_decay * w)


def _decayed(total: Value, decay: Value, g: Value) -> Value:
    return jit.flushed(decay * total + g)


def _decayed_squares(total: Value, decay: Value, g: Value, share: Value | int = 1) -> Value:
    least = by_width(g, 2.0**-56, 2.0**-504)
    g = jit.where(abs(g) < least, 0, g)
    return jit.at_least(decay * total + share * (g * g), least * least)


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

    def numbers(self, group: Group, step: int) -> tuple[float | None, ...]:
        return group["lr"], group["weight_decay"] or None, group["momentum"], group["nesterov"]

    @staticmethod
    def update(
        w: Value, g: Value, moments: Moments, lr: Value, weight_decay: Term, momentum: Value, nesterov: bool
    ) -> tuple[Value, ...]:
        g = _penalized(g, w, weight_decay)
        if not moments:
            return (w - lr * g,)
        v = _decayed(moments[0], momentum, g)
        return w - lr * (g + momentum * v if nesterov else v), v


class Adam(Optimizer):
    """Kingma and Ba 2015. `weight_decay` is added to the gradient; see `AdamW`."""

    checks = Optimizer.checks | {"betas": _betas, "eps": non_negative}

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
        # The paper's two averages, each divided by its 1 − β, as checkpoints hold them.
        return "gradient_sum", "square_sum"

    def numbers(self, group: Group, step: int) -> tuple[float | None, ...]:
        beta1, beta2 = group["betas"]
        # These factors make unbiased averages of the sums. They go into the rate and into ε.
        mean, root = (1 - beta1) / (1 - beta1**step), math.sqrt((1 - beta2) / (1 - beta2**step))
        return group["lr"] * mean / root, beta1, beta2, group["eps"] / root, *self._decay(group)

    def _decay(self, group: Group) -> tuple[float | None, float | None]:
        """The weight's share in the gradient, and the share of it that a step keeps."""
        return group["weight_decay"] or None, None

    @staticmethod
    def update(
        w: Value,
        g: Value,
        moments: Moments,
        rate: Value,
        beta1: Value,
        beta2: Value,
        eps: Value,
        weight_decay: Term,
        kept: Term,
    ) -> tuple[Value, ...]:
        g = _penalized(g, w, weight_decay)
        m, v = _decayed(moments[0], beta1, g), _decayed_squares(moments[1], beta2, g)
        return (w if kept is None else kept * jit.flushed(w)) - rate * (m / (jit.sqrt(v) + eps)), m, v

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

    def __init__(
        self,
        params: Parameters | Groups,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _decay(self, group: Group) -> tuple[float | None, float | None]:
        return None, 1 - group["lr"] * group["weight_decay"]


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

    def numbers(self, group: Group, step: int) -> tuple[float | None, ...]:
        return group["lr"], group["alpha"], group["eps"], group["weight_decay"] or None, group["momentum"]

    @staticmethod
    def update(
        w: Value,
        g: Value,
        moments: Moments,
        lr: Value,
        alpha: Value,
        eps: Value,
        weight_decay: Term,
        momentum: Value,
    ) -> tuple[Value, ...]:
        g = _penalized(g, w, weight_decay)
        s = _decayed_squares(moments[0], alpha, g, 1 - alpha)
        direction = g / (jit.sqrt(s) + eps)
        if len(moments) == 1:
            return w - lr * direction, s
        v = _decayed(moments[1], momentum, direction)
        return w - lr * v, s, v
