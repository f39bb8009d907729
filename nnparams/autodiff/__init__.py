"""`Variable`: a NumPy or CuPy array that records what is done to it, and differentiates.

The same operations serve two engines: the eager tape behind `backward()`, and `autograd.grad`.
"""

from nnparams.autodiff import rules  # noqa: F401  (registers itself)
from nnparams.autodiff.bridge import primitives  # noqa: F401  (likewise)
from nnparams.autodiff.dispatch import NotDifferentiableError, is_tracked, raw
from nnparams.autodiff.gradients import Scattered
from nnparams.autodiff.operation import operation
from nnparams.autodiff.rules.masks import masked
from nnparams.autodiff.rules.shapes import as_value
from nnparams.autodiff.variable import Variable, input, new_parameter, no_grad, parameter

__all__ = [
    "NotDifferentiableError",
    "Scattered",
    "Variable",
    "as_value",
    "input",
    "is_tracked",
    "masked",
    "new_parameter",
    "no_grad",
    "operation",
    "parameter",
    "raw",
]
