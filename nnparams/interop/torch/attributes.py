"""The tensors that a layer holds without having registered them."""

import functools
import gc
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

RECORD = "_nnparams_record"
"""The attribute in which a deferred layer or tensor keeps what it remembers."""

_DEEPEST = 6
_PLUMBING = frozenset(vars(nn.Module())) | {RECORD, "_flat_weights"}
_PLAIN = frozenset({bool, int, float, str, type(None)})
# These keep private copies of a model's tensors, and see to them themselves.
_MACHINERY = ("torch.distributed.", "torch._", "torch.optim.", "torch.fx.", "torch.nn.parallel.", "logging")


def tensors_of(layer: nn.Module, seen: set[int]) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor in an attribute, a container, an object or a closure. `seen` has the ids to pass over."""
    for name, value in vars(layer).items():
        if name not in _PLUMBING and type(value) not in _PLAIN:
            yield from _inside(name, value, seen, _DEEPEST)


def _inside(name: str, value: Any, seen: set[int], depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        if not nn.parameter.is_lazy(value):  # it has nothing to fill or to keep
            yield name, value
    elif depth and id(value) not in seen:
        seen.add(id(value))
        for key, item in _contents(value):
            if type(item) not in _PLAIN:
                yield from _inside(f"{name}.{str(key).strip('.') or '_'}", item, seen, depth - 1)


def _contents(value: Any) -> Iterable[tuple[Any, Any]]:
    match value:
        case dict():
            return value.items()
        case list() | tuple():
            return enumerate(value)
        case functools.partial():
            return [*enumerate(value.args), *value.keywords.items()]
        case types.FunctionType() if not (value.__module__ or "").startswith(_MACHINERY):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            captured = [(name, item) for name, cell in cells for item in gc.get_referents(cell)]  # if set
            return [*enumerate(value.__defaults__ or ()), *captured]
        case nn.Module() if RECORD in vars(value):  # a layer of another stage
            return ()
        case nn.Module():
            own = {name: item for name, item in vars(value).items() if name not in _PLUMBING}
            parts = value._parameters, value._buffers, value._modules, own
            return [item for part in parts for item in part.items()]
        case type() | types.ModuleType():
            return ()
    return () if type(value).__module__.startswith(_MACHINERY) else getattr(value, "__dict__", {}).items()
