"""The PyTorch twins of Flax's built-in layers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from flax import nnx

from nnparams.arguments import Shape
from nnparams.init import layer_defaults as table
from nnparams.interop.jax.twins import Twin

Twins = Iterator[tuple[str, Twin]]
"""By dotted name within the Flax layer. A name that comes twice is the sum of its twins."""

_STARTING_VALUES = {
    nnx.BatchNorm: {"mean": 0, "var": 1},
    nnx.MultiHeadAttention: {"cached_key": 0, "cached_value": 0, "cache_index": 0},
    nnx.RngStream: {"count": 0},
}


def _matrix(roles: table.Roles, name: str, inputs: Shape, outputs: Shape) -> Twin:
    return Twin(name, (inputs, outputs), (1, 0), roles[name].default, roles[name].axes)


def _bias(roles: table.Roles, name: str, outputs: Shape) -> Twin:
    return Twin(name, (outputs,), (0,), roles[name].default, flax_constant=0)


def _dense(inputs: Shape, outputs: Shape) -> Twins:
    roles = table.linear(math.prod(inputs), math.prod(outputs))
    yield "kernel", _matrix(roles, "weight", inputs, outputs)
    yield "bias", _bias(roles, "bias", outputs)


def _convolution(layer: Any, groups: int, transposed: bool) -> Twins:
    roles = table.convolution(
        layer.in_features, layer.out_features, tuple(layer.kernel_size), groups, transposed
    )
    # Only with `transpose_kernel` does Flax reverse the taps as it runs, which PyTorch always does.
    flips = transposed and not layer.transpose_kernel
    taps = tuple(range(len(layer.kernel_size)))
    channels = (len(taps), len(taps) + 1) if flips else (len(taps) + 1, len(taps))
    kernel = Twin.same("weight", layer.kernel_shape, roles["weight"].default, roles["weight"].axes)
    yield "kernel", kernel._replace(order=(*channels, *taps), flipped=taps if flips else ())
    yield "bias", _bias(roles, "bias", (layer.out_features,))


def _embedding(layer: Any) -> Twins:
    yield "embedding", Twin.same("weight", *table.embedding(layer.num_embeddings, layer.features)["weight"])


def _norm(width: int) -> Twins:
    roles = table.norm((width,))
    yield "scale", _bias(roles, "weight", (width,))._replace(flax_constant=1)
    yield "bias", _bias(roles, "bias", (width,))


def _prelu(layer: Any) -> Twins:
    yield "negative_slope", Twin("weight", ((),), (0,))  # the layer does not keep the slope it was given


def _attention(layer: Any) -> Twins:
    width, heads = layer.in_features, (layer.num_heads, layer.head_dim)
    if not (width == layer.qkv_features == layer.out_features and layer.key.out_features == heads):
        return  # PyTorch has no such layer, so each projection is a `Linear` of its own
    roles = table.attention(width, layer.in_kv_features, layer.in_kv_features)
    for block, name in enumerate(("query", "key", "value")):
        if "in_proj_weight" in roles:
            kernel = _matrix(roles, "in_proj_weight", (width,), heads)._replace(block=block, blocks=3)
        else:
            kernel = _matrix(
                roles, f"{name[0]}_proj_weight", (layer.in_kv_features if block else width,), heads
            )
        yield f"{name}.kernel", kernel
        yield f"{name}.bias", _bias(roles, "in_proj_bias", heads)._replace(block=block, blocks=3)
    out = dict(_dense(heads, (width,)))
    yield "out.kernel", out["kernel"]._replace(name="out_proj.weight")
    yield "out.bias", out["bias"]._replace(name="out_proj.bias", default=table.ZEROS)


def _cell(layer: Any, kind: str, *pairs: tuple[str, str]) -> Twins:
    """`pairs` name the layers for the input and for the state: one pair for all gates, or one for each."""
    gates, hidden, pairs = table.GATES[kind], layer.hidden_features, pairs or (("dense_i", "dense_h"),)
    roles, outputs = table.cell(gates, layer.in_features, hidden), (gates * hidden // len(pairs),)
    for block, pair in enumerate(pairs):
        for name, source, inputs in zip(pair, ("ih", "hh"), (layer.in_features, hidden), strict=True):
            kernel = _matrix(roles, f"weight_{source}", (inputs,), outputs)
            yield f"{name}.kernel", kernel._replace(block=block, blocks=len(pairs))
            for bias in ("bias_ih", "bias_hh"):  # only one layer of a pair has a bias
                yield f"{name}.bias", _bias(roles, bias, outputs)._replace(block=block, blocks=len(pairs))


def _inner(layer: Any, attribute: str, suffix: str) -> Twins:
    for name, twin in twins(getattr(layer, attribute)):
        yield f"{attribute}.{name}", twin._replace(name=twin.name + suffix)


def _bidirectional(layer: Any) -> Twins:
    yield from _inner(layer, "forward_rnn", "")
    yield from _inner(layer, "backward_rnn", "_reverse")


_BUILT_IN: dict[type, Callable[[Any], Twins]] = {
    nnx.Linear: lambda layer: _dense((layer.in_features,), (layer.out_features,)),
    nnx.LinearGeneral: lambda layer: _dense(layer.in_features, layer.out_features),
    nnx.Conv: lambda layer: _convolution(layer, layer.feature_group_count, transposed=False),
    nnx.ConvTranspose: lambda layer: _convolution(layer, 1, transposed=True),
    nnx.Embed: _embedding,
    **dict.fromkeys(
        (nnx.BatchNorm, nnx.LayerNorm, nnx.RMSNorm, nnx.InstanceNorm), lambda layer: _norm(layer.num_features)
    ),
    nnx.GroupNorm: lambda layer: _norm(layer.num_groups * layer.group_size),
    nnx.PReLU: _prelu,
    nnx.MultiHeadAttention: _attention,
    nnx.SimpleCell: lambda layer: _cell(layer, "RNN"),
    nnx.GRUCell: lambda layer: _cell(layer, "GRU"),
    nnx.OptimizedLSTMCell: lambda layer: _cell(layer, "LSTM"),
    nnx.LSTMCell: lambda layer: _cell(layer, "LSTM", ("ii", "hi"), ("if_", "hf"), ("ig", "hg"), ("io", "ho")),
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
