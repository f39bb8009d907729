"""The base of initializers that depend on what a weight's axes mean."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from nnparams.init.base import Initializer
from nnparams.init.fans import Axes, check_layout


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LaidOut(Initializer):
    layout: str | None = None

    def __post_init__(self) -> None:
        self._settle(layout=check_layout(self.layout))

    @property
    def axes(self) -> Axes:
        return Axes(**{name: value for name, value in vars(self).items() if name in Axes._fields})

    def for_layer(self, axes: Axes) -> Self:
        own = self.axes
        if own.layout is not None:
            return self
        if own.groups != 1:  # the layer's fans would override the groups that the user asked for
            axes = Axes(axes.layout, own.groups)
        known = axes._replace(fans=own.fans or axes.fans)._asdict()
        return dataclasses.replace(self, **{name: known[name] for name in known.keys() & vars(self).keys()})
