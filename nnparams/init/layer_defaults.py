"""What a built-in layer draws when nobody says otherwise, in `nn` and `interop.torch` alike."""

import math

from nnparams.init.distributions import Uniform
from nnparams.init.fans import Axes
from nnparams.init.setups import shared_instance


def pytorch_uniform(fan_in: int) -> Uniform:
    """U(±1/√fan_in): PyTorch's default for the weight and bias of a linear or convolutional layer."""
    bound = 1 / math.sqrt(max(fan_in, 1))
    return shared_instance(Uniform, low=-bound, high=bound)


def embedding_axes(width: int) -> Axes:
    """Both fans are the table's width, so that no scale depends on the vocabulary's size."""
    return Axes("oi", fans=(width, width) if width else None)
