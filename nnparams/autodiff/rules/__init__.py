"""The differentiable forms of NumPy's functions. Importing a module here registers its own."""

from nnparams.autodiff.rules import (  # noqa: F401
    constants,
    decompositions,
    elementwise,
    grids,
    indexing,
    joining,
    linalg,
    norms,
    products,
    reductions,
    shapes,
)
