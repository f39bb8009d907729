"""Losses. Each takes `reduction="mean"`, `"sum"` or `"none"`, and brings its target to the prediction."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nnparams import arguments, devices
from nnparams.autodiff import operation, raw
from nnparams.autodiff.arrays import spread
from nnparams.devices import Array
from nnparams.nn.activations import sigmoid
from nnparams.nn.inputs import as_value, checked_indices, in_working_precision, like
from nnparams.nn.probabilities import log_softmax, shifted, softmax

_REDUCTIONS = ("mean", "sum", "none")

_total = operation(
    "sum",
    lambda losses, divisor: losses.sum() / divisor,
    lambda g, z, losses, divisor: spread(g / divisor, losses.shape),
    reads="",
)


def _reduced(losses: Any, reduction: str, count: int) -> Any:
    if reduction not in _REDUCTIONS:
        reduction = arguments.choice("reduction", reduction, _REDUCTIONS)
    if reduction == "none":
        return losses
    return _total(losses, max(count, 1) if reduction == "mean" else 1)


def _matching(target: Any, prediction: Any) -> Any:
    target = like(target, prediction)
    if target.ndim and target.shape != prediction.shape:
        raise ValueError(
            f"target has shape {target.shape}, but the prediction has shape {prediction.shape}; "
            "reshape one to match, since broadcasting would compare the wrong pairs"
        )
    return target


@in_working_precision
def mse_loss(prediction: Any, /, target: Any, *, reduction: str = "mean") -> Any:
    """`(prediction − target)²`."""
    return _reduced(np.square(prediction - _matching(target, prediction)), reduction, prediction.size)


@in_working_precision
def l1_loss(prediction: Any, /, target: Any, *, reduction: str = "mean") -> Any:
    """`|prediction − target|`."""
    return _reduced(abs(prediction - _matching(target, prediction)), reduction, prediction.size)


def _floored_log(p: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(p), -100)


def _binary_forward(p: Array, target: Array) -> Array:
    with np.errstate(divide="ignore"):
        return (target - 1) * np.maximum(np.log1p(-p), -100) - target * _floored_log(p)


_binary = operation(
    "binary_cross_entropy",
    _binary_forward,
    lambda g, z, p, target: g * (p - target) / np.maximum(p * (1 - p), 1e-12),
    lambda g, z, p, target: g * (_floored_log(1 - p) - _floored_log(p)),
    reads=("p target", "p"),
)
_binary_with_logits = operation(
    "binary_cross_entropy_with_logits",
    lambda x, target: np.maximum(x, 0) - x * target + np.log1p(np.exp(-abs(x))),
    lambda g, z, x, target: g * (sigmoid(x) - target),
    lambda g, z, x, target: -g * x,
    reads=("x target", "x"),
)


def _check_probabilities(name: str, values: Any, fix: str, slack: float = 0) -> None:
    values = raw(values)
    outside = (values < -slack) | (values > 1 + slack)
    if outside.any():
        raise ValueError(f"{name} holds {float(values[outside][0]):g}, which is not from 0 to 1; {fix}")


def _binary_target(target: Any, prediction: Any) -> Any:
    target = _matching(target, prediction)
    _check_probabilities("target", target, "label the two classes 0 and 1")
    return target


@in_working_precision
def binary_cross_entropy(probabilities: Any, /, target: Any, *, reduction: str = "mean") -> Any:
    """`−target log p − (1 − target) log(1 − p)`. Each logarithm stops at −100, so 0 and 1 are safe."""
    _check_probabilities("probabilities", probabilities, "for logits, use binary_cross_entropy_with_logits")
    losses = _binary(probabilities, _binary_target(target, probabilities))
    return _reduced(losses, reduction, losses.size)


@in_working_precision
def binary_cross_entropy_with_logits(logits: Any, /, target: Any, *, reduction: str = "mean") -> Any:
    """`binary_cross_entropy(sigmoid(logits), target)`, exact however large the logits are."""
    return _reduced(_binary_with_logits(logits, _binary_target(target, logits)), reduction, logits.size)


def _surprises_forward(logits: Array, labels: Array) -> tuple[Any, ...]:
    """`−log softmax(logits)[label]` for each row, and what the backward pass reuses."""
    picked = devices.array_module(labels).arange(len(labels)), labels
    lowered = shifted(logits, 1)
    chosen = lowered[picked]
    exponentials = np.exp(lowered, out=lowered)
    totals = exponentials.sum(axis=1)
    return np.log(totals) - chosen, picked, exponentials, totals


def _surprises_rule(
    g: Any, z: Any, logits: Any, labels: Array, picked: Any, exponentials: Array, _: Any
) -> Any:
    one_hot = np.zeros_like(exponentials)
    one_hot[picked] = 1
    return (softmax(logits) - one_hot) * g[:, None]


def _surprises_fused(
    wanted: Any, g: Array, z: Any, logits: Any, labels: Array, picked: Any, exponentials: Array, totals: Array
) -> tuple[Array]:
    gradient = exponentials * (g / totals)[:, None]
    gradient[picked] -= g
    return (gradient,)


_surprises = operation(
    "cross_entropy", _surprises_forward, _surprises_rule, reads="logits", saves=True, fused=_surprises_fused
)


@in_working_precision
def cross_entropy(
    logits: Any, /, target: Any, *, axis: int = 1, ignore_index: int | None = -100, reduction: str = "mean"
) -> Any:
    """`−log softmax(logits)[target]`, with the classes along `axis`.

    `target` holds integer labels, in the logits' shape less that axis, or probabilities, in their whole
    shape. Labels equal to `ignore_index` cost nothing, and do not count towards the mean.
    """
    target = as_value(target)
    axis = 0 if logits.ndim == 1 else normalize_axis_index(axis, logits.ndim)
    classes, shape = logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :]
    if target.shape == logits.shape:
        if classes == 1:
            raise ValueError(
                f"logits of shape {logits.shape} have one class on axis={axis}, so the loss is always 0; "
                "give a logit for each class, or use binary_cross_entropy_with_logits"
            )
        target = like(target, logits)
        # A mixture of probabilities may round to just over 1.
        _check_probabilities("target", target, f"labels need the shape {shape}", slack=0.01)
        logs = log_softmax(logits, axis)
        logs = np.where((target == 0) & np.isinf(logs), 0, logs)  # a masked class must not give 0 × ∞
        return _reduced(-(logs * target).sum(axis=axis), reduction, math.prod(shape))
    if target.shape != shape:
        raise ValueError(
            f"target has shape {target.shape}, but logits of shape {logits.shape} "
            f"with the classes on axis={axis} need labels of shape {shape}; reshape them, or set axis"
        )
    if ignore_index is not None:
        ignore_index = arguments.integer("ignore_index", ignore_index)
    labels = checked_indices("target", target, classes, devices.device_of(raw(logits)), ignore_index).ravel()
    if (logits.ndim, axis) != (2, 1):
        logits = np.moveaxis(logits, axis, -1).reshape(labels.size, classes)
    ignored = 0 if ignore_index is None else int(np.count_nonzero(labels == ignore_index))
    if ignored:
        counted = labels != ignore_index
        if not np.isfinite(raw(logits).max(axis=1)).all():  # an ignored row must not give 0 × NaN
            logits = np.where(counted[:, None], logits, 0)
        losses = np.where(counted, _surprises(logits, labels * counted), 0)
    else:
        losses = _surprises(logits, labels)
    return _reduced(losses if len(shape) == 1 else losses.reshape(shape), reduction, labels.size - ignored)
