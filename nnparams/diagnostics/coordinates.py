"""`coordinate_check`: whether a few steps change each layer's output as much at any width."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from nnparams import arguments
from nnparams.diagnostics.probing import root_mean_square
from nnparams.diagnostics.subject import Subject
from nnparams.tables import format_table, listed

_STEADY = 2


class CoordinateCheck(Mapping[str, tuple[float, ...]]):
    """By layer, the root mean square of its output's change at each of `widths`. It prints as a table."""

    def __init__(self, widths: list[int], changes: dict[str, tuple[float, ...]]) -> None:
        self.widths, self._changes = widths, changes

    def __getitem__(self, name: str) -> tuple[float, ...]:
        return self._changes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._changes)

    def __len__(self) -> int:
        return len(self._changes)

    def ratio(self, name: str) -> float:
        """A layer's largest change over its smallest."""
        changes = self[name]
        if not any(changes):
            return 1.0
        return max(changes) / min(changes) if all(0 < each < math.inf for each in changes) else math.inf

    @property
    def holds(self) -> bool:
        return all(self.ratio(name) <= _STEADY for name in self)

    def plot(self, axes: Any = None) -> Any:
        """Draw each layer's change against the width, and return the matplotlib figure."""
        from nnparams.diagnostics.drawing import draw_changes

        return draw_changes(self.widths, self, axes)

    def __repr__(self) -> str:
        rows = [(name, *(f"{x:.3g}" for x in (*self[name], self.ratio(name)))) for name in self]
        drifting = listed(name for name in self if self.ratio(name) > _STEADY)
        verdict = f"The width moves the change by over {_STEADY}× at {drifting}."
        table = format_table(("layer", *map(str, self.widths), "ratio"), rows)
        return f"{table}\n{f'Each change stays within {_STEADY}×.' if self.holds else verdict}"


def check(
    start: Callable[[int, int], tuple[Subject, Any]],
    widths: Iterable[int],
    x: Any,
    loss: Callable[[Any], Any],
    lr: float,
    optimizer: str,
    steps: int,
) -> CoordinateCheck:
    """`start(width, base width)` gives an initialized model, and its parametrization."""
    sizes = sorted({arguments.count("widths", width) for width in widths})
    if len(sizes) < 2:
        raise ValueError(f"widths={widths!r} has nothing to compare; pass several, such as [32, 128, 512]")
    lr, steps, columns = arguments.positive("lr", lr), arguments.count("steps", steps), []
    for width in sizes:
        subject, parametrization = start(width, sizes[0])
        optimizer = arguments.choice("optimizer", optimizer, subject.optimizers)
        trainer = subject.optimizers[optimizer](parametrization.groups(lr, optimizer), lr=lr)
        with np.errstate(all="ignore"):
            before = _outputs(subject, x)
            for _ in range(steps):
                with subject.watching(lambda layer, output, _: output, recording=True):
                    trainer.zero_grad()
                    loss(subject.run(x)).backward()
                trainer.step()
            after = _outputs(subject, x)
            columns.append({name: root_mean_square(after[name] - before[name]) for name in before})
    shared = [name for name in columns[0] if all(name in column for column in columns)]
    return CoordinateCheck(sizes, {name: tuple(column[name] for column in columns) for name in shared})


def _outputs(subject: Subject, x: Any) -> dict[str, np.ndarray]:
    outputs = {}

    def keep(layer: Any, output: Any, _: Any) -> Any:
        for main in subject.floats(output)[:1]:
            outputs[subject.names[id(layer)] or "(output)"] = subject.on_host(main)
        return output

    with subject.watching(keep, recording=False):
        subject.run(x)
    return outputs
