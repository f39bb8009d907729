"""How a built-in initializer states its arguments: once, each with its type, its check and its default."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

Kind = TypeVar("Kind", bound=type)

kinds: set[type] = set()
"""The classes whose arguments say all there is to say of an instance. A user's subclass is not one."""


def checked(
    check: Callable[[str, Any], Any], *, default: Any = dataclasses.MISSING, kw_only: bool = True
) -> Any:
    """An argument that is stored as `check(name, value)`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"check": check})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(checked,))
def recipe(kind: Kind) -> Kind:
    """Make an initializer's class immutable, with its annotated attributes for arguments."""
    kinds.add(dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(kind))
    return kind


def check_fields(instance: Any) -> None:
    given = vars(instance)
    for name, field in instance.__dataclass_fields__.items():
        if "check" in field.metadata:
            given[name] = field.metadata["check"](name, given[name])
