"""`buffers=`: values that the user gives for buffers and tensor attributes."""

import numbers
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch

from nnparams import devices, dtypes
from nnparams.interop.torch import layers
from nnparams.interop.torch.inventory import Entry


def given_values(buffers: list[Entry], given: Mapping[str, Any], is_part: bool) -> dict[str, Any]:
    """What `buffers=` gives to each entry, by name."""
    if not isinstance(given, Mapping) or not all(isinstance(glob, str) for glob in given):
        raise TypeError(f"buffers={given!r} does not map globs to values; write it like {{'*.mask': mask}}")
    globs = [glob for glob in given if not set(glob).isdisjoint("*?[")]
    values, used = {}, set()
    for entry in buffers if given else ():
        first = entry.places[0]
        # A catch-all is for what nothing else explains, so a norm's statistics must be asked for by name.
        is_known = layers.starting_value(first.layer, first.attribute) is not None
        selectors = [place.name for place in entry.places if place.name in given] or [
            glob
            for glob in globs
            if any(fnmatchcase(place.name, glob) for place in entry.places)
            and (not is_known or first.attribute in glob)
        ][:1]
        used.update(selectors)
        if selectors:
            values[entry.name] = given[selectors[0]]
    if not is_part and (idle := [glob for glob in given if glob not in used]):
        raise ValueError(
            f"no buffer takes its value from {', '.join(map(repr, idle))} in buffers; correct or remove it"
        )
    return values


def _as_tensor(name: str, value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        if value.is_meta:
            raise ValueError(f"buffers gives {name} a meta tensor, which has no values; make it on the CPU")
        return value.detach()
    if devices.is_array(value) or isinstance(value, (numbers.Number, np.generic, list, tuple)):
        array = np.array(devices.to_device(value, devices.CPU), order="C")
        return torch.from_numpy(array.astype(dtypes.working(array.dtype), copy=False))
    raise TypeError(f"buffers gives {name} the value {value!r}; pass a tensor, an array or a number")


def fitted(name: str, value: Any, buffer: torch.Tensor) -> torch.Tensor:
    """`value` in the buffer's shape and dtype."""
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
