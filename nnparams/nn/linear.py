"""The fully connected layer, and the layer that flattens its input."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nnparams import arguments
from nnparams.autodiff import operation, raw
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.jit.arithmetic import row_sums
from nnparams.jit.products import product
from nnparams.nn.inputs import InputError, as_value, in_working_precision, like
from nnparams.nn.layer import Layer
from nnparams.nn.module import Module
from nnparams.random import RngLike

_FEWEST_FOR_KERNEL = 1 << 14  # elements


def column_sums(g: Any) -> Any:
    """The gradient of a bias."""
    if type(g) is not np.ndarray:
        return g.sum(axis=0)
    return np.add.reduce(g) if g.size < _FEWEST_FOR_KERNEL else row_sums(g, axis=0)[0]


def _input_rule(g: Any, z: Any, x: Any, weight: Any, bias: Any) -> Any:
    # The gradient takes the input's memory order, which after a convolution has the batch last.
    return product(g, weight) if raw(x).flags.c_contiguous else product(weight.T, g.T).T


_linear = in_working_precision(
    operation(
        "linear",
        lambda x, weight, bias: product(x, weight.T, bias),
        _input_rule,
        lambda g, z, x, *_: product(g.T, x),
        lambda g, *_: column_sums(g),
        reads=("weight", "x", ""),
    )
)


def linear(x: Any, weight: Any, bias: Any) -> Any:
    """`x @ weight.T + bias`, as one matrix product whatever the rank of `x`."""
    if x.ndim == 2:
        return _linear(x, weight, bias)
    *outer, inputs = x.shape
    return _linear(x.reshape(math.prod(outer), inputs), weight, bias).reshape(*outer, len(weight))


class Linear(Layer):
    """`x @ weight.T + bias`, from `(..., in_features)` to `(..., out_features)`.

    `weight` is `(out_features, in_features)`. It and `bias` default to U(±1/√in_features).
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        weight_init: InitializerLike = None,
        bias_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        self.in_features = arguments.integer("in_features", in_features, 0)
        self.out_features = arguments.integer("out_features", out_features, 0)
        roles = layer_defaults.linear(self.in_features, self.out_features, arguments.flag("bias", bias))
        self._create(roles, dtype, device, rng, weight=weight_init, bias=bias_init)

    def forward(self, x: Any) -> Any:
        x = like(x, self.weight)
        shape, (outputs, inputs) = x.shape, self.weight.shape
        if shape[-1:] != (inputs,):
            raise InputError(
                f"the input has shape {shape}, but the weight has shape {(outputs, inputs)}; "
                f"the input's last axis must have size {inputs}"
            )
        return linear(x, self.weight, self.bias)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = arguments.integer("start_dim", start_dim)
        self.end_dim = arguments.integer("end_dim", end_dim)

    def forward(self, x: Any) -> Any:
        x = as_value(x)
        shape = x.shape
        start = normalize_axis_index(self.start_dim, len(shape), "start_dim")
        stop = normalize_axis_index(self.end_dim, len(shape), "end_dim") + 1
        if start >= stop:
            raise InputError(f"start_dim comes after end_dim in an input of shape {shape}; swap them")
        return x.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])
