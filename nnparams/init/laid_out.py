"""The base of initializers that depend on what a weight's axes mean."""

from typing import Any

from nnparams import arguments
from nnparams.init import config
from nnparams.init.base import Initializer
from nnparams.init.fans import Axes, check_layout, layouts_agree
from nnparams.init.recipes import checked, recipe


def _check_groups(name: str, groups: Any) -> int | None:
    return None if groups is None else arguments.count(name, groups)


@recipe
class LaidOut(Initializer):
    layout: str | None = checked(check_layout, default=None)
    groups: int | None = checked(_check_groups, default=None)

    _unstated = ()  # what an older config implies, and so does not show

    @property
    def _own_axes(self) -> Axes:
        return Axes(self.layout, self.groups or 1, vars(self).get("fans"))

    @property
    def axes(self) -> Axes | None:
        return self._own_axes

    def _told(self, axes: Axes) -> Initializer:
        told: dict[str, Any] = {"layout": axes.layout, "groups": axes.groups, "fans": axes.fans}
        if self.layout is not None:
            if self.groups is not None or axes.groups == 1:
                return self
            if axes.fans and layouts_agree(self.layout, axes.swapped_layout):
                return self._with(layout=None)._told(axes)
            if not layouts_agree(self.layout, axes.layout):
                return self
            told = {"groups": axes.groups}
        elif self.groups is not None and not self.groups == axes.groups == 1:
            del told["fans"]  # they would override the groups that the user asked for
        unknown = {name for name in told if vars(self).get(name, ...) is None and told[name] not in (None, 1)}
        return self._with(**{name: told[name] for name in unknown}) if unknown else self

    def _shown(self, *hidden: str) -> list[str]:
        return super()._shown(*hidden, *self._unstated)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_version": 2}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._settle(**state)
        if vars(self).pop("_version", 1) == 1 and self.layout is None and self.groups == 1:
            self._settle(groups=None)  # in 0.1.0 that was the default, and left it to the layer

    def to_config(self) -> dict[str, Any]:
        # A null layout marks the configs of 0.1.0, in which `groups` meant something else.
        keywords = {name: value for name, value in self.arguments().items() if name != "layout" or value}
        return config.encode(type(self), keywords)
