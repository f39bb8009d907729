"""The PyTorch twins of Flax's built-in layers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from flax import nnx

from nnparams import init
from nnparams.arguments import Shape
from nnparams.init.fans import Axes
from nnparams.init.layer_defaults import embedding_axes, pytorch_uniform
from nnparams.interop.jax.twins import Twin

Twins = Iterator[tuple[str, Twin]]
"""By dotted name within the Flax layer. A name that comes twice is the sum of its twins."""

_ZEROS, _ONES, _NORMAL, _GLOROT = init.Zeros(), init.Ones(), init.Normal(), init.GlorotUniform()
_STARTING_VALUES = {
    nnx.BatchNorm: {"mean": 0, "var": 1},
    nnx.MultiHeadAttention: {"cached_key": 0, "cached_value": 0, "cache_index": 0},
    nnx.RngStream: {"count": 0},
}


def _matrix(name: str, inputs: Shape, outputs: Shape, default: init.Initializer, groups: int = 1) -> Twin:
    return Twin(name, (inputs, outputs), (1, 0), default, Axes("oi", groups))


def _bias(name: str, outputs: Shape, default: init.Initializer) -> Twin:
    return Twin(name, (outputs,), (0,), default, flax_constant=0)


def _dense(inputs: Shape, outputs: Shape) -> Twins:
    default = pytorch_uniform(math.prod(inputs))
    yield "kernel", _matrix("weight", inputs, outputs, default)
    yield "bias", _bias("bias", outputs, default)


def _convolution(layer: Any, axes: Axes, channels: tuple[int, int], flips: bool = False) -> Twins:
    """`channels` are the places of PyTorch's first two axes among the kernel's last two."""
    taps = tuple(range(len(layer.kernel_size)))
    order = (*(len(taps) + place for place in channels), *taps)
    default = pytorch_uniform(math.prod(layer.kernel_shape[place] for place in order[1:]))
    kernel = Twin.same("weight", layer.kernel_shape, default, axes)
    yield "kernel", kernel._replace(order=order, flipped=taps if flips else ())
    yield "bias", _bias("bias", (layer.out_features,), default)


def _transposed_convolution(layer: Any) -> Twins:
    # Only with `transpose_kernel` does Flax reverse the taps as it runs, which PyTorch always does.
    channels = (1, 0) if layer.transpose_kernel else (0, 1)
    return _convolution(layer, Axes("io..."), channels, flips=not layer.transpose_kernel)


def _embedding(layer: Any) -> Twins:
    shape = layer.num_embeddings, layer.features
    yield "embedding", Twin.same("weight", shape, _NORMAL, embedding_axes(layer.features))


def _norm(width: int) -> Twins:
    yield "scale", _bias("weight", (width,), _ONES)._replace(flax_constant=1)
    yield "bias", _bias("bias", (width,), _ZEROS)


def _prelu(layer: Any) -> Twins:
    yield "negative_slope", Twin("weight", ((),), (0,))  # the layer does not keep the slope it was given


def _attention(layer: Any) -> Twins:
    width, heads = layer.in_features, (layer.num_heads, layer.head_dim)
    if not (width == layer.qkv_features == layer.out_features and layer.key.out_features == heads):
        return  # PyTorch has no such layer, so each projection is a `Linear` of its own
    for block, name in enumerate(("query", "key", "value")):
        if layer.in_kv_features == width:
            kernel = _matrix("in_proj_weight", (width,), heads, _GLOROT, 3)._replace(block=block, blocks=3)
        else:
            inputs = layer.in_kv_features if block else width
            kernel = _matrix(f"{name[0]}_proj_weight", (inputs,), heads, _GLOROT)
        yield f"{name}.kernel", kernel
        yield f"{name}.bias", _bias("in_proj_bias", heads, _ZEROS)._replace(block=block, blocks=3)
    yield "out.kernel", _matrix("out_proj.weight", heads, (width,), pytorch_uniform(width))
    yield "out.bias", _bias("out_proj.bias", (width,), _ZEROS)


def _cell(layer: Any, gates: int, *pairs: tuple[str, str]) -> Twins:
    """`pairs` name the layers for the input and for the state: one pair for all gates, or one for each."""
    hidden, pairs = layer.hidden_features, pairs or (("dense_i", "dense_h"),)
    default, outputs = pytorch_uniform(hidden), (gates * hidden // len(pairs),)
    for block, pair in enumerate(pairs):
        for name, source, inputs in zip(pair, ("ih", "hh"), (layer.in_features, hidden), strict=True):
            kernel = _matrix(f"weight_{source}", (inputs,), outputs, default, gates)
            yield f"{name}.kernel", kernel._replace(block=block, blocks=len(pairs))
            for bias in ("bias_ih", "bias_hh"):  # only one layer of a pair has a bias
                yield f"{name}.bias", _bias(bias, outputs, default)._replace(block=block, blocks=len(pairs))


def _inner(layer: Any, attribute: str, suffix: str) -> Twins:
    for name, twin in twins(getattr(layer, attribute)):
        yield f"{attribute}.{name}", twin._replace(name=twin.name + suffix)


def _bidirectional(layer: Any) -> Twins:
    yield from _inner(layer, "forward_rnn", "")
    yield from _inner(layer, "backward_rnn", "_reverse")


_BUILT_IN: dict[type, Callable[[Any], Twins]] = {
    nnx.Linear: lambda layer: _dense((layer.in_features,), (layer.out_features,)),
    nnx.LinearGeneral: lambda layer: _dense(layer.in_features, layer.out_features),
    nnx.Conv: lambda layer: _convolution(layer, Axes("oi...", layer.feature_group_count), (1, 0)),
    nnx.ConvTranspose: _transposed_convolution,
    nnx.Embed: _embedding,
    **dict.fromkeys(
        (nnx.BatchNorm, nnx.LayerNorm, nnx.RMSNorm, nnx.InstanceNorm), lambda layer: _norm(layer.num_features)
    ),
    nnx.GroupNorm: lambda layer: _norm(layer.num_groups * layer.group_size),
    nnx.PReLU: _prelu,
    nnx.MultiHeadAttention: _attention,
    nnx.SimpleCell: lambda layer: _cell(layer, 1),
    nnx.GRUCell: lambda layer: _cell(layer, 3),
    nnx.OptimizedLSTMCell: lambda layer: _cell(layer, 4),
    nnx.LSTMCell: lambda layer: _cell(layer, 4, ("ii", "hi"), ("if_", "hf"), ("ig", "hg"), ("io", "ho")),
    nnx.RNN: lambda layer: _inner(layer, "cell", "_l0"),
    nnx.Bidirectional: _bidirectional,
}


def twins(layer: Any) -> Twins:
    kind = next((kind for kind in type(layer).__mro__ if kind in _BUILT_IN), None)
    return _BUILT_IN[kind](layer) if kind else iter(())


def starting_value(layer: Any, attribute: str) -> int | None:
    """What a built-in layer puts in a variable that is no parameter."""
    known = (values for kind, values in _STARTING_VALUES.items() if isinstance(layer, kind))
    return next(known, {}).get(attribute)
