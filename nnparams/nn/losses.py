"""Losses. Each takes `reduction="mean"`, `"sum"` or `"none"`, and brings its target to the prediction."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nnparams import arguments, devices, jit
from nnparams.autodiff import operation, raw
from nnparams.autodiff.arrays import spread
from nnparams.nn.fusing import at_least, exp, fused, log, sigmoid, where
from nnparams.nn.inputs import as_value, checked_indices, in_working_precision, like
from nnparams.nn.probabilities import log_normalizer, log_softmax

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


def _sign(x: Any) -> Any:
    return where(x > 0, 1, where(x < 0, -1, x * 0))


_squared_error = fused(
    "mse_loss",
    lambda x, target: (x - target) * (x - target),
    lambda g, x, target: 2 * (x - target) * g,
    lambda g, x, target: 2 * (target - x) * g,
)
_absolute_error = fused(
    "l1_loss",
    lambda x, target: abs(x - target),
    lambda g, x, target: where(x == target, 0, g) * _sign(x - target),
    lambda g, x, target: where(x == target, 0, g) * _sign(target - x),
)


@in_working_precision
def mse_loss(prediction: Any, /, target: Any, *, reduction: str = "mean") -> Any:
    """`(prediction − target)²`."""
    return _reduced(_squared_error(prediction, _matching(target, prediction)), reduction, prediction.size)


@in_working_precision
def l1_loss(prediction: Any, /, target: Any, *, reduction: str = "mean") -> Any:
    """`|prediction − target|`."""
    return _reduced(_absolute_error(prediction, _matching(target, prediction)), reduction, prediction.size)


def _floored_log(p: Any) -> Any:
    return at_least(log(p), -100)


_binary = fused(
    "binary_cross_entropy",
    lambda p, target: (target - 1) * at_least(jit.log1p(-p), -100) - target * _floored_log(p),
    lambda g, p, target: g * (p - target) / at_least(p * (1 - p), 1e-12),
    lambda g, p: g * (_floored_log(1 - p) - _floored_log(p)),
)


def _logistic_loss(x: Any, target: Any) -> Any:
    slope = where(x > 0, 1 - target, -target)
    return where(slope == 0, 0, slope * x) + jit.log1p(exp(-abs(x)))  # a sure, right answer costs nothing


_binary_with_logits = fused(
    "binary_cross_entropy_with_logits",
    _logistic_loss,
    lambda g, x, target: g * (sigmoid(x) - target),
    lambda g, x: -g * x,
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


def _counted(x: Any, label: Any, ignored: Any) -> Any:
    """An ignored row may hold anything, and must not give 0 × NaN."""
    return x if ignored is None else where(label == ignored, 0, x)


def _surprise(
    x: Any, label: Any, column: Any, ignored: Any, smoothing: Any, each: Any, top: Any, rest: Any
) -> Any:
    loss = rest - jit.row_sum(where(column == label, x - top, 0))
    if smoothing is not None:
        loss = (1 - smoothing) * loss + smoothing * rest - each * jit.row_sum(x - top)
    return _counted(loss, label, ignored)


def _surprise_gradient(
    g: Any, x: Any, label: Any, column: Any, ignored: Any, smoothing: Any, each: Any, top: Any, rest: Any
) -> Any:
    p = exp(_counted(x, label, ignored) - top - rest) - each
    return _counted(
        g * where(column == label, p - (1 if smoothing is None else 1 - smoothing), p), label, ignored
    )


_surprises = fused(
    "cross_entropy",
    _surprise,
    _surprise_gradient,
    rows=True,
    saves=("top rest", lambda x, label, ignored: log_normalizer(_counted(x, label, ignored))),
    private="label",
)


@in_working_precision
def cross_entropy(
    logits: Any,
    /,
    target: Any,
    *,
    axis: int = 1,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """`−log softmax(logits)[target]`, with the classes along `axis`.

    `target` holds integer labels, in the logits' shape less that axis, or probabilities, in their whole
    shape. Labels equal to `ignore_index` cost nothing, and do not count towards the mean.
    `label_smoothing` is the share of the target that is spread evenly over all the classes.
    """
    target, smoothing = as_value(target), arguments.fraction("label_smoothing", label_smoothing)
    axis = 0 if logits.ndim == 1 else normalize_axis_index(axis, logits.ndim)
    classes, shape = logits.shape[axis], logits.shape[:axis] + logits.shape[axis + 1 :]
    each = smoothing / max(classes, 1)
    if target.shape == logits.shape:
        if classes == 1:
            raise ValueError(
                f"logits of shape {logits.shape} have one class on axis={axis}, so the loss is always 0; "
                "give a logit for each class, or use binary_cross_entropy_with_logits"
            )
        target = like(target, logits)
        # A mixture of probabilities may round to just over 1.
        _check_probabilities("target", target, f"labels need the shape {shape}", slack=0.01)
        if smoothing:
            target = target * (1 - smoothing) + each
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
    labels = checked_indices("target", target, classes, devices.device_of(raw(logits)), ignore_index)
    ignored = 0 if ignore_index is None else int(np.count_nonzero(labels == ignore_index))
    labels = labels.reshape(*shape[:axis], 1, *shape[axis:])
    losses = _surprises(logits, labels, jit.indices(axis), ignore_index, smoothing or None, each, axis)
    reduced = _reduced(losses, reduction, labels.size - ignored)
    return reduced.reshape(shape) if reduced is losses else reduced
