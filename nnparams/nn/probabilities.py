"""From logits to probabilities, with the largest logit taken out first so that nothing overflows."""

import math
from typing import Any

from nnparams.nn.fusing import exp, fused, log, over_last_axis, row_max, row_sum, where
from nnparams.nn.inputs import in_working_precision


def log_normalizer(x: Any) -> tuple[Any, Any]:
    """A row's `logsumexp` in two terms, since a large first would round the second away."""
    top = row_max(x)
    top = where(abs(top) < math.inf, top, 0)
    return top, log(row_sum(exp(x - top)))


def _softmax_gradient(g: Any, z: Any) -> Any:
    g = where(z != 0, g, 0)  # a masked class must not give 0 × ∞
    return (g - row_sum(g * z)) * z


def _probabilities(x: Any) -> Any:
    e = exp(x - row_max(x))
    return e * (1 / row_sum(e))


def _logs(x: Any) -> Any:
    top, rest = log_normalizer(x)
    return x - top - rest


softmax_gradient = over_last_axis(_softmax_gradient)
_softmax = fused("softmax", _probabilities, _softmax_gradient, rows=True)
_log_softmax = fused("log_softmax", _logs, lambda g, z: g - exp(z) * row_sum(g), rows=True)
_logsumexp = fused(
    "logsumexp",
    lambda x, top, rest: top + rest,
    lambda g, x, top, rest: g * exp(x - top - rest),
    rows=True,
    saves=("top rest", log_normalizer),
)


@in_working_precision
def softmax(x: Any, /, axis: int = -1) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`. A logit of −∞ gets a probability of 0."""
    return _softmax(x, axis)


@in_working_precision
def log_softmax(x: Any, /, axis: int = -1) -> Any:
    """`x − logsumexp(x)` along `axis`."""
    return _log_softmax(x, axis)


@in_working_precision
def logsumexp(x: Any, /, axis: int | tuple[int, ...] | None = -1, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))` along `axis`."""
    total = _logsumexp(x, axis)
    return total if keepdims else total.squeeze(axis)
