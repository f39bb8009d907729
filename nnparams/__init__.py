"""Fast, trainable neural-network parameters with the same bits on any device or shard."""

import importlib
from typing import TYPE_CHECKING

from nnparams import init
from nnparams.autodiff import Variable, input, no_grad, parameter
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
from nnparams.init.fans import fans
from nnparams.init.gains import gain
from nnparams.random import Generator, Key, seed

if TYPE_CHECKING:
    from nnparams import nn, optim
    from nnparams.checkpoint import load, save
    from nnparams.diagnostics import coordinate_check, lsuv, mup, probe
else:
    # The framework is imported at its first use, since making parameters needs none of it.
    _HOMES = {
        **{name: name for name in ("nn", "optim")},
        **dict.fromkeys(("load", "save"), "checkpoint"),
        **dict.fromkeys(("coordinate_check", "lsuv", "mup", "probe"), "diagnostics"),
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'nnparams' has no attribute {name!r}")
        home = importlib.import_module(f"nnparams.{_HOMES[name]}")
        return globals().setdefault(name, getattr(home, name, home))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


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
