"""Filling one tensor in place."""

from typing import Any

import torch
from torch.autograd.graph import increment_version

from nnparams import init
from nnparams.init.registry import InitializerLike
from nnparams.interop import seeds
from nnparams.interop.torch import memory, shards
from nnparams.random.keys import RngLike, draw


def fill_(tensor: torch.Tensor, initializer: InitializerLike, *, rng: RngLike = None) -> torch.Tensor:
    """Fill a CPU or CUDA tensor in place, with any strides and no copy, and return it.

    It then equals `initializer.generate(tensor.shape, dtype=..., rng=rng)`. Of a `DTensor`, each rank
    computes only its own shard, with no communication, so all must pass the same seeded `rng`.

        fill_(layer.weight, init.HeNormal(), rng=7)
    """
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(
            f"tensor is a {type(tensor).__name__}, not a torch.Tensor; for a module use initialize(model), "
            "and for an array or a Variable initializer(array)"
        )
    check_shaped("tensor", tensor)
    if not isinstance(initializer, init.Initializer):
        initializer = init.get(translated(initializer))
    local, window = shards.part_of("tensor", tensor)
    array, whole = memory.array_of("tensor", local), None
    if window is not None:
        whole = tuple(tensor.shape)
        if initializer.random:
            seeds.check_seeded(rng)
    if not array.size:  # a rank that holds nothing must still refuse, and draw, in step with the rest
        initializer.check(tensor.shape, array.dtype)
        if initializer.random:
            draw(rng)
    elif local.is_cuda:
        with memory.current_stream(array):
            initializer.fill_window(array, whole, window, rng=rng)
    else:
        initializer.fill_window(array, whole, window, rng=rng)
    increment_version((tensor,) if local is tensor else (tensor, local))
    return tensor


def check_shaped(name: str, tensor: torch.Tensor) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        raise ValueError(f"{name} belongs to a lazy layer, and has no shape yet; run one forward pass first")


def translated(spec: Any) -> InitializerLike:
    """What a torch user passes for an initializer, in a form that `init.get` reads."""
    if isinstance(spec, torch.Tensor):
        return (spec.float() if spec.dtype is torch.bfloat16 else spec).detach().cpu().clone().numpy()
    if getattr(getattr(spec, "func", spec), "__module__", None) == "torch.nn.init":
        raise TypeError(
            f"{spec!r} draws from torch's generator, and cannot fill a shard; "
            "pass its twin from nnparams.init, such as init.HeNormal() or 'xavier_uniform'"
        )
    return spec
