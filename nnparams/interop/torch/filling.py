"""Filling one tensor in place."""

from typing import Any, TypeAlias

import torch
from torch.autograd.graph import increment_version
from torch.overrides import handle_torch_function

from nnparams import arguments, init
from nnparams.arguments import Shape, ShapeLike, Window
from nnparams.init.registry import InitializerLike
from nnparams.interop import seeds
from nnparams.interop.torch import memory, shards
from nnparams.random.keys import DIGEST_SIZE, Key, RngLike, draw

TorchRngLike: TypeAlias = "RngLike | torch.Generator"


def fill_(
    tensor: torch.Tensor,
    initializer: InitializerLike,
    *,
    rng: TorchRngLike = None,
    shape: ShapeLike | None = None,
    window: Window | None = None,
) -> torch.Tensor:
    """Fill a CPU or CUDA tensor in place, with any strides and no copy, and return it.

    It then equals `initializer.generate(tensor.shape, dtype=..., rng=rng)`. Of a `DTensor`, each rank
    computes only its own shard, with no communication, so all must pass the same seeded `rng`. A shard
    that you cut yourself gets the block `[window]` of a tensor of `shape`.

        fill_(layer.weight, init.HeNormal(), rng=7)
    """
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(
            f"tensor is a {type(tensor).__name__}, not a torch.Tensor; for a module use initialize(model), "
            "and for an array or a Variable initializer(array)"
        )
    check_shaped("tensor", tensor)
    initializer = init.get(
        initializer if isinstance(initializer, init.Initializer) else translated(initializer)
    )
    if torch._C._is_torch_function_mode_enabled():  # a deferred build records the call
        return handle_torch_function(fill_, (), tensor, initializer, rng=rng, shape=shape, window=window)
    local, own_window = shards.part_of("tensor", tensor)
    array = memory.array_of("tensor", local)
    if shape is not None or window is not None:
        shape, window = _cut(tensor, shape, window, own_window)
    elif own_window is not None:
        shape, window = tuple(tensor.shape), own_window
    if initializer.random and (own_window is not None or shape not in (None, array.shape)):
        seeds.check_seeded(rng)
    if rng is not None and isinstance(rng, torch.Generator):  # PyTorch's metaclass makes this test slow
        initializer.check(shape or array.shape, array.dtype)  # a refused call takes no draw
        rng = key_of(rng) if initializer.random else None
    if not array.size:  # a rank that holds nothing must still refuse, and draw, in step with the rest
        initializer.check(shape or tensor.shape, array.dtype)
        if initializer.random:
            draw(rng)
    elif local.is_cuda:
        with memory.current_stream(array):
            initializer.fill_window(array, shape, window, rng=rng)
    else:
        initializer.fill_window(array, shape, window, rng=rng)
    increment_version((tensor,) if local is tensor else (tensor, local))
    return tensor


def _cut(tensor: torch.Tensor, shape: Any, window: Any, own_window: Window | None) -> tuple[Shape, Any]:
    if own_window is not None:
        raise ValueError("tensor is a DTensor, which knows its own block; leave out shape= and window=")
    if shape is None:
        raise ValueError(f"window={window!r} is a block of nothing; pass shape=, that of the whole tensor")
    whole = arguments.shape(shape)
    if (size := arguments.window(window, whole)[1]) != tensor.shape:
        raise ValueError(
            f"window={window!r} of shape={whole} has shape {size}, but tensor has {tuple(tensor.shape)}; "
            "match them"
        )
    return whole, window


def key_of(rng: TorchRngLike) -> Key:
    """`Key(rng)`. A `torch.Generator` names it by its next 16 bytes."""
    if not isinstance(rng, torch.Generator):
        return Key(rng)
    digest = torch.randint(256, (DIGEST_SIZE,), generator=rng, device=rng.device)
    return Key.from_digest(bytes(digest.tolist()))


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
