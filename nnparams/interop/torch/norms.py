"""`weight_norm` and `spectral_norm`, in both of PyTorch's forms: one weight, and tensors derived from it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.functional import normalize
from torch.nn.utils.parametrizations import _SpectralNorm, _WeightNorm
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from nnparams import init
from nnparams.init.rules import join
from nnparams.interop.torch.filling import fill_
from nnparams.interop.torch.inventory import Place
from nnparams.random import Key

_POWER_ITERATIONS = 64

Values = Callable[[torch.Tensor], torch.Tensor]
"""The whole values that another of the model's tensors is given."""


class Derived(NamedTuple):
    tensor: torch.Tensor
    description: str
    compute: Callable[[Values, Key], torch.Tensor]


class Norm(NamedTuple):
    place: Place
    """The weight's name and layer, as if it had no norm."""
    weight: torch.Tensor
    """The parameter that has the weight's shape."""
    derived: list[Derived]


def find(layers: list[Place]) -> Iterator[Norm]:
    for name, path in layers:
        layer = path[-1]
        for hook in layer._forward_pre_hooks.values():
            if isinstance(hook, WeightNorm):
                parts = (getattr(layer, hook.name + suffix) for suffix in ("_v", "_g", ""))
                yield _by_length(Place(join(name, hook.name), path), hook, *parts)
            elif isinstance(hook, SpectralNorm):
                parts = (getattr(layer, hook.name + suffix) for suffix in ("_orig", "_u", "_v", ""))
                yield _by_spectrum(Place(join(name, hook.name), path), hook, *parts)
        if "parametrizations" not in layer._modules:  # a TorchScript layer's has no `get`
            continue
        chains = layer._modules["parametrizations"]
        for attribute, chain in chains.items() if isinstance(chains, nn.ModuleDict) else ():
            place = Place(join(name, attribute), path)
            match list(chain) if isinstance(chain, nn.utils.parametrize.ParametrizationList) else None:
                case [_WeightNorm() as norm]:
                    yield _by_length(place, norm, chain.original1, chain.original0)
                case [_SpectralNorm() as norm] if chain.original.ndim > 1:
                    yield _by_spectrum(place, norm, chain.original, norm._u, norm._v)


def _by_length(
    place: Place, norm: Any, direction: torch.Tensor, length: torch.Tensor, shown: Any = None
) -> Norm:
    derived = [
        Derived(
            length,
            "the weight's norm",
            lambda values, _: torch.norm_except_dim(values(direction), 2, norm.dim),
        ),
        Derived(
            shown,
            "the normed weight",
            lambda values, _: torch._weight_norm(values(direction), values(length), norm.dim),
        ),
    ]
    return Norm(place, direction, derived[: 1 if shown is None else 2])


def _by_spectrum(
    place: Place, norm: Any, weight: torch.Tensor, left: torch.Tensor, right: torch.Tensor, shown: Any = None
) -> Norm:
    def matrix(values: Values) -> torch.Tensor:
        rows = values(weight).movedim(norm.dim, 0)
        return rows.reshape(len(rows), -1).to(torch.promote_types(rows.dtype, torch.float32))

    def find_right(values: Values, key: Key) -> torch.Tensor:
        rows = matrix(values)
        vector = fill_(rows.new_empty(rows.shape[1]), init.Normal(), rng=key)
        for _ in range(_POWER_ITERATIONS):
            vector = normalize(rows.mH @ normalize(rows @ vector, dim=0, eps=norm.eps), dim=0, eps=norm.eps)
        return vector

    def image(values: Values) -> torch.Tensor:
        rows = matrix(values)
        return rows @ values(right).to(rows.dtype)

    derived = [
        Derived(right, "the weight's first singular vector", find_right),
        Derived(
            left,
            "the weight's first singular vector",
            lambda values, _: normalize(image(values), dim=0, eps=norm.eps),
        ),
        Derived(shown, "the normed weight", lambda values, _: values(weight) / image(values).norm()),
    ]
    return Norm(place, weight, derived[: 2 if shown is None else 3])
