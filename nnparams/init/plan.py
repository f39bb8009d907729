"""The record of which initializer each parameter of a model gets."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from nnparams.arguments import Shape
from nnparams.init.base import Initializer
from nnparams.tables import fold, format_table


class Keep(enum.Enum):
    KEEP = "KEEP"

    def __repr__(self) -> str:
        return self.value


KEEP: Final = Keep.KEEP
"""In a rule: leave the parameter's values as they are."""


class Default(enum.Enum):
    DEFAULT = "DEFAULT"


DEFAULT: Final = Default.DEFAULT
"""In a rule: the usual distribution of the parameter's layer, whatever the model around it would do."""


class Step(NamedTuple):
    name: str
    shape: Shape
    initializer: Initializer | Keep | str
    """A string describes values that no initializer gives, such as those of a model's own arithmetic."""
    rule: str
    """The rule that won the tensor, or else where its initializer comes from, such as `"default"`."""


class Plan(Mapping[str, Step]):
    """Each parameter's step, by its first name. It prints as a table, with repeated layers folded."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = {step.name: step for step in steps}

    def __getitem__(self, name: str) -> Step:
        return self._steps[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        rows = (
            (name, str(shape), initializer if isinstance(initializer, str) else repr(initializer), rule)
            for name, shape, initializer, rule in self.values()
        )
        return format_table(("parameter", "shape", "initializer", "rule"), fold(rows))
