"""What a built-in layer draws when nobody says otherwise, in `nn` and `interop.torch` alike."""

import math

from nnparams.init.distributions import Uniform


def pytorch_uniform(fan_in: int) -> Uniform:
    """U(±1/√fan_in): PyTorch's default for the weight and bias of a linear or convolutional layer."""
    bound = 1 / math.sqrt(max(fan_in, 1))
    return Uniform(low=-bound, high=bound)
