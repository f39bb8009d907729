"""Composed and complex initializers, allocation included."""

import math

import numpy as np
import torch

from bench.job import OURS, Job, label, ready
from nnparams import init

PARTS = "its parts"
SHAPES = [(4, 3), (1000, 784), (4000, 2500)]


LAPLACE_QUANTILES = {
    "log": lambda u: np.copysign(np.log(1 - abs(u)), u),
    "log1p": lambda u: np.copysign(np.log1p(-abs(u)), u),  # which NumPy vectorises only for AVX-512
}


def one_after_another(initializers, shape):
    return ready(lambda: [initializer.generate(shape) for initializer in initializers])


def jobs_against_parts():
    he = init.HeNormal()
    gates = he, init.GlorotUniform(), he, init.Normal(std=0.02)
    for shape in SHAPES:
        for dtype in "float32", "bfloat16":
            ours, parts = (ready(each.generate, shape, dtype=dtype) for each in (he / 30, he))
            yield Job(f"HeNormal() / 30 {dtype} {label(shape)}", {OURS: ours, PARTS: parts})
        ours = ready(init.Blocks(*gates).generate, shape)
        parts = one_after_another(gates, (shape[0] // len(gates), shape[1]))
        yield Job(f"Blocks of four {label(shape)}", {OURS: ours, PARTS: parts})


def jobs():
    generator = np.random.Generator(np.random.SFC64(0))
    for shape in SHAPES[1:]:
        peer = ready(generator.laplace, size=math.prod(shape))
        for name, quantile in LAPLACE_QUANTILES.items():
            ours = ready(init.Uniform(low=-1).map(quantile).generate, shape)
            yield Job(f"Laplace by map of {name} {label(shape)}", {OURS: ours, "NumPy": peer})
        for dtype in "complex64", "complex128":
            ours = ready(init.Normal().generate, shape, dtype=dtype)
            peer = ready(torch.randn, shape, dtype=getattr(torch, dtype))
            yield Job(f"Normal() {dtype} {label(shape)}", {OURS: ours, "PyTorch": peer})
