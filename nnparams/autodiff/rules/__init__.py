"""The differentiable forms of NumPy's functions. Importing a module here registers its own."""

from . import constants, elementwise, indexing, joining, linalg, products, reductions, shapes  # noqa: F401
