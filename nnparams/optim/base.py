"""What the optimizers share: their parameters, their checked settings, and the step."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from nnparams import buffers, dtypes, jit
from nnparams.arguments import non_negative
from nnparams.autodiff import Variable, raw
from nnparams.dtypes import DType
from nnparams.jit import Value
from nnparams.optim.groups import Group, Groups, Parameters, listed
from nnparams.optim.state import MASTER, State

Update = Callable[..., tuple[Value, ...]]
"""`update(weight, gradient, moments, *numbers)`: the formula of the new weight, and then the moments."""


@functools.cache
def _compiled(update: Update, moments: tuple[str, ...], dtype: DType) -> tuple[Any, tuple[str, ...], DType]:
    """`kernel(weights, gradient, *state, *numbers)`, and the names and dtype of that state."""
    count = len(moments)

    def step(weight: Value, gradient: Value, *rest: Any) -> tuple[Value, ...]:
        return update(weight, jit.flushed(gradient.to(weight.type)), rest[:count], *rest[count:])

    def step_master(weight: Value, gradient: Value, master: Value, *rest: Any) -> tuple[Value, ...]:
        # Where the weight is not the master's rounding, someone else has written to it.
        master = jit.where(jit.rounded(master, dtypes.name(dtype)) == weight, master, weight)
        master, *moments = step(master, gradient, *rest)
        return master, master, *moments

    if dtypes.is_half(dtype):
        return jit.elementwise(step_master), (MASTER, *moments), dtypes.working(dtype)
    return jit.elementwise(step), moments, dtype


class Optimizer:
    """The base of the optimizers.

    A setting on which the groups agree is an attribute, so `optimizer.lr = ...` is a schedule.

    Attributes:
        defaults: the settings of a group that gives none of its own.
        state: what it remembers of each Variable that it has updated.
    """

    checks: ClassVar[dict[str, Callable[[str, Any], Any]]] = {
        "lr": non_negative,
        "weight_decay": non_negative,
    }
    update: ClassVar[Update]

    def __init__(self, params: Parameters | Groups, **settings: Any) -> None:
        self.defaults = self._checked(settings)
        self.state: dict[Variable, State] = {}
        self._group_of: dict[Variable, int] = {}
        self._param_groups: tuple[Group, ...] = ()
        items = listed(params)
        for group in items if all(isinstance(item, Mapping) for item in items) else [{"params": items}]:
            self.add_param_group(group)
        if not self._group_of:
            raise ValueError("params is empty; pass model.parameters(), or a list of Variables")

    def _checked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {name: check(name, settings[name]) for name, check in self.checks.items()}

    @property
    def param_groups(self) -> tuple[Group, ...]:
        """Each group's `params` and settings. A schedule assigns into them."""
        return self._param_groups

    @property
    def parameters(self) -> tuple[Variable, ...]:
        """The Variables of all the groups."""
        return tuple(self._group_of)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Update more Variables: those in the dict's `params`, with any settings that it gives."""
        if not (isinstance(param_group, Mapping) and "params" in param_group):
            raise TypeError(
                f"the group {param_group!r:.60} has no 'params'; "
                "write it like {'params': layer.parameters(), 'lr': 0.1}"
            )
        settings = {**self.defaults, **param_group}
        group, index = Group(settings.pop("params"), self.checks, settings), len(self._param_groups)
        self._check_group(group)
        for parameter in group["params"]:
            if parameter in self._group_of:
                raise ValueError(
                    f"a parameter of shape {parameter.shape} is in group {self._group_of[parameter]} and in "
                    f"group {index}, as a tied one may be; leave it out of one"
                )
        self._group_of.update(dict.fromkeys(group["params"], index))
        self._param_groups += (group,)

    def _check_group(self, group: Group) -> None:
        """An optimizer's chance to refuse settings that do not go together."""

    def moments(self, group: Mapping[str, Any]) -> tuple[str, ...]:
        """The names of the arrays that `update` keeps for each parameter. They start at zero."""
        raise NotImplementedError

    def numbers(self, group: Group, step: int) -> tuple[float | None, ...]:
        """The last arguments of `update`, for step number `step`, from 1. `None` switches a term off."""
        raise NotImplementedError

    def _convert_state(self, group: Group) -> None:
        """An optimizer's chance to amend the moments that it made under the settings in `group.former`."""

    def settle(self) -> None:
        """Bring `state` into line with the settings that have been assigned since the last step."""
        for group in self._param_groups:
            if group.former:
                self._convert_state(group)
                group.former.clear()

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        self.settle()
        buffers.keep_for(self)
        update, states, work = type(self).update, self.state, []
        for group in self._param_groups:
            moments, steps, dtype = self.moments(group), None, None
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None or not parameter.requires_grad:
                    continue
                weights, gradient = (
                    parameter.data,
                    gradient if type(gradient) is np.ndarray else raw(gradient),
                )
                if gradient.shape != weights.shape:
                    raise ValueError(
                        f"a parameter of shape {weights.shape} has a .grad of shape {gradient.shape}; "
                        "give it one of its own shape"
                    )
                state = states.get(parameter) or states.setdefault(parameter, State(0, {}))
                if state.steps != steps:
                    steps, numbers = state.steps, self.numbers(group, state.steps + 1)
                if weights.dtype is not dtype:
                    dtype = weights.dtype
                    kernel, names, wide = _compiled(update, moments, dtype)
                work.append((kernel, parameter, gradient, state, state.beside(weights, names, wide), numbers))
        for kernel, parameter, gradient, state, arrays, numbers in work:  # only once all are checked
            weights = parameter.overwrite()
            kernel(weights, gradient, *arrays, *numbers, out=(weights, *arrays))
            state.steps += 1

    def zero_grad(self) -> None:
        """Set each parameter's `.grad` to `None`."""
        for parameter in self._group_of:
            parameter.grad = None

    def settings(self) -> dict[str, Any]:
        """The settings on which all the groups agree."""
        values = {name: {group[name] for group in self._param_groups} for name in self.checks}
        return {name: distinct.pop() for name, distinct in values.items() if len(distinct) == 1}

    def restorer(
        self, defaults: Mapping[str, Any], settings: Sequence[Mapping[str, Any]]
    ) -> Callable[[], None]:
        """Check the defaults and each group's settings. The result puts them in force, with no state."""
        defaults = self._checked(defaults)
        checked = [Group((), self.checks, {**defaults, **given}).settings() for given in settings]

        def restore() -> None:
            self.defaults = dict(defaults)
            for group, given in zip(self._param_groups, checked, strict=True):
                group.update(given)
                group.former.clear()
            self.state.clear()

        return restore

    def _agreed(self, name: str) -> Any:
        values = [group[name] for group in self._param_groups]
        if len(set(values)) > 1:
            raise ValueError(
                f"the groups have different values of {name}, {values}, so there is no one optimizer.{name}; "
                f"use group[{name!r}] for each group in optimizer.param_groups"
            )
        return values[0]

    def __getattr__(self, name: str) -> Any:
        if name not in self.checks:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}", name=name, obj=self)
        return self._agreed(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.checks:
            super().__setattr__(name, value)
            return
        self._agreed(name)
        for group in self._param_groups:
            group[name] = value
        self.defaults[name] = self._agreed(name)

    def __repr__(self) -> str:
        if len(self._param_groups) > 1:
            return f"{type(self).__name__}({list(self._param_groups)})"
        shown = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({shown})"
