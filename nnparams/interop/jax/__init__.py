"""JAX arrays under any sharding, and Flax's initializers and models. Values are computed on the host."""

from nnparams.interop import extras

with extras.required("jax"):
    from nnparams.interop.jax.arrays import array
    from nnparams.interop.jax.initializers import initializer
    from nnparams.interop.jax.models import initialize

__all__ = ["array", "initialize", "initializer"]
