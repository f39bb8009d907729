"""Layers that slide filters over images, `(batch, channels, height, width)`, or along sequences."""

from typing import Any

from nnparams import arguments
from nnparams.arguments import Shape
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn.inputs import InputError, in_working_precision, like
from nnparams.nn.layer import Layer
from nnparams.nn.sliding import products
from nnparams.nn.sliding.windows import AXIS_NAMES, Pair, Stencil, as_batch, extent, window_over
from nnparams.random import RngLike


def _pair(sizes: Shape, height: int) -> Pair:
    """A sequence is an image of one row."""
    return sizes[0] if len(sizes) == 2 else height, sizes[-1]


class _Convolution(Layer):
    _axes = 2
    _transposed = False
    _product = staticmethod(in_working_precision(products.convolve))

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Shape,
        stride: int | Shape = (1, 1),
        padding: int | Shape | str = (0, 0),
        dilation: int | Shape = (1, 1),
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
        self.kernel_size = self._sizes("kernel_size", kernel_size)
        self.stride, self.dilation = self._sizes("stride", stride), self._sizes("dilation", dilation)
        self.groups = arguments.integer("groups", groups, 1)
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups={groups} does not divide both in_channels={in_channels} and "
                f"out_channels={out_channels}; use a common divisor"
            )
        self.padding: Any
        if isinstance(padding, str) and not self._transposed:
            self.padding = arguments.choice("padding", padding, ("same", "valid"))
        else:
            self.padding = self._sizes("padding", padding, 0)
        if self.padding == "same" and max(self.stride) > 1:
            raise ValueError(f"padding='same' needs a stride of 1, not stride={stride!r}; give it in pixels")
        sizes = self.in_channels, self.out_channels, self.kernel_size, self.groups
        roles = layer_defaults.convolution(*sizes, self._transposed, arguments.flag("bias", bias))
        self._create(roles, dtype, device, rng, weight=weight_init, bias=bias_init)

    def _sizes(self, name: str, value: Any, least: int = 1) -> Shape:
        if self._axes == 2:
            return arguments.pair(name, value, least)
        is_wrapped = arguments.is_sequence(value) and len(value) == 1
        return (arguments.integer(name, value[0] if is_wrapped else value, least),)

    def _window(self, images: Any) -> Stencil:
        size, dilation = _pair(self.kernel_size, 1), _pair(self.dilation, 1)
        before = after = (0, 0) if isinstance(self.padding, str) else _pair(self.padding, 0)
        if self.padding == "same":
            height, width = map(extent, size, dilation)
            before, after = ((height - 1) // 2, (width - 1) // 2), (height // 2, width // 2)
        return window_over(images, size, _pair(self.stride, 1), dilation, before, after)

    def forward(self, x: Any) -> Any:
        x = like(x, self.weight)
        if x.shape[-self._axes - 1 : -self._axes] != (self.in_channels,):
            raise InputError(
                f"the input has shape {x.shape}, but the weight has shape {self.weight.shape}; "
                f"give it (batch, {self.in_channels}, {AXIS_NAMES[self._axes]})"
            )
        images, weight = as_batch(x, self._axes), self.weight if self._axes == 2 else self.weight[:, :, None]
        result = self._product(images, weight, self.bias, self._window(images), self.groups)
        if self._axes == 1:
            result = result.squeeze(2)
        return result if result.ndim == x.ndim else result.squeeze(0)


class Conv1d(_Convolution):
    """Cross-correlation of each sequence in `(batch, in_channels, length)` with `out_channels` filters.

    `padding` may be `"same"` or `"valid"`. `weight` is `(out_channels, in_channels // groups, kernel_size)`.
    It and `bias` default to U(±1/√fan_in). The keywords are those of `Conv2d`.
    """

    _axes = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Shape,
        stride: int | Shape = (1,),
        padding: int | Shape | str = (0,),
        dilation: int | Shape = (1,),
        groups: int = 1,
        bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, **options
        )


class Conv2d(_Convolution):
    """Cross-correlation of each image with `out_channels` filters.

    Each size is an integer or `(height, width)`, and `padding` may be `"same"` or `"valid"`. `weight` is
    `(out_channels, in_channels // groups, *kernel_size)`. It and `bias` default to U(±1/√fan_in).
    """


class ConvTranspose2d(_Convolution):
    """The transpose of the `Conv2d` with the same sizes, from its output's shape to its input's.

    Where a stride leaves several such shapes, `output_padding` is added to the smallest. `weight` is
    `(in_channels, out_channels // groups, *kernel_size)`. As in PyTorch, it and `bias` default to U(±1/√n),
    where n is `weight[0].size`; other initializers get the true fans.
    """

    _transposed = True
    _product = staticmethod(in_working_precision(products.convolve_back))

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Pair,
        stride: int | Pair = (1, 1),
        padding: int | Pair = (0, 0),
        output_padding: int | Pair = (0, 0),
        groups: int = 1,
        bias: bool = True,
        dilation: int | Pair = (1, 1),
        *,
        weight_init: InitializerLike = None,
        bias_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        self.output_padding = self._sizes("output_padding", output_padding, 0)
        limits = map(max, self._sizes("stride", stride), self._sizes("dilation", dilation))
        if any(extra >= limit for extra, limit in zip(self.output_padding, limits, strict=True)):
            raise ValueError(
                f"output_padding={output_padding!r} is not below stride={stride!r} or dilation={dilation!r}; "
                "use less"
            )
        super().__init__(
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias),
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            device=device,
            rng=rng,
        )

    def _window(self, images: Any) -> Stencil:
        batch, _, *positions = images.shape
        pixels = tuple(
            (positions[axis] - 1) * self.stride[axis]
            + extent(self.kernel_size[axis], self.dilation[axis])
            - 2 * self.padding[axis]
            + self.output_padding[axis]
            for axis in (0, 1)
        )
        if min(*pixels, *positions) < 1:
            raise InputError(
                f"images of size {tuple(positions)} are too small, and would give {pixels}; "
                "use less padding, or larger images"
            )
        return Stencil._make(
            (self.kernel_size, self.stride, self.dilation, self.padding, pixels, tuple(positions), batch)
        )
