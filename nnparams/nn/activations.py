"""Elementwise nonlinearities, as functions and as layers."""

import math
from typing import Any

from nnparams import arguments, jit
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn import fusing
from nnparams.nn.fusing import at_least, fused, normal_cdf, normal_pdf, where
from nnparams.nn.inputs import InputError, in_working_precision, like
from nnparams.nn.layer import Layer
from nnparams.nn.module import Module
from nnparams.random import RngLike

_APPROXIMATIONS = ("none", "tanh")
_SLOPE, _CUBIC = math.sqrt(8 / math.pi), 0.044715


def _gate(x: Any) -> Any:
    """GPT-2's stand-in for Φ: `(1 + tanh u) / 2` is `sigmoid(2u)`."""
    return fusing.sigmoid(_SLOPE * x * (1 + _CUBIC * x * x))


def _gated_gradient(g: Any, x: Any, gate: Any, slope: Any) -> Any:
    """Of `x × gate`, where the gate is a sigmoid whose argument has this slope."""
    return g * (gate + x * gate * (1 - gate) * slope)


_relu = fused("relu", lambda x: at_least(x, 0), lambda g, z: where(z > 0, g, 0))
_gelu = fused("gelu", lambda x: x * normal_cdf(x), lambda g, x: g * (normal_cdf(x) + x * normal_pdf(x)))
_gelu_by_tanh = fused(
    "gelu",
    lambda x: x * _gate(x),
    lambda g, x: _gated_gradient(g, x, _gate(x), _SLOPE * (1 + 3 * _CUBIC * x * x)),
)
_silu = fused(
    "silu", lambda x: x * fusing.sigmoid(x), lambda g, x: _gated_gradient(g, x, fusing.sigmoid(x), 1)
)
_tanh = in_working_precision(fused("tanh", lambda x: jit.tanh(x), lambda g, z: g * (1 - z * z)))
_threshold = in_working_precision(
    fused("threshold", lambda x, low: where(x <= low, 0, x), lambda g, x, low: where(x <= low, 0, g))
)
_leaky_relu = in_working_precision(
    fused(
        "leaky_relu",
        lambda x, slope: where(x > 0, x, x * slope),
        lambda g, x, slope: where(x > 0, g, g * slope),
        lambda g, x: where(x > 0, 0, x * g),
    )
)
_elu = in_working_precision(
    fused(
        "elu",
        lambda x, alpha: where(x > 0, x, jit.expm1(x) * alpha),
        lambda g, x, alpha: where(x > 0, g, g * alpha * fusing.exp(where(x > 0, 0, x))),
    )
)


@in_working_precision
def relu(x: Any, /) -> Any:
    """`max(x, 0)`, with a gradient of 0 at 0."""
    return _relu(x)


@in_working_precision
def sigmoid(x: Any, /) -> Any:
    """`1 / (1 + exp(−x))`."""
    return fusing.sigmoid(x)


@in_working_precision
def silu(x: Any, /) -> Any:
    """`x × sigmoid(x)`."""
    return _silu(x)


@in_working_precision
def gelu(x: Any, /, approximate: str = "none") -> Any:
    """`x Φ(x)` (Hendrycks and Gimpel 2016), or with `approximate="tanh"` the form that GPT-2 uses."""
    if approximate == "none" or arguments.choice("approximate", approximate, _APPROXIMATIONS) == "none":
        return _gelu(x)
    return _gelu_by_tanh(x)


class Sigmoid(Module):
    """`1 / (1 + exp(−x))`."""

    def forward(self, x: Any) -> Any:
        return sigmoid(x)


class SiLU(Module):
    """`x × sigmoid(x)`."""

    def forward(self, x: Any) -> Any:
        return silu(x)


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
