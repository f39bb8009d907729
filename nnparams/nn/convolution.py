"""Layers that slide a window over images of shape `(batch, channels, height, width)`."""

import math
from typing import Any

import numpy as np

from nnparams import arguments
from nnparams.autodiff import masked, operation, raw
from nnparams.devices import Array
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn.inputs import InputError, in_working_precision, like
from nnparams.nn.layer import Layer
from nnparams.nn.module import Module
from nnparams.nn.patches import Pair, Window, map_patches
from nnparams.random import RngLike


def _filters(weight: Any, groups: int) -> Any:
    return weight.reshape(groups, len(weight) // groups, -1)


def _by_group(columns: Any, groups: int) -> Any:
    """`(..., patches)` as one matrix for each group."""
    return columns.reshape(groups, math.prod(columns.shape[:-1]) // groups, columns.shape[-1])


def _filter_forward(patches: Array, weight: Array, bias: Array | None, groups: int) -> Array:
    out = (_filters(weight, groups) @ _by_group(patches, groups)).reshape(len(weight), patches.shape[-1])
    if bias is not None:
        out += bias[:, None]
    return out


def _patches_rule(g: Any, z: Any, patches: Any, weight: Any, bias: Any, groups: int) -> Any:
    return (_filters(weight, groups).swapaxes(1, 2) @ _by_group(g, groups)).reshape(patches.shape)


def _weight_rule(g: Any, z: Any, patches: Any, weight: Any, bias: Any, groups: int) -> Any:
    # BLAS is up to twice as fast with the patches on the left.
    transposed = _by_group(patches, groups) @ _by_group(g, groups).swapaxes(1, 2)
    return transposed.swapaxes(1, 2).reshape(weight.shape)


_filter = operation(
    "conv2d",
    _filter_forward,
    _patches_rule,
    _weight_rule,
    lambda g, *_: g.sum(axis=1),
    reads=("weight", "patches", ""),
    private="patches",
)


@in_working_precision
def _convolve(x: Any, weight: Any, bias: Any, window: Window, groups: int) -> Any:
    return map_patches(x, window, 0, lambda patches: _filter(patches, weight, bias, groups))


class Conv2d(Layer):
    """Cross-correlation of each image with `out_channels` filters.

    Each size is an integer or `(height, width)`, and `padding` may be `"same"` or `"valid"`. `weight` is
    `(out_channels, in_channels // groups, *kernel_size)`. It and `bias` default to U(±1/√fan_in).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Pair,
        stride: int | Pair = (1, 1),
        padding: int | Pair | str = (0, 0),
        dilation: int | Pair = (1, 1),
        groups: int = 1,
        bias: bool = True,
        *,
        weight_init: InitializerLike = None,
        bias_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        self.in_channels = arguments.integer("in_channels", in_channels, 1)
        self.out_channels = arguments.integer("out_channels", out_channels, 1)
        self.kernel_size = arguments.pair("kernel_size", kernel_size)
        self.stride, self.dilation = arguments.pair("stride", stride), arguments.pair("dilation", dilation)
        self.groups = arguments.integer("groups", groups, 1)
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups={groups} does not divide both in_channels={in_channels} and "
                f"out_channels={out_channels}; use a common divisor"
            )
        self.padding: Any
        if isinstance(padding, str):
            self.padding = arguments.choice("padding", padding, ("same", "valid"))
        else:
            self.padding = arguments.pair("padding", padding, 0)
        if self.padding == "same" and self.stride != (1, 1):
            raise ValueError(f"padding='same' needs a stride of 1, not stride={stride!r}; give it in pixels")
        sizes = self.in_channels, self.out_channels, self.kernel_size, self.groups
        roles = layer_defaults.convolution(*sizes, bias=arguments.flag("bias", bias))
        self._create(roles, dtype, device, rng, weight=weight_init, bias=bias_init)

    def _window(self) -> Window:
        pixels = (0, 0) if isinstance(self.padding, str) else self.padding
        window = Window(self.kernel_size, self.stride, self.dilation, pixels, pixels)
        if self.padding != "same":
            return window
        height, width = window.extent(0), window.extent(1)
        return window._replace(before=((height - 1) // 2, (width - 1) // 2), after=(height // 2, width // 2))

    def forward(self, x: Any) -> Any:
        x = like(x, self.weight)
        if x.shape[-3:-2] != (self.in_channels,):
            raise InputError(
                f"the input has shape {x.shape}, but the weight has shape {self.weight.shape}; "
                f"give it (batch, {self.in_channels}, height, width)"
            )
        return _convolve(x, self.weight, self.bias, self._window(), self.groups)


def _first_largest_rule(g: Any, z: Any, patches: Any) -> Any:
    """As in PyTorch, the first of equal pixels takes the whole gradient."""
    chosen = ~(raw(patches) < raw(z)[:, None])  # unlike ==, this finds a pixel where the result is NaN
    taken = chosen[:, 0].copy()
    for pixel in range(1, chosen.shape[1]):
        candidates = chosen[:, pixel]
        np.greater(candidates, taken, out=candidates)
        taken |= candidates
    return masked(g[:, None], chosen)


_largest = operation(
    "max_pool2d", lambda patches: patches.max(axis=1), _first_largest_rule, reads="z patches"
)
_pool = in_working_precision(lambda x, window: map_patches(x, window, -math.inf, _largest))


class MaxPool2d(Module):
    """The largest value in each window. `stride` defaults to `kernel_size`."""

    def __init__(
        self,
        kernel_size: int | Pair,
        stride: int | Pair | None = None,
        padding: int | Pair = (0, 0),
        dilation: int | Pair = (1, 1),
    ) -> None:
        self.kernel_size = arguments.pair("kernel_size", kernel_size)
        self.stride = self.kernel_size if stride is None else arguments.pair("stride", stride)
        self.padding, self.dilation = (
            arguments.pair("padding", padding, 0),
            arguments.pair("dilation", dilation),
        )
        if any(2 * pixels > size for pixels, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"padding={padding!r} is over half of kernel_size={kernel_size!r}; use less")

    def forward(self, x: Any) -> Any:
        return _pool(x, Window(self.kernel_size, self.stride, self.dilation, self.padding, self.padding))
