"""Layers that bring their input to mean 0 and variance 1, and then scale and shift it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import arguments, devices, dtypes
from nnparams.arguments import ShapeLike
from nnparams.autodiff import is_tracked, operation
from nnparams.autodiff.arrays import widen
from nnparams.devices import Array
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn.inputs import InputError, as_value, in_working_precision, like, moved
from nnparams.nn.layer import Layer
from nnparams.random import RngLike

Axes = tuple[int, ...]


def _mean(x: Any, axes: Axes) -> Any:
    return x.sum(axis=axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def _centre(x: Any, axes: Axes) -> tuple[Any, Any, Any]:
    """`x − mean`, the mean and the variance."""
    mean = _mean(x, axes)
    centred = x - mean
    return centred, mean, _mean(np.square(centred), axes)


def _standardize_forward(
    x: Array, axes: Axes, eps: float, observe: Callable[[Array, Array], None] | None
) -> tuple[Array, Array]:
    """`(x − mean) / √(variance + eps)` over `axes`. `observe` is shown the mean and the variance."""
    centred, mean, variance = _centre(x, axes)
    if observe is not None:
        observe(mean, variance)
    scale = 1 / np.sqrt(variance + eps)
    centred *= scale
    return centred, scale


def _standardize_rule(g: Any, z: Any, x: Any, axes: Axes, eps: float, _: Any, scale: Any) -> Any:
    if is_tracked(z):
        scale = 1 / np.sqrt(_centre(x, axes)[2] + eps)
    gradient = z * -_mean(g * z, axes)
    gradient += g
    gradient -= _mean(g, axes)
    gradient *= scale
    return gradient


_standardize = operation("standardize", _standardize_forward, _standardize_rule, reads="z x", saves=True)


def _affine_forward(x: Array, weight: Array, bias: Array | None) -> Array:
    out = x * weight
    if bias is not None:
        out += bias
    return out


_affine = operation(
    "affine",
    _affine_forward,
    lambda g, z, x, weight, _: g * weight,
    lambda g, z, x, *_: g * x,
    lambda g, *_: g,
    reads=("weight", "x", ""),
    private="x",
)


@in_working_precision
def _layer_norm(x: Any, weight: Any, bias: Any, axes: Axes, eps: float) -> Any:
    standard = _standardize(x, axes, eps, None)
    return standard if weight is None else _affine(standard, weight, bias)


class LayerNorm(Layer):
    """Normalizes over the last axes, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        weight_init: InitializerLike = None,
        bias_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        shape = self.normalized_shape = arguments.shape(normalized_shape)
        self.eps = arguments.non_negative("eps", eps)
        affine = self.elementwise_affine = arguments.flag("elementwise_affine", elementwise_affine)
        roles = layer_defaults.norm(shape, affine, arguments.flag("bias", bias))
        self._create(roles, dtype, device, rng, weight=weight_init, bias=bias_init)

    def forward(self, x: Any) -> Any:
        x = as_value(x) if self.weight is None else like(x, self.weight)
        first = x.ndim - len(self.normalized_shape)
        if x.shape[first:] != self.normalized_shape:
            raise InputError(f"the input has shape {x.shape}; its last axes must be {self.normalized_shape}")
        return _layer_norm(x, self.weight, self.bias, tuple(range(first, x.ndim)), self.eps)


@in_working_precision
def _batch_norm(x: Any, layer: "BatchNorm") -> Any:
    per_channel = (layer.num_features,) + (1,) * (x.ndim - 2)
    if layer.training:
        count = x.size // layer.num_features
        if count < 2:
            raise InputError(
                f"the input has shape {x.shape}, but training needs two or more values for each channel; "
                "use a larger batch, or call .eval()"
            )

        def track(mean: Array, variance: Array) -> None:
            layer._track(mean.ravel(), variance.ravel() * (count / (count - 1)))

        standard = _standardize(x, (0, *range(2, x.ndim)), layer.eps, track)
    else:
        scale = 1 / np.sqrt(layer.running_var.data.reshape(per_channel) + layer.eps)
        standard = (x - layer.running_mean.data.reshape(per_channel)) * scale
    if layer.weight is None:
        return standard
    return _affine(standard, widen(layer.weight).reshape(per_channel), widen(layer.bias).reshape(per_channel))


class BatchNorm(Layer):
    """Normalizes each channel of `(batch, num_features, ...)`: PyTorch's BatchNorm1d, 2d and 3d.

    In training it uses the batch's statistics, and moves the running ones towards them by `momentum`,
    or with `None` keeps their plain average. In evaluation it uses the running ones.
    """

    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        *,
        weight_init: InitializerLike = None,
        bias_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        self.num_features = arguments.integer("num_features", num_features, 1)
        self.eps = arguments.non_negative("eps", eps)
        self.momentum = None if momentum is None else arguments.fraction("momentum", momentum)
        self.affine = arguments.flag("affine", affine)
        shape = (self.num_features,)
        roles = layer_defaults.norm(shape, self.affine)
        self._create(roles, dtype, device, rng, weight=weight_init, bias=bias_init)
        wide = dtypes.working(dtypes.resolve(dtype))  # small steps would round away in half precision
        self.register_buffer("running_mean", np.zeros(shape, wide))
        self.register_buffer("running_var", np.ones(shape, wide))
        self.register_buffer("num_batches_tracked", np.zeros((), np.int64))
        self.to(devices.resolve(device))

    def _track(self, mean: Array, variance: Array) -> None:
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked.item() if self.momentum is None else self.momentum
        self.running_mean += share * (mean - self.running_mean.data)
        self.running_var += share * (variance - self.running_var.data)

    def forward(self, x: Any) -> Any:
        x = moved(x, self.running_mean.device) if self.weight is None else like(x, self.weight)
        if x.shape[1:2] != (self.num_features,):
            raise InputError(
                f"the input has shape {x.shape}, but the statistics have shape {self.running_mean.shape}; "
                f"give it (batch, {self.num_features}, ...)"
            )
        return _batch_norm(x, self)
