"""Fast, trainable neural-network parameters with the same bits on any device or shard."""

from nnparams import init, nn, optim
from nnparams.autodiff import Variable, input, no_grad, parameter
from nnparams.checkpoint import load, save
from nnparams.constructors import (
    bilinear,
    constant,
    delta_orthogonal,
    dirac,
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    identity,
    lecun_normal,
    lecun_uniform,
    normal,
    ones,
    orthogonal,
    sparse,
    truncated_normal,
    uniform,
    variance_scaling,
    zeros,
)
from nnparams.devices import default_device
from nnparams.diagnostics import coordinate_check, lsuv, mup, probe
from nnparams.init.fans import fans
from nnparams.init.gains import gain
from nnparams.random import Generator, Key, seed

__version__ = "0.1.0"

lecunUniform, lecunNormal = lecun_uniform, lecun_normal
glorotUniform = xavier_uniform = glorot_uniform
glorotNormal = xavier_normal = glorot_normal
kaiming_uniform, kaiming_normal = he_uniform, he_normal
noGrad = no_grad

__all__ = [
    "Generator",
    "Key",
    "Variable",
    "bilinear",
    "constant",
    "coordinate_check",
    "default_device",
    "delta_orthogonal",
    "dirac",
    "fans",
    "gain",
    "glorotNormal",
    "glorotUniform",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "init",
    "input",
    "kaiming_normal",
    "kaiming_uniform",
    "lecunNormal",
    "lecunUniform",
    "lecun_normal",
    "lecun_uniform",
    "load",
    "lsuv",
    "mup",
    "nn",
    "noGrad",
    "no_grad",
    "normal",
    "ones",
    "optim",
    "orthogonal",
    "parameter",
    "probe",
    "save",
    "seed",
    "sparse",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]
