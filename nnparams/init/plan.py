"""The record of which initializer each parameter of a model gets."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from nnparams.arguments import Shape
from nnparams.init.base import Initializer
from nnparams.tables import format_table


class Keep(enum.Enum):
    KEEP = "KEEP"

    def __repr__(self) -> str:
        return self.value


KEEP: Final = Keep.KEEP
"""In a rule: leave the parameter's values as they are."""


class Step(NamedTuple):
    name: str
    shape: Shape
    initializer: Initializer | Keep
    rule: str
    """The rule that won the parameter, or `"default"`."""


class Plan(Mapping[str, Step]):
    """Each parameter's step, by its first name. It prints as a table."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = {step.name: step for step in steps}

    def __getitem__(self, name: str) -> Step:
        return self._steps[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        rows = [
            (name, str(shape), repr(initializer), rule) for name, shape, initializer, rule in self.values()
        ]
        return format_table(("parameter", "shape", "initializer", "rule"), rows)
