"""Each peer's quickest way to a new array of a law."""

import importlib.util
from functools import partial

import jax
import numpy as np
import torch

from bench.job import ready

TORCH_FILLS = {
    "uniform": torch.Tensor.uniform_,
    "normal": torch.Tensor.normal_,
    "truncated_normal": torch.nn.init.trunc_normal_,
}
JAX_DRAWS = {
    "uniform": jax.random.uniform,
    "normal": jax.random.normal,
    "truncated_normal": lambda key, shape, dtype: jax.random.truncated_normal(key, -2, 2, shape, dtype),
}


def by_torch(fill, shape, dtype="float32", device="cpu"):
    kind = getattr(torch, dtype)
    return ready(lambda: fill(torch.empty(shape, dtype=kind, device=device)))


def by_jax(draw, shape, dtype="float32"):
    def set_up():
        jax.config.update("jax_enable_x64", dtype == "float64")
        compiled, key = jax.jit(partial(draw, shape=shape, dtype=dtype)), jax.random.key(0)
        return lambda: compiled(key).block_until_ready()

    return set_up


def by_mkl(method, shape):
    """It has only float64. Its time leaves out the cast that a float32 result would need."""

    def set_up():
        import mkl_random

        return partial(getattr(mkl_random.MKLRandomState(0, brng="ARS5"), method), shape)

    return set_up


def on_cpu(law, shape, dtype):
    peers = {"PyTorch": by_torch(TORCH_FILLS[law], shape, dtype), "JAX": by_jax(JAX_DRAWS[law], shape, dtype)}
    if law != "truncated_normal" and dtype in ("float32", "float64"):
        numpy_method, mkl_method = (
            ("random", "random_sample") if law == "uniform" else ("standard_normal",) * 2
        )
        peers["NumPy"] = ready(getattr(np.random.Generator(np.random.SFC64(0)), numpy_method), shape, dtype)
        if importlib.util.find_spec("mkl_random"):  # it is built for x86 alone
            peers["mkl_random"] = by_mkl(mkl_method, shape)
    return peers
