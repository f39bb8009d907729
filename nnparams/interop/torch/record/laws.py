"""PyTorch's random operations in terms of our stream, as `docs/stream.md` specifies them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from nnparams import init

Drawer = Callable[[init.Initializer, torch.dtype], torch.Tensor]
"""Makes a draw in the shape of the operation's result."""

_MOST_INTEGERS = 2**53  # that one float64 tells apart
UNIFORM, NORMAL = init.Uniform(), init.Normal()


# Equal layers then share one initializer, and its set-up.
@functools.lru_cache(1024)
def uniform(low: float, high: float) -> init.Initializer:
    return init.Uniform(low=low, high=high)


@functools.lru_cache(1024)
def normal(mean: float, std: float) -> init.Initializer:
    return init.Normal(mean=mean, std=std)


@functools.lru_cache(1024)
def truncated_normal(mean: float, std: float, a: float, b: float) -> init.Initializer:
    return init.TruncatedNormal(mean=mean, std=std, cutoff=((a - mean) / std, (b - mean) / std))


def values(
    name: str, given: dict[str, Any], out: torch.Tensor, draw: Drawer
) -> init.Initializer | torch.Tensor | None:
    """What `aten.<name>` puts in `out`: one of our laws, or arithmetic on a draw, or `None` if unknown."""

    def fraction() -> torch.Tensor:
        return draw(UNIFORM, torch.float64)

    match name.removesuffix("_").removesuffix("_like").removesuffix("_functional"):
        case "uniform" | "rand":
            return uniform(given.get("from", 0.0), given.get("to", 1.0))
        case "normal" | "randn":
            mean, std = given.get("mean", 0.0), given.get("std", 1.0)
            if isinstance(mean, torch.Tensor) or isinstance(std, torch.Tensor):
                return draw(NORMAL, out.dtype) * std + mean
            if mean and out.is_complex():  # PyTorch adds it to both parts
                return draw(normal(0.0, std), out.dtype) + complex(mean, mean)
            return normal(mean, std)
        case "log_normal":
            return draw(normal(given["mean"], given["std"]), torch.float64).exp()
        case "exponential":
            return (-fraction()).log1p() / -given["lambd"]
        case "cauchy":
            return ((fraction() - 0.5) * math.pi).tan() * given["sigma"] + given["median"]
        case "geometric":
            return ((-fraction()).log1p() / math.log1p(-given["p"])).floor() + 1
        case "bernoulli":
            return fraction() < given.get("p", given["self"])
        case "randperm":
            return fraction().argsort(stable=True)
        case "randint" | "random":
            low, high = given.get("low", given.get("from", 0)), given.get("high", given.get("to"))
            if isinstance(high, int) and high - low <= _MOST_INTEGERS:
                return (fraction() * (high - low)).long() + low
    return None
