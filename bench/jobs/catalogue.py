"""The other constructors, allocation included."""

from functools import partial

import jax
import numpy as np
import torch
from torch.nn import init as theirs

import nnparams
from bench.job import OURS, Job, label, ready
from bench.peers import by_jax, by_torch

flax = jax.nn.initializers


def parameter_by_torch(fill, shape):
    return ready(lambda: torch.nn.Parameter(fill(torch.empty(shape))))


def job(constructor, shape, *values, keywords=None, **peers):
    ours = ready(constructor, *values, shape, **keywords or {})
    return Job(f"{constructor.__name__} {label(shape)}", {OURS: ours, **peers})


def jobs():
    for shape in (4, 3), (256, 784):
        yield job(nnparams.glorot_uniform, shape, PyTorch=parameter_by_torch(theirs.xavier_uniform_, shape))
    yield job(
        nnparams.he_normal, (64, 3, 7, 7), PyTorch=parameter_by_torch(theirs.kaiming_normal_, (64, 3, 7, 7))
    )

    squares = [(side, side) for side in (4, 30, 128, 300, 1024, 2500)]
    for shape in [*squares, (4096, 1024), (1024, 4096), (10, 784), (50_000, 12), (128, 64, 3, 3)]:
        peers = {
            "PyTorch": by_torch(theirs.orthogonal_, shape),
            "JAX": by_jax(flax.orthogonal(column_axis=0), shape),
        }
        yield job(nnparams.orthogonal, shape, **peers)
    yield job(
        nnparams.delta_orthogonal, (256, 256, 3, 3), JAX=by_jax(flax.delta_orthogonal(), (3, 3, 256, 256))
    )
    for shape in (8, 8, 3, 3), (256, 256, 3, 3):
        yield job(nnparams.dirac, shape, PyTorch=by_torch(theirs.dirac_, shape))
    for shape in (10, 10), (1000, 784), (100_003, 17):
        peer = by_torch(partial(theirs.sparse_, sparsity=0.9), shape)
        yield job(nnparams.sparse, shape, keywords={"sparsity": 0.9}, PyTorch=peer)

    for shape in (4, 3), (1000, 784), (5000, 4001):
        yield job(nnparams.zeros, shape, NumPy=ready(np.zeros, shape, "f"), PyTorch=ready(torch.zeros, shape))
        yield job(
            nnparams.identity, shape, NumPy=ready(np.eye, *shape, dtype="f"), PyTorch=ready(torch.eye, *shape)
        )
    for shape in (4, 3), (317, 316), (1000, 784), (2000, 1500), (5000, 4001):
        peers = {"NumPy": ready(np.full, shape, 0.5, "f"), "PyTorch": ready(torch.full, shape, 0.5)}
        yield job(nnparams.constant, shape, 0.5, **peers)
