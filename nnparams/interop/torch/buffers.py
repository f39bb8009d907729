"""The values of a meta model's buffers."""

import numbers
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch

from nnparams import devices, dtypes
from nnparams.interop.torch import layers, shards
from nnparams.interop.torch.inventory import Entry


def starting_values(buffers: list[Entry], given: Mapping[str, Any], prefix: str) -> dict[str, torch.Tensor]:
    """For each meta buffer by name, a tensor of its shape and dtype."""
    if not isinstance(given, Mapping) or not all(isinstance(glob, str) for glob in given):
        raise TypeError(f"buffers={given!r} does not map globs to values; write it like {{'*.mask': mask}}")
    values, used, uncovered = {}, set(), []
    for entry in buffers:
        (buffer,), first = entry.tensors, entry.places[0]
        value = layers.starting_value(first.layer, first.attribute)
        if value is None:
            globs = [glob for glob in given if any(fnmatchcase(place.name, glob) for place in entry.places)]
            used.update(globs[:1])
            value = given[globs[0]] if globs else None
        if buffer.is_meta and value is None:
            uncovered.append(entry.name)
        elif buffer.is_meta:
            values[entry.name] = _fitted(entry.name, value, buffer)
    if uncovered:
        raise ValueError(
            f"no value is known for the meta buffers {', '.join(uncovered)}; "
            f"give each one, as in buffers={{{uncovered[0]!r}: tensor}}"
        )
    if not prefix and (idle := [glob for glob in given if glob not in used]):
        raise ValueError(
            f"no buffer takes its value from {', '.join(map(repr, idle))} in buffers; correct or remove it"
        )
    return values


def on_device(entry: Entry, value: torch.Tensor | None, device: torch.device) -> torch.Tensor:
    """A new buffer that holds this rank's part of `value`, or else the old one's values."""
    (buffer,) = entry.tensors
    if value is None:
        return buffer.to(device)
    fresh = torch.empty_like(buffer, device=device)
    local, window = shards.part_of(entry.name, fresh)
    if local.numel():
        local.copy_(value if window is None else value[window])
    return fresh


def _as_tensor(name: str, value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        if value.is_meta:
            raise ValueError(f"buffers gives {name} a meta tensor, which has no values; make it on the CPU")
        return value.detach()
    if devices.is_array(value) or isinstance(value, (numbers.Number, np.generic, list, tuple)):
        array = np.array(devices.to_device(value, devices.CPU), order="C")
        return torch.from_numpy(array.astype(dtypes.working(array.dtype), copy=False))
    raise TypeError(f"buffers gives {name} the value {value!r}; pass a tensor, an array or a number")


def _fitted(name: str, value: Any, buffer: torch.Tensor) -> torch.Tensor:
    exact = _as_tensor(name, value)
    rounds = buffer.is_complex() or (buffer.is_floating_point() and not exact.is_complex())
    if not rounds and (exact.is_complex() or not exact.to(buffer.dtype).to(exact.dtype).equal(exact)):
        raise ValueError(
            f"buffers gives {name} values that its dtype, {buffer.dtype}, cannot hold; cast them"
        )
    try:
        return exact.to(buffer.dtype).expand(buffer.shape)
    except RuntimeError:
        raise ValueError(
            f"buffers gives {name} a value of shape {tuple(exact.shape)}; "
            f"pass one that broadcasts to {tuple(buffer.shape)}"
        ) from None
