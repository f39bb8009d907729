"""How each parameter has grown from the base model's, and what muP (Yang et al., 2022) makes of that."""

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from nnparams.arguments import Shape
from nnparams.diagnostics.subject import Parameter, is_table
from nnparams.init.fans import Axes, check_layout, fans
from nnparams.init.rules import Use
from nnparams.tables import listed


class Growth(NamedTuple):
    """How many times the inputs of a unit, and the number of units, have grown."""

    inputs: float
    outputs: float

    @property
    def kind(self) -> str:
        return (("fixed", "input"), ("output", "hidden"))[self.inputs != 1][self.outputs != 1]

    @property
    def scale(self) -> float:
        """The initial scale, over the base's."""
        return 1 / (self.inputs if self.kind == "output" else math.sqrt(self.inputs))

    def rate(self, optimizer: str) -> float:
        """The learning rate, over the base's. A gradient falls as 1 / `outputs`, which only Adam undoes."""
        return (self.outputs if optimizer == "sgd" else 1) / self.inputs


def growths(
    parameters: list[Parameter], bases: list[Parameter], layouts: Mapping[str, str]
) -> tuple[dict[str, Growth], list[tuple[Use, float]]]:
    """Each parameter's growth, and the tied readouts, each with the multiplier that it needs."""
    given = {glob: Axes(check_layout(f"layouts[{glob!r}]", layout)) for glob, layout in layouts.items()}
    names = [use.name for parameter in parameters for use in parameter.uses]
    if idle := [glob for glob in given if not any(fnmatchcase(name, glob) for name in names)]:
        raise ValueError(f"layouts has {idle[0]!r}, which matches nothing; the names are {listed(names)}")
    found, readouts, unknown = {}, [], []
    for parameter, base in _paired(parameters, bases):
        base_axes, each = {use.name: use.axes for use in base.uses}, []
        for use in parameter.uses:
            stated = next((axes for glob, axes in given.items() if fnmatchcase(use.name, glob)), None)
            growth = _growth(parameter.shape, stated or use.axes, base.shape, stated or base_axes[use.name])
            if growth is None:
                unknown.append(use.name)
            else:
                each.append((use, growth))
        # A tie has one scale and one rate, so those of its input side hold, and its readout is multiplied.
        shared = max((growth for _, growth in each), key=lambda growth: growth.outputs, default=Growth(1, 1))
        for use, growth in each:
            if growth != shared:
                if (shared.kind, growth.kind) != ("input", "output") or not use.name.endswith("weight"):
                    raise ValueError(
                        f"{use.name} is tied to a weight that grows in another way, and no multiplier on a "
                        "layer's input makes up for that; untie it, or use it through a linear layer"
                    )
                readouts.append((use, 1 / growth.inputs))
        found[parameter.name] = shared
    if unknown:
        raise ValueError(
            f"no layer says which axes of {listed(unknown)} are inputs; name them in layouts=, as in "
            f"{{{unknown[0]!r}: 'oi'}} for (out, in), or 'io' for (in, out) and for a table of positions"
        )
    return found, readouts


def _paired(parameters: list[Parameter], bases: list[Parameter]) -> list[tuple[Parameter, Parameter]]:
    ours, theirs = (
        {" = ".join(sorted(use.name for use in each.uses)): each for each in side}
        for side in (parameters, bases)
    )
    if ours.keys() != theirs.keys():
        missing = listed(name for name in ours if name not in theirs) or "nothing"
        extra = listed(name for name in theirs if name not in ours) or "nothing"
        raise ValueError(
            f"base has other parameter names than model: it lacks {missing}, and adds {extra}; "
            "build it with the same depth and ties, and change only the width"
        )
    for name, parameter in ours.items():
        if len(parameter.shape) != len(theirs[name].shape):
            raise ValueError(
                f"{name} has shape {parameter.shape}, but {theirs[name].shape} in base; change only the width"
            )
    return [(parameter, theirs[name]) for name, parameter in ours.items()]


def _growth(shape: Shape, axes: Axes | None, base: Shape, base_axes: Axes | None) -> Growth | None:
    ratios = [size / was for size, was in zip(shape, base, strict=True) if size != was and size and was]
    if not ratios:
        return Growth(1, 1)
    if axes and base_axes and axes.layout:
        if is_table(shape, axes):
            return Growth(1, shape[1] / base[1])
        (inputs, outputs), (were_in, were_out) = (
            each.fans or fans(sizes, each.layout, each.groups)
            for sizes, each in ((shape, axes), (base, base_axes))
        )
        return Growth(inputs / were_in, outputs * axes.groups / (were_out * base_axes.groups))
    if axes or (len(shape) != 2 and max(shape) == math.prod(shape)):  # a gain, a bias or a class token
        return Growth(1, math.prod(ratios))
    return Growth(*ratios) if len(ratios) == 2 and ratios[0] == ratios[1] else None  # either way round
