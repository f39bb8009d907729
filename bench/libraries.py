"""What differs between nnparams and PyTorch in a training step."""

import itertools
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from bench.job import OURS


class Library(NamedTuple):
    nn: ModuleType
    functions: ModuleType
    BatchNorm: type
    split: Callable
    optimizer: Callable
    """From a class's name and the parameters."""
    tensor: Callable = np.asarray
    prepared: Callable = lambda module: module


def ours():
    from nnparams import nn, optim

    return Library(nn, nn, nn.BatchNorm, np.split, lambda name, weights: getattr(optim, name)(weights))


def pytorch():
    import torch
    from torch import nn

    def optimizer(name, weights):
        return getattr(torch.optim, name)(weights, fused=True)

    return Library(nn, nn.functional, nn.BatchNorm2d, torch.chunk, optimizer, torch.from_numpy)


def pytorch_with_channels_last():
    import torch

    def reordered(x):
        has_pixels = getattr(x, "ndim", 4) == 4
        return x.to(memory_format=torch.channels_last) if has_pixels else x

    return pytorch()._replace(tensor=lambda x: reordered(torch.from_numpy(x)), prepared=reordered)


LIBRARIES = {OURS: ours, "PyTorch": pytorch, "PyTorch, channels last": pytorch_with_channels_last}


def libraries_for(model):
    return list(LIBRARIES)[: 3 if model.has_images else 2]


def batches(model, convert=np.asarray, count=200):
    """Many in turn: one alone is soon learnt, and leaves subnormal gradients to time."""
    generator = np.random.default_rng(0)
    return itertools.cycle([tuple(map(convert, model.batch(generator))) for _ in range(count)])


def trainer(model, who, count=200):
    """A function that takes one step, and the optimizer."""
    library = LIBRARIES[who]()
    module, data = library.prepared(model.build(library)), batches(model, library.tensor, count)
    optimizer = library.optimizer(model.optimizer, module.parameters())
    loss = getattr(library.functions, model.loss)

    def step():
        x, y = next(data)
        optimizer.zero_grad()
        loss(module(x), y).backward()
        optimizer.step()

    return step, optimizer
