"""Giving a model's tensors new memory, while each parameter stays the same Python object."""

import contextlib
import ctypes
import mmap
import numbers
from typing import Any

import torch
from torch import nn

from nnparams import devices
from nnparams.interop.torch import inventory, shards
from nnparams.interop.torch.inventory import Entry, Kind, Place

_HUGE_PAGE = 1 << 21


def resolve(device: Any) -> torch.device:
    """The CPU or one CUDA device, from a name, an index or a `torch.device`."""
    name = f"cuda:{device}" if isinstance(device, numbers.Integral) else str(device).strip().lower()
    if name.partition(":")[0] == devices.CPU:  # torch allows it an index, which tensors then drop
        return torch.device(devices.CPU)
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise RuntimeError(f"device={device!r} is not there; install a CUDA build of torch, or use 'cpu'")
    return torch.device(devices.resolve(f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name))


def replacements(
    tensors: list[tuple[str, torch.Tensor]], recorded: set[int], device: torch.device | None
) -> dict[int, torch.Tensor]:
    """For each tensor's id, an unfilled one on `device`. Those of `recorded` that share memory still do."""
    sharers: dict[torch.UntypedStorage, list[tuple[str, torch.Tensor]]] = {}
    for name, tensor in tensors:
        sharers.setdefault(shards.part_of(name, tensor).local.untyped_storage(), []).append((name, tensor))
    fresh = {}
    for storage, group in sharers.items():
        place, tied = device or storage.device, set()
        if len(group) > 1:
            tied = {
                id(tensor) for _, tensor in group if id(tensor) in recorded and not shards.is_dtensor(tensor)
            }
            if any(isinstance(tensor, nn.Parameter) and id(tensor) not in tied for _, tensor in group):
                _check_separate([pair for pair in group if isinstance(pair[1], nn.Parameter)])
        memory = torch.UntypedStorage(storage.nbytes(), device=place) if len(tied) > 1 else None
        for name, tensor in group:
            fresh[id(tensor)] = _replacement(name, tensor, place, memory if id(tensor) in tied else None)
    return fresh


def _replacement(
    name: str, tensor: torch.Tensor, device: torch.device, memory: torch.UntypedStorage | None
) -> torch.Tensor:
    """It has the class, attributes, strides and sharding of `tensor`."""
    is_plain = type(tensor) in (nn.Parameter, torch.Tensor) and tensor.layout is torch.strided
    if memory is not None and 0 not in tensor.stride():
        fresh = torch.empty(0, dtype=tensor.dtype, device=device)
        fresh.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    elif is_plain and tensor.is_contiguous():  # `empty_like` of a meta tensor runs in Python
        fresh = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    else:
        fresh = torch.empty_like(tensor, device=device)
    fresh.requires_grad_(tensor.requires_grad and tensor.is_leaf)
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


def _check_separate(tensors: list[tuple[str, torch.Tensor]]) -> None:
    """Refuse tensors that are tied only through their memory, since new memory would part them."""
    names: dict[int, str] = {}
    for name, tensor in tensors:
        local = shards.part_of(name, tensor).local
        first = names.setdefault(local.storage_offset(), name)
        if first != name and local.numel():
            raise ValueError(
                f"{name} and {first} are two tensors over one memory, which cannot be kept on a new device; "
                "tie them by assigning one tensor to both, as in head.weight = embed.weight"
            )


def install(layers: list[Place], entries: list[Entry], fresh: dict[int, torch.Tensor]) -> None:
    """Put each tensor's replacement in its place, all or none. Ties and optimizers stay valid."""
    swapped, assigned, views = [], [], []
    for entry in entries:
        for tensor in entry.tensors:
            if (new := fresh.get(id(tensor))) is None:
                continue
            holders = (
                [] if entry.kind is Kind.PARAMETER else [_holder(place, tensor) for place in entry.places]
            )
            if is_assigned := bool(holders) and None not in holders:
                assigned += [
                    (holder, place.attribute, new)
                    for holder, place in zip(holders, entry.places, strict=True)
                ]
            else:
                swapped.append((entry.name, tensor, new))
            if holders and tensor.is_meta and (tensor._base is not None or tensor.grad_fn):
                if (
                    tensor.grad_fn
                    and isinstance(tensor._base, nn.Parameter)
                    and _shares(new, fresh.get(id(tensor._base)))
                ):
                    views.append((new if is_assigned else tensor, tensor._base))
                _let_go(tensor)

    recurrent = [place.layer for place in layers if isinstance(place.layer, nn.RNNBase)]
    try:
        for layer in recurrent:
            layer._flat_weight_refs = []  # a tensor with a weak reference cannot be swapped
        _swap(swapped)
        for holder, attribute, new in assigned:
            holder[attribute] = new
    finally:
        # These layers keep flat or padded copies of their weights, which they rebuild after a conversion.
        for layer in recurrent + inventory.sharded_layers(layers):
            layer._apply(lambda tensor: tensor, recurse=False)
    with torch.enable_grad():
        for view, parameter in views:  # such as a decoder's `weight.T`, whose gradient must reach it
            _become(view, parameter.as_strided(view.shape, view.stride(), view.storage_offset()))


def _holder(place: Place, tensor: torch.Tensor) -> Any:
    """The layer's dict that has the tensor, or `None` if it lies deeper, as in a tuple."""
    return next(
        (own for own in (place.layer._buffers, vars(place.layer)) if own.get(place.attribute) is tensor), None
    )


def _shares(tensor: torch.Tensor, other: torch.Tensor | None) -> bool:
    return other is not None and tensor.untyped_storage() is other.untyped_storage()


def _let_go(tensor: torch.Tensor) -> None:
    """Cut a meta tensor from its base and its graph, which would keep them from being swapped."""
    with contextlib.suppress(RuntimeError):  # if that matters, `_swap` names the tensor that is held
        _become(tensor, tensor.data)


def _become(tensor: torch.Tensor, other: torch.Tensor) -> None:
    vars(other).update(vars(tensor))
    torch.utils.swap_tensors(tensor, other)


def _swap(replacements: list[tuple[str, torch.Tensor, torch.Tensor]]) -> None:
    for done, (name, tensor, fresh) in enumerate(replacements):
        try:
            torch.utils.swap_tensors(tensor, fresh)
        except RuntimeError as error:
            for _, *pair in replacements[:done]:
                torch.utils.swap_tensors(*pair)
            raise RuntimeError(
                f"{name} cannot be given new memory while a view, a graph or a weak reference "
                f"holds it ({error}); initialize the model before using it"
            ) from None
