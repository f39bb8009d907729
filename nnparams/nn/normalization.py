"""Layers that bring their input to mean 0 and variance 1, and then scale and shift it."""

import math
from typing import Any

import numpy as np

from nnparams import arguments, devices, dtypes
from nnparams.arguments import ShapeLike
from nnparams.autodiff import Variable
from nnparams.autodiff.arrays import cast, widen
from nnparams.devices import Array
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn.fusing import fused, row_mean, sqrt
from nnparams.nn.inputs import InputError, as_value, in_working_precision, like, moved
from nnparams.nn.layer import Layer
from nnparams.random import RngLike


def _statistics(x: Any, eps: Any) -> tuple[Any, Any, Any]:
    mean = row_mean(x)
    variance = row_mean((x - mean) * (x - mean))
    return mean, variance, 1 / sqrt(variance + eps)


def _affine(x: Any, weight: Any, bias: Any = None) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _input_gradient(g: Any, x: Any, weight: Any, mean: Any, scale: Any) -> Any:
    g, standard = _affine(g, weight), (x - mean) * scale
    return (g - row_mean(g) - standard * row_mean(g * standard)) * scale


def _rms_gradient(g: Any, x: Any, weight: Any, scale: Any) -> Any:
    g, standard = _affine(g, weight), x * scale
    return (g - standard * row_mean(g * standard)) * scale


_AFFINE_GRADIENTS = lambda g, x, mean, scale: g * ((x - mean) * scale), lambda g: g
_standardize = fused(
    "normalization",
    lambda x, weight, bias, eps, mean, variance, scale: _affine((x - mean) * scale, weight, bias),
    _input_gradient,
    *_AFFINE_GRADIENTS,
    rows=True,
    saves=("mean variance scale", _statistics),
)
_standardize_by = fused(
    "normalization",
    lambda x, weight, bias, mean, scale: _affine((x - mean) * scale, weight, bias),
    lambda g, weight, scale: _affine(g, weight) * scale,
    *_AFFINE_GRADIENTS,
)
_layer_norm = in_working_precision(_standardize)
_rms_norm = in_working_precision(
    fused(
        "rms_norm",
        lambda x, weight, eps, scale: _affine(x * scale, weight),
        _rms_gradient,
        lambda g, x, scale: g * (x * scale),
        rows=True,
        saves=("scale", lambda x, eps: (1 / sqrt(row_mean(x * x) + eps),)),
    )
)


def _last_axes(x: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    first = x.ndim - len(shape)
    if x.shape[first:] != shape:
        raise InputError(f"the input has shape {x.shape}; its last axes must be {shape}")
    return tuple(range(first, x.ndim))


def _shaped(layer: Layer, shape: tuple[int, ...]) -> list[Any]:
    """The weight and the bias, in working precision."""
    return [None if x is None else widen(x).reshape(shape) for x in (layer.weight, layer.bias)]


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
        return _layer_norm(x, self.weight, self.bias, self.eps, _last_axes(x, self.normalized_shape))


class RMSNorm(Layer):
    """Divides by the root mean square of the last axes. `eps=None` is the working dtype's epsilon."""

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        weight_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        self.normalized_shape = arguments.shape(normalized_shape)
        self.eps = None if eps is None else arguments.non_negative("eps", eps)
        self.elementwise_affine = arguments.flag("elementwise_affine", elementwise_affine)
        roles = layer_defaults.norm(self.normalized_shape, self.elementwise_affine, False)
        self._create(roles, dtype, device, rng, weight=weight_init)

    def forward(self, x: Any) -> Any:
        x = as_value(x) if self.weight is None else like(x, self.weight)
        epsilon = 2.0**-52 if x.dtype == dtypes.FLOAT64 else 2.0**-23
        eps = epsilon if self.eps is None else self.eps
        return _rms_norm(x, self.weight, eps, _last_axes(x, self.normalized_shape))


@in_working_precision
def _group_norm(x: Any, layer: "GroupNorm") -> Any:
    groups = layer.num_groups, layer.num_channels // layer.num_groups
    grouped = x.reshape(len(x), *groups, math.prod(x.shape[2:]))
    return _standardize(grouped, *_shaped(layer, (*groups, 1)), layer.eps, (2, 3)).reshape(x.shape)


class GroupNorm(Layer):
    """Normalizes each group of channels in each item of `(batch, num_channels, ...)`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        weight_init: InitializerLike = None,
        bias_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        self.num_groups = arguments.integer("num_groups", num_groups, 1)
        self.num_channels = arguments.integer("num_channels", num_channels, 1)
        if self.num_channels % self.num_groups:
            raise ValueError(
                f"num_groups={num_groups} does not divide num_channels={num_channels}; pick a divisor"
            )
        self.eps = arguments.non_negative("eps", eps)
        self.affine = arguments.flag("affine", affine)
        roles = layer_defaults.norm((self.num_channels,), self.affine)
        self._create(roles, dtype, device, rng, weight=weight_init, bias=bias_init)

    def forward(self, x: Any) -> Any:
        x = as_value(x) if self.weight is None else like(x, self.weight)
        if x.shape[1:2] != (self.num_channels,):
            raise InputError(f"the input has shape {x.shape}; give it (batch, {self.num_channels}, ...)")
        return _group_norm(x, self)


@in_working_precision
def _batch_norm(x: Any, layer: "BatchNorm") -> Any:
    per_channel = (layer.num_features,) + (1,) * (x.ndim - 2)
    affine = _shaped(layer, per_channel)
    if layer.training:
        count = x.size // layer.num_features
        if count < 2:
            raise InputError(
                f"the input has shape {x.shape}, but training needs two or more values for each channel; "
                "use a larger batch, or call .eval()"
            )

        def track(mean: Array, variance: Array, _: Array) -> None:
            layer._track(mean.ravel(), variance.ravel() * (count / (count - 1)))

        return _standardize(x, *affine, layer.eps, (0, *range(2, x.ndim)), track)
    mean, variance = (
        cast(b.data, x.dtype).reshape(per_channel) for b in (layer.running_mean, layer.running_var)
    )
    return _standardize_by(x, *affine, mean, 1 / np.sqrt(variance + layer.eps))


class BatchNorm(Layer):
    """Normalizes each channel of `(batch, num_features, ...)`: PyTorch's BatchNorm1d, 2d and 3d.

    In training it uses the batch's statistics, and moves the running ones towards them by `momentum`,
    or with `None` keeps their plain average. In evaluation it uses the running ones.
    """

    running_mean: Variable
    running_var: Variable
    num_batches_tracked: Variable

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
