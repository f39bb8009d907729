"""What PyTorch's built-in layers say of their tensors: the axes, and the usual starting values."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

from nnparams import init
from nnparams.arguments import Shape
from nnparams.init.fans import Axes
from nnparams.init.layer_defaults import embedding_axes, pytorch_uniform


class Role(NamedTuple):
    """What a layer expects of a parameter."""

    shape: Shape
    default: init.Initializer | None
    axes: Axes | None = Axes()
    padding_row: int | None = None


Roles = Iterator[tuple[str, Role]]

_ZEROS, _ONES, _NORMAL, _GLOROT = init.Zeros(), init.Ones(), init.Normal(), init.GlorotUniform()
_INITIALIZING = re.compile(r"_*(init|initialize|initialise|reset)_(weights?|parameters|params)")
_STATISTICS = {"running_mean": 0, "running_var": 1, "num_batches_tracked": 0}


def _affine(shape: Shape, axes: Axes, fan_in: int, outputs: int) -> Roles:
    default = pytorch_uniform(fan_in)
    yield "weight", Role(shape, default, axes)
    yield "bias", Role((outputs,), default)


def _linear(layer: nn.Linear) -> Roles:
    return _affine((layer.out_features, layer.in_features), Axes("oi"), layer.in_features, layer.out_features)


def _bilinear(layer: nn.Bilinear) -> Roles:
    shape = layer.out_features, layer.in1_features, layer.in2_features
    return _affine(shape, Axes("oii"), layer.in1_features, layer.out_features)


def _convolution(layer: _ConvNd) -> Roles:
    groups, taps = layer.groups, math.prod(layer.kernel_size)
    inputs, outputs = layer.in_channels // groups, layer.out_channels // groups
    if not layer.transposed:
        channels, axes = (layer.out_channels, inputs), Axes("oi...", groups)
    elif groups == 1:
        channels, axes = (inputs, outputs), Axes("io...")
    else:  # `groups` can divide only an axis called o, so the letters trade places and `fans` sets them right
        channels, axes = (layer.in_channels, outputs), Axes("oi...", groups, (inputs * taps, outputs * taps))
    # PyTorch's own default takes the second axis for the inputs, transposed or not.
    return _affine((*channels, *layer.kernel_size), axes, channels[1] * taps, layer.out_channels)


def _embedding(layer: nn.Embedding | nn.EmbeddingBag) -> Roles:
    width = layer.embedding_dim
    yield "weight", Role((layer.num_embeddings, width), _NORMAL, embedding_axes(width), layer.padding_idx)


def _norm(shape: Sequence[int]) -> Roles:
    yield "weight", Role(tuple(shape), _ONES)
    yield "bias", Role(tuple(shape), _ZEROS)


def _prelu(layer: nn.PReLU) -> Roles:
    yield "weight", Role((layer.num_parameters,), init.Constant(layer.init))


def _attention(layer: nn.MultiheadAttention) -> Roles:
    width = layer.embed_dim
    yield "in_proj_weight", Role((3 * width, width), _GLOROT, Axes("oi", 3))
    yield "in_proj_bias", Role((3 * width,), _ZEROS)
    for letter, inputs in zip("qkv", (width, layer.kdim, layer.vdim), strict=True):
        yield f"{letter}_proj_weight", Role((width, inputs), _GLOROT, Axes("oi"))
    for name in ("bias_k", "bias_v"):
        yield name, Role((1, 1, width), init.GlorotNormal())


def _gates(suffix: str, gates: int, hidden: int, inputs: int, states: int) -> Roles:
    default = pytorch_uniform(hidden)
    for source, width in (("ih", inputs), ("hh", states)):
        yield f"weight_{source}{suffix}", Role((gates * hidden, width), default, Axes("oi", gates))
        yield f"bias_{source}{suffix}", Role((gates * hidden,), default)
    yield f"weight_hr{suffix}", Role((states, hidden), default, Axes("oi"))


def _recurrent(layer: nn.RNNBase) -> Roles:
    gates, states = {"LSTM": 4, "GRU": 3}.get(layer.mode, 1), layer.proj_size or layer.hidden_size
    directions = ("", "_reverse") if layer.bidirectional else ("",)
    for depth in range(layer.num_layers):
        inputs = states * len(directions) if depth else layer.input_size
        for direction in directions:
            yield from _gates(f"_l{depth}{direction}", gates, layer.hidden_size, inputs, states)


def _cell(layer: nn.RNNCellBase, gates: int) -> Roles:
    return _gates("", gates, layer.hidden_size, layer.input_size, layer.hidden_size)


_BUILT_IN = {
    nn.Linear: _linear,
    nn.Bilinear: _bilinear,
    _ConvNd: _convolution,
    nn.Embedding: _embedding,
    nn.EmbeddingBag: _embedding,
    nn.LayerNorm: lambda layer: _norm(layer.normalized_shape),
    nn.RMSNorm: lambda layer: _norm(layer.normalized_shape),
    nn.GroupNorm: lambda layer: _norm([layer.num_channels]),
    _NormBase: lambda layer: _norm([layer.num_features]),
    nn.PReLU: _prelu,
    nn.MultiheadAttention: _attention,
    nn.RNNBase: _recurrent,
    nn.RNNCell: lambda layer: _cell(layer, 1),
    nn.GRUCell: lambda layer: _cell(layer, 3),
    nn.LSTMCell: lambda layer: _cell(layer, 4),
}


def _starts_as(layer: Any, kind: type) -> bool:
    """Whether the layer is a `kind` that has not changed how it is initialised."""
    return issubclass(type(layer), kind) and all(
        getattr(type(layer), method, None) is getattr(kind, method, None)
        for method in ("reset_parameters", "_reset_parameters")
    )


def role_of(path: Sequence[Any], attribute: str, shape: Shape) -> Role:
    """The role of a parameter of the layer `path[-1]`, which lies inside the layers before it.

    Nothing is assumed of a parameter that a subclass has added or reshaped.
    """
    *parents, layer = path
    kind = next((kind for kind in type(layer).__mro__ if kind in _BUILT_IN), None)
    role = dict(_BUILT_IN[kind](layer)).get(attribute) if kind else None
    if kind is None or role is None or role.shape != shape:
        return Role(shape, None, None)
    if not _starts_as(layer, kind):
        return role._replace(default=None)
    # These two layers overwrite what their children chose.
    if len(shape) > 1 and any(_starts_as(parent, nn.Transformer) for parent in parents):
        return role._replace(default=_GLOROT)
    is_attention_output = parents and isinstance(parents[-1], nn.MultiheadAttention)
    if is_attention_output and attribute == "bias" and layer is parents[-1].out_proj:
        return role._replace(default=_ZEROS)
    return role


@functools.lru_cache(1024)
def is_customised(kind: type) -> bool:
    """Whether a class has a method of its own for initialization, which may overwrite its children's."""
    own = (base for base in kind.__mro__ if not base.__module__.startswith("torch."))
    return any(_INITIALIZING.fullmatch(name) for base in own for name in vars(base))


def starting_value(layer: nn.Module, attribute: str) -> int | None:
    """What a built-in layer puts in its buffer."""
    return _STATISTICS.get(attribute) if isinstance(layer, _NormBase) else None
