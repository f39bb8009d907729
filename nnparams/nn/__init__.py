"""Layers and losses, with PyTorch's names, shapes and mathematics, on NumPy or CuPy."""

from nnparams.nn.activations import (
    ELU,
    GELU,
    LeakyReLU,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Tanh,
    ThresholdReLU,
    gelu,
    relu,
    sigmoid,
    silu,
)
from nnparams.nn.attention import scaled_dot_product_attention
from nnparams.nn.convolution import Conv1d, Conv2d, ConvTranspose2d
from nnparams.nn.embedding import Embedding
from nnparams.nn.linear import Flatten, Linear
from nnparams.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    l1_loss,
    mse_loss,
)
from nnparams.nn.module import Module
from nnparams.nn.multihead import MultiheadAttention
from nnparams.nn.noise import Dropout, dropout
from nnparams.nn.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from nnparams.nn.pooling import AvgPool2d, MaxPool2d
from nnparams.nn.probabilities import log_softmax, logsumexp, softmax
from nnparams.nn.recurrent import GRU, LSTM
from nnparams.nn.sequential import Sequential

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "AvgPool2d",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MaxPool2d",
    "Module",
    "MultiheadAttention",
    "PReLU",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "ThresholdReLU",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "dropout",
    "gelu",
    "l1_loss",
    "log_softmax",
    "logsumexp",
    "mse_loss",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
]
