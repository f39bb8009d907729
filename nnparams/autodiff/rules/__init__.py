"""The differentiable forms of NumPy's functions. Importing a module here registers its own."""

from nnparams.autodiff.rules import (  # noqa: F401
    constants,
    elementwise,
    indexing,
    joining,
    linalg,
    products,
    reductions,
    shapes,
)
