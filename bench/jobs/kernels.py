"""The compiler's drivers, each on one small formula, and the matrix product, allocation included."""

from functools import partial

import numpy as np
import torch

import nnparams
from bench.job import OURS, Job, label
from nnparams import jit
from nnparams.jit.products import product


@jit.elementwise
def add(x, y):
    return x + y


@jit.elementwise
def tanh(x):
    return jit.tanh(x)


@jit.rowwise
def total(x):
    return jit.row_sum(x)


def job(name, shape, operands=1, **functions):
    def contestant(function, wrap):
        return lambda: partial(function, *(wrap(nnparams.normal(shape, rng=n).data) for n in range(operands)))

    wraps = {OURS: np.asarray, "NumPy": np.asarray, "PyTorch": torch.from_numpy}
    return Job(f"{name} {label(shape)}", {who: contestant(functions[who], wraps[who]) for who in wraps})


def jobs():
    for shape in (4, 3), (317, 316), (1000, 784), (3163, 3162):
        yield job("add", shape, nnparams=lambda x: add(x, x), NumPy=lambda x: x + x, PyTorch=lambda x: x + x)
        yield job("tanh", shape, nnparams=tanh, NumPy=np.tanh, PyTorch=torch.tanh)
        yield job("row sums", shape, nnparams=total, NumPy=lambda x: x.sum(1), PyTorch=lambda x: x.sum(1))
        yield job(
            "column sums",
            shape,
            nnparams=lambda x: total(x, axis=0),
            NumPy=lambda x: x.sum(0),
            PyTorch=lambda x: x.sum(0),
        )
    for shape in (64, 784), (1000, 784), (2000, 2000), (32, 128, 48):
        yield job(
            "x @ y.mT, each",
            shape,
            2,
            nnparams=lambda x, y: product(x, y.mT),
            NumPy=lambda x, y: x @ y.mT,
            PyTorch=lambda x, y: x @ y.mT,
        )
