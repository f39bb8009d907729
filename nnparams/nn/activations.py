"""Elementwise nonlinearities, as functions and as layers."""

import math
from typing import Any

import numpy as np

from nnparams import arguments
from nnparams.autodiff import masked, operation
from nnparams.devices import Array
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn.inputs import InputError, in_working_precision, like
from nnparams.nn.layer import Layer
from nnparams.nn.module import Module
from nnparams.nn.normal_cdf import normal_cdf
from nnparams.random import RngLike

_APPROXIMATIONS = ("none", "tanh")
_WORTH_ZEROS = 8192  # elements


def _sigmoid_forward(x: Array) -> Array:
    with np.errstate(over="ignore"):  # 1 / ∞ is the right 0
        return 1 / (np.exp(-x) + 1)


def _relu_forward(x: Array) -> Array:
    if type(x) is not np.ndarray or x.size < _WORTH_ZEROS:
        return np.maximum(x, 0)
    zeros = np.zeros_like(x)  # NumPy vectorises `maximum` between arrays, but not against a scalar
    return np.maximum(x, zeros, out=zeros)


_relu = operation("relu", _relu_forward, lambda g, z, x: masked(g, z > 0), reads="z")
_sigmoid = operation("sigmoid", _sigmoid_forward, lambda g, z, x: (1 - z) * z * g, reads="z")
_tanh = in_working_precision(np.tanh)
_threshold = in_working_precision(lambda x, threshold: np.where(x <= threshold, 0, x))
_leaky_relu = in_working_precision(
    operation(
        "leaky_relu",
        lambda x, slope: np.minimum(x, 0) * slope + np.maximum(x, 0),
        lambda g, z, x, slope: np.where(x > 0, g, g * slope),
        lambda g, z, x, slope: np.minimum(x, 0) * g,
        reads=("x slope", "x"),
    )
)
_elu = in_working_precision(
    operation(
        "elu",
        lambda x, alpha: np.expm1(np.minimum(x, 0)) * alpha + np.maximum(x, 0),
        lambda g, z, x, alpha: np.where(x > 0, g, (z + alpha) * g),
    )
)


@in_working_precision
def relu(x: Any, /) -> Any:
    """`max(x, 0)`, with a gradient of 0 at 0."""
    return _relu(x)


@in_working_precision
def sigmoid(x: Any, /) -> Any:
    """`1 / (1 + exp(−x))`."""
    return _sigmoid(x)


@in_working_precision
def gelu(x: Any, /, approximate: str = "none") -> Any:
    """`x Φ(x)` (Hendrycks and Gimpel 2016), or with `approximate="tanh"` the form that GPT-2 uses."""
    if approximate == "none" or arguments.choice("approximate", approximate, _APPROXIMATIONS) == "none":
        return x * normal_cdf(x)
    return x * _sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


class Sigmoid(Module):
    """`1 / (1 + exp(−x))`."""

    def forward(self, x: Any) -> Any:
        return sigmoid(x)


class Tanh(Module):
    """`tanh(x)`."""

    def forward(self, x: Any) -> Any:
        return _tanh(x)


class ReLU(Module):
    """`max(x, 0)`."""

    def forward(self, x: Any) -> Any:
        return relu(x)


class LeakyReLU(Module):
    """`x` above 0, and `negative_slope × x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = arguments.real("negative_slope", negative_slope)

    def forward(self, x: Any) -> Any:
        return _leaky_relu(x, self.negative_slope) if self.negative_slope else relu(x)


class PReLU(Layer):
    """A leaky ReLU that learns its slope: one in all, or one for each channel (axis 1)."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        *,
        weight_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        self.num_parameters = arguments.integer("num_parameters", num_parameters, 1)
        self.init = arguments.real("init", init)
        roles = layer_defaults.prelu(self.num_parameters, self.init)
        self._create(roles, dtype, device, rng, weight=weight_init)

    def forward(self, x: Any) -> Any:
        x = like(x, self.weight)
        if self.num_parameters == 1:
            return _leaky_relu(x, self.weight.reshape(()))
        if x.shape[1:2] != self.weight.shape:
            raise InputError(
                f"the input has shape {x.shape}, but the weight has shape {self.weight.shape}; "
                f"give it (batch, {self.num_parameters}, ...)"
            )
        return _leaky_relu(x, self.weight.reshape(self.weight.shape + (1,) * (x.ndim - 2)))


class ELU(Module):
    """`x` above 0, and `alpha × (exp(x) − 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = arguments.real("alpha", alpha)

    def forward(self, x: Any) -> Any:
        return _elu(x, self.alpha)


class ThresholdReLU(Module):
    """`x` above `threshold`, and 0 elsewhere: PyTorch's `Threshold(threshold, 0)`."""

    def __init__(self, threshold: float = 1.0) -> None:
        self.threshold = arguments.real("threshold", threshold)

    def forward(self, x: Any) -> Any:
        return _threshold(x, self.threshold)


class GELU(Module):
    """`x Φ(x)`; see `gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = arguments.choice("approximate", approximate, _APPROXIMATIONS)

    def forward(self, x: Any) -> Any:
        return gelu(x, self.approximate)
