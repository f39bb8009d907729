"""One compiler: a Python function of numbers becomes vector code for this CPU, and PTX for a GPU.

The function is run on `Value`s, whose operators write LLVM's IR. `docs/jit.md` is the guide.
"""

from nnparams.jit.control import Cell, as_long_as, loop, rarely, when
from nnparams.jit.formats import rounded
from nnparams.jit.fusion import elementwise, rowwise
from nnparams.jit.general import kernel
from nnparams.jit.maths import (
    at_least,
    at_most,
    copysign,
    exp,
    expm1,
    flushed,
    fma,
    log,
    log1p,
    maximum,
    minimum,
    normal_cdf,
    normal_pdf,
    sigmoid,
    sqrt,
    tanh,
)
from nnparams.jit.parallelism import Reduction, lanes, parallel
from nnparams.jit.rows import indices, row_max, row_mean, row_min, row_size, row_sum
from nnparams.jit.values import FLOAT32, FLOAT64, INT32, INT64, Value, where
from nnparams.jit.views import View

__all__ = [
    "FLOAT32", "FLOAT64", "INT32", "INT64", "Cell", "Reduction", "Value", "View", "as_long_as", "at_least",
    "at_most", "copysign", "elementwise", "exp", "expm1", "flushed", "fma", "indices", "kernel", "lanes",
    "log", "log1p", "loop", "maximum", "minimum", "normal_cdf", "normal_pdf", "parallel", "rarely", "rounded",
    "row_max", "row_mean", "row_min", "row_size", "row_sum", "rowwise", "sigmoid", "sqrt", "tanh", "when",
    "where",
]  # fmt: skip
