"""Giving a model's parameters new memory, while each stays the same Python object."""

import contextlib
import ctypes
import mmap
import numbers
from typing import Any

import torch
from torch import nn

from nnparams import devices
from nnparams.interop.torch import inventory, shards

_HUGE_PAGE = 1 << 21


def resolve(device: Any) -> torch.device:
    """The CPU or one CUDA device, from a name, an index or a `torch.device`."""
    name = f"cuda:{device}" if isinstance(device, numbers.Integral) else str(device).strip().lower()
    if name.partition(":")[0] == devices.CPU:  # torch allows it an index, which tensors then drop
        return torch.device(devices.CPU)
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise RuntimeError(f"device={device!r} is not there; install a CUDA build of torch, or use 'cpu'")
    return torch.device(devices.resolve(f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name))


def replacement(name: str, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """An unfilled tensor on `device` with the class, attributes, strides and sharding of `tensor`."""
    fresh = torch.empty_like(tensor, device=device).requires_grad_(tensor.requires_grad)
    fresh.__class__ = type(tensor)
    vars(fresh).update(vars(tensor))
    if device.type == devices.CPU and hasattr(mmap, "MADV_HUGEPAGE"):
        _ask_for_huge_pages(shards.part_of(name, fresh).local)
    return fresh


def _ask_for_huge_pages(tensor: torch.Tensor) -> None:
    """Do as NumPy's allocator does: faulting in small pages costs more than computing the values."""
    if tensor.nbytes >= _HUGE_PAGE:
        start = tensor.data_ptr() - tensor.data_ptr() % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes), mmap.MADV_HUGEPAGE)


def check_separate(tensors: list[tuple[str, torch.Tensor]]) -> None:
    """Refuse tensors that are tied only through their memory, since new memory would part them."""
    names: dict[tuple[torch.UntypedStorage, int], str] = {}
    for name, tensor in tensors:
        local = shards.part_of(name, tensor).local
        first = names.setdefault((local.untyped_storage(), local.storage_offset()), name)
        if first != name and local.numel():
            raise ValueError(
                f"{name} and {first} are two tensors over one memory, which cannot be kept on a new device; "
                "tie them by assigning one tensor to both, as in head.weight = embed.weight"
            )


def install(model: nn.Module, replacements: list[tuple[str, torch.Tensor, torch.Tensor]]) -> None:
    """Swap each tensor's contents for its replacement's, all or none. Ties and optimizers stay valid."""
    recurrent = [layer for layer in model.modules() if isinstance(layer, nn.RNNBase)]
    try:
        for layer in recurrent:
            layer._flat_weight_refs = []  # a tensor with a weak reference cannot be swapped
        with contextlib.ExitStack() as undo:
            for name, tensor, fresh in replacements:
                try:
                    torch.utils.swap_tensors(tensor, fresh)
                except RuntimeError as error:
                    raise RuntimeError(
                        f"{name} cannot be given new memory while a view, a graph or a weak reference "
                        f"holds it ({error}); initialize the model before using it"
                    ) from None
                undo.callback(torch.utils.swap_tensors, tensor, fresh)
            undo.pop_all()
    finally:
        # These layers keep flat or padded copies of their weights, which they rebuild after a conversion.
        for layer in recurrent + inventory.sharded_layers(model):
            layer._apply(lambda tensor: tensor, recurse=False)
