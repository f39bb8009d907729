"""The table of built-in layers: each parameter's shape, axes and default, as PyTorch has them.

`nn` builds its layers from it, and the adapters recognise theirs by it. Parameters are in PyTorch's order.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from nnparams.arguments import Shape
from nnparams.init.base import Initializer
from nnparams.init.constants import Constant, Ones, Zeros
from nnparams.init.distributions import Normal, Uniform
from nnparams.init.fans import Axes
from nnparams.init.scaled import GlorotNormal, GlorotUniform
from nnparams.init.setups import shared_instance


class Role(NamedTuple):
    """What a layer expects of a parameter."""

    shape: Shape
    default: Initializer
    axes: Axes = Axes()


Roles = Mapping[str, Role]

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ZEROS, GLOROT = Zeros(), GlorotUniform()
_ONES, _NORMAL = Ones(), Normal()

_remembered = functools.lru_cache(1024)  # a model has many layers of few sizes


def _uniform(fan_in: int) -> Uniform:
    bound = 1 / math.sqrt(max(fan_in, 1))
    return shared_instance(Uniform, low=-bound, high=bound)


def _affine(shape: Shape, axes: Axes, fan_in: int, outputs: int, bias: bool) -> Roles:
    default = _uniform(fan_in)
    return {"weight": Role(shape, default, axes)} | ({"bias": Role((outputs,), default)} if bias else {})


@_remembered
def linear(inputs: int, outputs: int, bias: bool = True) -> Roles:
    return _affine((outputs, inputs), Axes("oi"), inputs, outputs, bias)


def bilinear(first: int, second: int, outputs: int) -> Roles:
    return _affine((outputs, first, second), Axes("oii"), first, outputs, True)


@_remembered
def convolution(
    inputs: int, outputs: int, kernel: Shape, groups: int = 1, transposed: bool = False, bias: bool = True
) -> Roles:
    taps, read, written = math.prod(kernel), inputs // groups, outputs // groups
    if not transposed:
        channels, axes = (outputs, read), Axes("oi...", groups)
    elif groups == 1:
        channels, axes = (inputs, outputs), Axes("io...")
    else:  # `groups` can divide only an axis called o, so the letters trade places and `fans` sets them right
        channels, axes = (inputs, written), Axes("oi...", groups, (read * taps, written * taps))
    # PyTorch's own default takes the second axis for the inputs, transposed or not.
    return _affine((*channels, *kernel), axes, channels[1] * taps, outputs, bias)


def embedding(rows: int, width: int) -> Roles:
    """Both fans are the table's width, so that no scale depends on the vocabulary's size."""
    return {"weight": Role((rows, width), _NORMAL, Axes("oi", fans=(width, width) if width else None))}


@_remembered
def norm(shape: Shape, affine: bool = True, bias: bool = True) -> Roles:
    shift = {"bias": Role(shape, ZEROS)} if bias else {}
    return {"weight": Role(shape, _ONES)} | shift if affine else {}


def prelu(slopes: int, slope: float) -> Roles:
    return {"weight": Role((slopes,), Constant(slope))}


@_remembered
def attention(width: int, key_width: int, value_width: int, bias: bool = True, bias_kv: bool = True) -> Roles:
    """Its `out_proj` is a linear layer, whose bias starts at `ZEROS`."""
    if width == key_width == value_width:
        roles = {"in_proj_weight": Role((3 * width, width), GLOROT, Axes("oi", 3))}
    else:
        widths = {"q": width, "k": key_width, "v": value_width}
        roles = {f"{part}_proj_weight": Role((width, n), GLOROT, Axes("oi")) for part, n in widths.items()}
    if bias:
        roles["in_proj_bias"] = Role((3 * width,), ZEROS)
    if bias_kv:
        roles["bias_k"] = roles["bias_v"] = Role((1, 1, width), GlorotNormal())
    return roles


@_remembered
def cell(gates: int, inputs: int, hidden: int, projected: int = 0, bias: bool = True) -> Roles:
    default, axes = _uniform(hidden), Axes("oi", gates)
    roles = {
        "weight_ih": Role((gates * hidden, inputs), default, axes),
        "weight_hh": Role((gates * hidden, projected or hidden), default, axes),
    }
    if bias:
        roles["bias_ih"] = roles["bias_hh"] = Role((gates * hidden,), default)
    if projected:
        roles["weight_hr"] = Role((projected, hidden), default, Axes("oi"))
    return roles


def cell_suffixes(depth: int, bidirectional: bool) -> list[str]:
    """What follows the names of a cell's parameters, for each direction of one layer of a recurrent stack."""
    return [f"_l{depth}", f"_l{depth}_reverse"][: 1 + bidirectional]


@_remembered
def recurrent(
    gates: int, inputs: int, hidden: int, layers: int, bidirectional: bool, projected: int, bias: bool = True
) -> Roles:
    states = (projected or hidden) * (1 + bidirectional)
    return {
        name + suffix: role
        for depth in range(layers)
        for suffix in cell_suffixes(depth, bidirectional)
        for name, role in cell(gates, states if depth else inputs, hidden, projected, bias).items()
    }
