"""From logits to probabilities, with the largest logit taken out first so that nothing overflows."""

from typing import Any

import numpy as np

from nnparams.autodiff import masked, operation, raw
from nnparams.devices import Array
from nnparams.nn.inputs import in_working_precision


def shifted(x: Array, axis: Any) -> Array:
    return x - x.max(axis=axis, keepdims=True)


def _softmax_forward(x: Array, axis: Any) -> Array:
    out = np.exp(shifted(x, axis))
    out /= out.sum(axis=axis, keepdims=True)
    return out


def _softmax_rule(g: Any, z: Any, x: Any, axis: Any) -> Any:
    g = masked(g, z != 0)
    gradient = g - (g * z).sum(axis=axis, keepdims=True)
    gradient *= z
    return gradient


def _log_softmax_forward(x: Array, axis: Any) -> Array:
    out = shifted(x, axis)
    out -= np.log(np.exp(out).sum(axis=axis, keepdims=True))
    return out


_softmax = operation("softmax", _softmax_forward, _softmax_rule, reads="z")
_log_softmax = operation(
    "log_softmax",
    _log_softmax_forward,
    lambda g, z, x, axis: g - np.exp(z) * g.sum(axis=axis, keepdims=True),
    reads="z",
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
    largest = raw(x).max(axis=axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    with np.errstate(divide="ignore", over="ignore"):  # either infinity is then the right result
        total = np.log(np.exp(x - shift).sum(axis=axis, keepdims=True)) + shift
    return total if keepdims else total.squeeze(axis)
