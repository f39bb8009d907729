"""Which Variables an optimizer updates, and the settings of each group of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from nnparams import arguments
from nnparams.autodiff import Variable
from nnparams.autodiff.variable import last_step

Parameters = Iterable[Variable] | Mapping[str, Variable] | Variable
Groups = Iterable[Mapping[str, Any]]
Checks = Mapping[str, Callable[[str, Any], Any]]


def listed(params: Any) -> list[Any]:
    """The items of `params`, which may also be a dict's values or one Variable."""
    if isinstance(params, Variable):
        return [params]
    if not isinstance(params, Iterable):
        raise TypeError(
            f"params is a {type(params).__name__}; pass model.parameters(), or a list of Variables"
        )
    return list(params.values() if isinstance(params, Mapping) else params)


def distinct(params: Parameters) -> list[Variable]:
    """Each of the leaf Variables in `params`, once."""
    given = listed(params)
    for item in given:
        if not isinstance(item, Variable):
            raise TypeError(
                f"params holds a {type(item).__name__}; pass model.parameters(), or a list of Variables. "
                "An optimizer also takes a list of nothing but dicts, each with its 'params'"
            )
        if last_step(item) is not None:
            raise ValueError(
                f"params holds a computed Variable of shape {item.shape}, which never gets a .grad; "
                "wrap it with parameter()"
            )
    return list(dict.fromkeys(given))


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name}={value!r} is not a string; name the group like 'decayed'")
    return value


NOTES: Checks = {"name": _text, "initial_lr": arguments.non_negative}
"""What a group may keep for a schedule's use. Any other key is likelier a setting, misspelled."""


class Group(MutableMapping[str, Any]):
    """One of `optimizer.param_groups`: like a dict of `params` and settings, which checks what is assigned.

    Attributes:
        former: for each setting that has been assigned since the last step, its value before.
    """

    def __init__(self, params: Parameters, checks: Checks, settings: Mapping[str, Any]) -> None:
        self._entries: dict[str, Any] = {"params": tuple(distinct(params))}
        self._checks = {**checks, **NOTES}
        self.former: dict[str, Any] = {}
        self.update(settings)

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in self._entries.items() if key != "params"}

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise TypeError("a group's params are fixed; use add_param_group, or set requires_grad = False")
        if key not in self._checks:
            raise ValueError(f"a group has no setting {key!r}; it takes params, {', '.join(self._checks)}")
        checked = self._checks[key](key, value)
        if key in self._entries:
            self.former.setdefault(key, self._entries[key])
        self._entries[key] = checked

    def __delitem__(self, key: str) -> None:
        if key not in NOTES:
            raise TypeError(f"a group needs its {key!r}; assign another value")
        del self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        shown = "".join(f", {key!r}: {value!r}" for key, value in self.settings().items())
        return f"{{'params': <{len(self['params'])} Variables>{shown}}}"
