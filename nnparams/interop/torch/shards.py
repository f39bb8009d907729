"""Which block of a `DTensor` this rank holds."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from nnparams.arguments import Window
from nnparams.init.pieces import cuts


class Part(NamedTuple):
    """The plain tensor that holds the block `[window]` of a tensor. A window of `None` is all of it."""

    local: torch.Tensor
    window: Window | None


def is_dtensor(tensor: torch.Tensor) -> bool:
    # The module is slow to import, and no DTensor can exist until someone has.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def part_of(name: str, tensor: torch.Tensor) -> Part:
    """What this rank holds of a tensor. It takes no communication."""
    if not is_dtensor(tensor):
        return Part(tensor, None)
    local, mesh = tensor._local_tensor, tensor.device_mesh
    coordinate = mesh.get_coordinate()
    if coordinate is None:  # the rank is outside the mesh
        return Part(local, (slice(0, 0),) * tensor.ndim)
    window = window_of(name, tensor.shape, tensor.placements, mesh.shape, coordinate)
    expected = tuple(span.stop - span.start for span in window)
    if local.shape != expected and (local.numel() or math.prod(expected)):
        raise ValueError(
            f"{name} holds a block of shape {tuple(local.shape)} here, but {tensor.placements} of shape "
            f"{tuple(tensor.shape)} gives this rank {expected}; split it as torch.chunk does"
        )
    return Part(local, window)


def gathered(tensor: torch.Tensor) -> torch.Tensor:
    """All of a tensor's values, on the CPU."""
    return (tensor.full_tensor() if is_dtensor(tensor) else tensor).cpu()


def entire(shape: Sequence[int]) -> Window:
    return tuple(slice(0, size) for size in shape)


def pieces(window: Window, most: int) -> Iterator[tuple[Window, Window]]:
    """Windows of at most `most` elements that make up `window` in row-major order, and their places in it."""
    sizes = [span.stop - span.start for span in window]
    if math.prod(sizes) <= most:
        yield window, entire(sizes)
        return
    starts = [span.start for span in window]
    for place in cuts(tuple(sizes), most):
        spans = zip(starts, place, strict=True)
        yield tuple(slice(start + span.start, start + span.stop) for start, span in spans), place


def window_of(
    name: str, shape: Sequence[int], placements: Sequence[Any], mesh: Sequence[int], coordinate: Sequence[int]
) -> Window:
    """The block that `placements` give to the rank at `coordinate`, in a mesh of shape `mesh`."""
    spans = [range(size) for size in shape]
    for span_axis, mesh_axes in _cutting_order(name, len(shape), placements, mesh).items():
        for axis in mesh_axes:
            step = -(-len(spans[span_axis]) // mesh[axis])  # as in torch.chunk
            spans[span_axis] = spans[span_axis][coordinate[axis] * step :][:step]
    return tuple(slice(span.start, span.start + len(span)) for span in spans)


def _cutting_order(
    name: str, ndim: int, placements: Sequence[Any], mesh: Sequence[int]
) -> dict[int, list[int]]:
    """For each sharded axis of the tensor, the mesh's axes in the order in which they cut it.

    That is left to right, but for a `_StridedShard`, which FSDP puts over tensor parallelism: it cuts
    once the axes to its right have made `split_factor` pieces.
    """
    from torch.distributed.tensor.placement_types import Replicate, Shard, _StridedShard

    orders: dict[int, list[int]] = {}
    for axis, placement in reversed(list(enumerate(placements))):
        if isinstance(placement, Replicate):
            continue
        if isinstance(placement, (Shard, _StridedShard)):
            order = orders.setdefault(placement.dim % ndim, [])
            pieces = [math.prod(mesh[earlier] for earlier in order[:end]) for end in range(len(order) + 1)]
            wanted = placement.split_factor if isinstance(placement, _StridedShard) else 1
            if wanted in pieces:
                order.insert(pieces.index(wanted), axis)
                continue
        raise ValueError(
            f"{name} has the placement {placement!r}, under which a rank does not hold one block of the "
            "values; fill it as Shard or Replicate, and redistribute it afterwards"
        )
    return orders
