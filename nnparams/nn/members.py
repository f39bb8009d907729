"""Looking through a module for what it holds, and naming it."""

import dataclasses
import functools
import gc
import types
from collections import UserDict, UserList, deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from nnparams.autodiff import Variable

if TYPE_CHECKING:
    from nnparams.nn.module import Module

_MAPPINGS = (dict, UserDict, types.MappingProxyType)
_SEQUENCES = (list, tuple, deque, UserList)
ATOMS = frozenset({bool, int, float, str, bytes, type(None)})
_OWN_CLASSES = f"{__package__}."
_NOT_HELD = (type, types.ModuleType, types.FrameType, types.GeneratorType)  # these lead to the whole program


class Owner:
    """What the search needs of `Module`."""

    _buffer_names: frozenset[str] = frozenset()
    _expected: frozenset[str] = frozenset()
    """Local names that have held a parameter, and must again when parameters are listed."""
    _views: frozenset[str] = frozenset()
    """Local names under which `__init__` left a view of a parameter, such as `self.w.T`."""


_BOOKKEEPING = frozenset({"_buffer_names", "_expected", "_views", "_defaults"})


class Member(NamedTuple):
    """Something that a module holds, directly or in containers."""

    name: str
    value: Any
    owner: "Module"
    local_name: str

    @property
    def is_parameter(self) -> bool:
        return type(self.value) is Variable and self.value.is_parameter

    @property
    def is_buffer(self) -> bool:
        return self.local_name in self.owner._buffer_names

    @property
    def label(self) -> str:
        where = "" if self.name == self.local_name else f" ({self.name})"
        return f"{type(self.owner).__name__}.{self.local_name}{where}"


def attributes(holder: Any) -> dict[str, Any]:
    """An object's attributes, those in slots included."""
    state: Any = object.__getstate__(holder)
    if type(state) is tuple:
        return (state[0] or {}) | state[1]
    return state or {}


def _items(holder: Any) -> Iterable[tuple[Any, Any]] | None:
    """What a container holds, by name; `None` for anything else."""
    kind = type(holder)  # unlike `isinstance`, this does not see through a weak proxy
    entries: Iterable[tuple[Any, Any]] | None = None
    if issubclass(kind, _SEQUENCES):
        entries = enumerate(holder)
    elif issubclass(kind, _MAPPINGS):
        entries = holder.items()
    if issubclass(kind, Owner):
        own = [item for item in attributes(holder).items() if item[0] not in _BOOKKEEPING]
        return sorted([*own, *(entries or ())], key=lambda item: type(item[1]) is not Variable)
    if entries is not None:
        return entries
    if issubclass(kind, functools.partial):
        return ("func", holder.func), ("args", holder.args), ("keywords", holder.keywords)
    if issubclass(kind, types.SimpleNamespace) or dataclasses.is_dataclass(kind):
        return attributes(holder).items()
    return None


def _below(start: Member, root: Any, every_name: bool, deep: bool, repeats: bool = False) -> Iterator[Member]:
    """Depth first, with a stack of its own, since a chain of modules may be long."""
    entered = {id(root), id(start.value)}
    stack = [(start, iter(_items(start.value) or ()))]
    while stack:
        holder, items = stack[-1]
        is_owner = issubclass(type(holder.value), Owner)
        owner, local = (holder.value, "") if is_owner else (holder.owner, holder.local_name)
        for key, value in items:
            if type(value) in ATOMS or ((is_repeat := id(value) in entered) and not repeats):
                continue
            member = Member(_joined(holder.name, key), value, owner, _joined(local, key))
            yield member
            if is_repeat or type(value) is Variable or (not deep and issubclass(type(value), Owner)):
                continue
            if (inside := _items(value)) is not None:
                entered.add(id(value))
                stack.append((member, iter(inside)))
                break
        else:
            stack.pop()
            if every_name:  # only a reference back to a parent is passed over
                entered.remove(id(holder.value))


def _joined(path: str, key: Any) -> str:
    name = str(key)
    return f"{path}.{name}" if path and name else path or name


def walk(
    module: "Module", *, every_name: bool = False, deep: bool = True, repeats: bool = False
) -> Iterator[Member]:
    """What is below `module`, in PyTorch's order: own Variables first.

    A shared module or container is entered once, unless `every_name` is asked for, since there may be
    exponentially many names. Without `deep`, other modules are not entered at all. With `repeats`,
    what has been entered is listed again wherever it is met.
    """
    return _below(Member("", module, module, ""), module, every_name, deep, repeats)


def walk_attribute(module: "Module", name: str, value: Any) -> Iterator[Member]:
    """`value` as the attribute `name`, and what it holds outside other modules."""
    member = Member(name, value, module, name)
    yield member
    if not issubclass(type(value), Owner):
        yield from _below(member, module, every_name=False, deep=False)


def concealed(module: "Module", found: list[Member]) -> Iterator[Member]:
    """The modules and Variables that are held only where nothing has a name, as in a set or a closure.

    Each comes under the name of the member of `found` that leads to it.
    """
    seen = {id(module), *(id(member.value) for member in found)}
    kinds = {type(module), *(type(member.value) for member in found)}
    # A class's attributes serve its instances too.
    shared = [
        Member(name, value, module, name)
        for base in {base for kind in kinds if issubclass(kind, Owner) for base in kind.__mro__}
        if base is not object and not base.__module__.startswith(_OWN_CLASSES)
        for name, value in vars(base).items()
        if not (name.startswith("__") or type(value) in ATOMS or hasattr(type(value), "__get__"))
    ]
    for member in found:
        if _is_opaque(member.value):
            yield from _search(member, _referents(member.value), seen)
        elif issubclass(type(member.value), dict):
            yield from _search(member, list(member.value), seen)
    for member in shared:
        yield from _search(member, [member.value], seen)


def _is_opaque(value: Any) -> bool:
    return not issubclass(type(value), (Variable, Owner)) and _items(value) is None


def _search(member: Member, stack: list[Any], seen: set[int]) -> Iterator[Member]:
    while stack:
        value = stack.pop()
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(type(value), (Variable, Owner)):
            yield member._replace(value=value)
        else:
            stack += _referents(value)


def _referents(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:  # without its globals
        return [*(value.__closure__ or ()), *(value.__defaults__ or ()), value.__kwdefaults__]
    if kind is np.ndarray:
        return list(value.flat) if value.dtype == object else []
    return [] if issubclass(kind, _NOT_HELD) else gc.get_referents(value)


def modules_in(found: Iterable[Member]) -> list[tuple[str, "Module"]]:
    return [(m.name, cast("Module", m.value)) for m in found if issubclass(type(m.value), Owner)]
