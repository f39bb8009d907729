"""Initializers: immutable recipes that make or fill plain arrays."""

from nnparams.init import config
from nnparams.init.assembled import Blocks, Icnr
from nnparams.init.base import Initializer
from nnparams.init.constants import Constant, Ones, Zeros
from nnparams.init.diagonal import Bilinear, Dirac, Identity
from nnparams.init.distributions import Normal, TruncatedNormal, Uniform
from nnparams.init.elementwise import MappedInitializer, ScaledInitializer
from nnparams.init.orthogonal import DeltaOrthogonal, Orthogonal
from nnparams.init.plan import DEFAULT, KEEP, Plan
from nnparams.init.registry import get, register
from nnparams.init.scaled import (
    GlorotNormal,
    GlorotUniform,
    HeNormal,
    HeUniform,
    LecunNormal,
    LecunUniform,
    VarianceScaling,
)
from nnparams.init.sparse import Sparse

LeCunUniform, LeCunNormal = LecunUniform, LecunNormal
XavierUniform, XavierNormal = GlorotUniform, GlorotNormal
KaimingUniform, KaimingNormal = HeUniform, HeNormal

__all__ = [
    "DEFAULT",
    "KEEP",
    "Bilinear",
    "Blocks",
    "Constant",
    "DeltaOrthogonal",
    "Dirac",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Icnr",
    "Identity",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "LeCunNormal",
    "LeCunUniform",
    "LecunNormal",
    "LecunUniform",
    "MappedInitializer",
    "Normal",
    "Ones",
    "Orthogonal",
    "Plan",
    "ScaledInitializer",
    "Sparse",
    "TruncatedNormal",
    "Uniform",
    "VarianceScaling",
    "XavierNormal",
    "XavierUniform",
    "Zeros",
    "get",
    "register",
]

config.registered.update(
    (name, kind)
    for name, kind in list(globals().items())
    if isinstance(kind, type) and issubclass(kind, Initializer) and kind is not Initializer
)
