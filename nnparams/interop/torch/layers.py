"""What PyTorch's built-in layers say of their tensors: the axes, and the usual starting values."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

from nnparams import init
from nnparams.arguments import Shape
from nnparams.init import layer_defaults as table
from nnparams.init.fans import Axes


class Role(NamedTuple):
    """A row of the table, as far as it holds for one layer."""

    shape: Shape
    default: init.Initializer | None
    axes: Axes | None = Axes()
    padding_row: int | None = None


_INITIALIZING = re.compile(r"_*(init|initialize|initialise|reset)_(weights?|parameters|params)")
_EMBEDDINGS = nn.Embedding, nn.EmbeddingBag
_STATISTICS = {"running_mean": 0, "running_var": 1, "num_batches_tracked": 0}

_BUILT_IN: dict[type, Callable[[Any], table.Roles]] = {
    nn.Linear: lambda layer: table.linear(layer.in_features, layer.out_features),
    nn.Bilinear: lambda layer: table.bilinear(layer.in1_features, layer.in2_features, layer.out_features),
    _ConvNd: lambda layer: table.convolution(
        layer.in_channels, layer.out_channels, tuple(layer.kernel_size), layer.groups, layer.transposed
    ),
    **dict.fromkeys(_EMBEDDINGS, lambda layer: table.embedding(layer.num_embeddings, layer.embedding_dim)),
    **dict.fromkeys((nn.LayerNorm, nn.RMSNorm), lambda layer: table.norm(tuple(layer.normalized_shape))),
    nn.GroupNorm: lambda layer: table.norm((layer.num_channels,)),
    _NormBase: lambda layer: table.norm((layer.num_features,)),
    nn.PReLU: lambda layer: table.prelu(layer.num_parameters, layer.init),
    nn.MultiheadAttention: lambda layer: table.attention(layer.embed_dim, layer.kdim, layer.vdim),
    nn.RNNBase: lambda layer: table.recurrent(
        table.GATES[layer.mode.partition("_")[0]],
        layer.input_size,
        layer.hidden_size,
        layer.num_layers,
        bool(layer.bidirectional),
        layer.proj_size,
    ),
    nn.RNNCell: lambda layer: table.cell(table.GATES["RNN"], layer.input_size, layer.hidden_size),
    nn.GRUCell: lambda layer: table.cell(table.GATES["GRU"], layer.input_size, layer.hidden_size),
    nn.LSTMCell: lambda layer: table.cell(table.GATES["LSTM"], layer.input_size, layer.hidden_size),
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
    row = _BUILT_IN[kind](layer).get(attribute) if kind else None
    if kind is None or row is None or row.shape != shape:
        return Role(shape, None, None)
    role = Role(*row, layer.padding_idx if kind in _EMBEDDINGS else None)
    if not _starts_as(layer, kind):
        return role._replace(default=None)
    # These two layers overwrite what their children chose.
    if len(shape) > 1 and any(_starts_as(parent, nn.Transformer) for parent in parents):
        return role._replace(default=table.GLOROT)
    is_attention_output = parents and isinstance(parents[-1], nn.MultiheadAttention)
    if is_attention_output and attribute == "bias" and layer is parents[-1].out_proj:
        return role._replace(default=table.ZEROS)
    return role


@functools.lru_cache(1024)
def is_customised(kind: type) -> bool:
    """Whether a class has a method of its own for initialization, which may overwrite its children's."""
    own = (base for base in kind.__mro__ if not base.__module__.startswith("torch."))
    return any(_INITIALIZING.fullmatch(name) for base in own for name in vars(base))


def starting_value(layer: nn.Module, attribute: str) -> int | None:
    """What a built-in layer puts in its buffer."""
    return _STATISTICS.get(attribute) if isinstance(layer, _NormBase) else None
