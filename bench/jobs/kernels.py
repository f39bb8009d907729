"""The compiler's drivers, each on one small formula, allocation included."""

import numpy as np
import torch

import nnparams
from bench.job import OURS, Job, label, ready
from nnparams import jit


@jit.elementwise
def add(x, y):
    return x + y


@jit.elementwise
def tanh(x):
    return jit.tanh(x)


@jit.rowwise
def total(x):
    return jit.row_sum(x)


def job(name, shape, **functions):
    def contestant(function, wrap):
        return lambda: ready(function, wrap(nnparams.normal(shape, rng=0).data))()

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
