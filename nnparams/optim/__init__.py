"""Optimizers with PyTorch's mathematics and defaults, which update parameters in place."""

from nnparams.optim.algorithms import SGD, Adam, AdamW, RMSProp
from nnparams.optim.base import Optimizer
from nnparams.optim.clipping import clip_grad_norm

RMSprop = RMSProp

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSProp", "RMSprop", "clip_grad_norm"]
