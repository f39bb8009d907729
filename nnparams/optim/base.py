"""What the optimizers share: their parameters, their checked settings, and the step."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from nnparams import devices
from nnparams.arguments import non_negative
from nnparams.autodiff import Variable
from nnparams.autodiff.variable import last_step
from nnparams.devices import Array
from nnparams.optim.packs import Pack, State, make_packs

Parameters = Iterable[Variable] | Mapping[str, Variable] | Variable


def distinct(params: Parameters) -> list[Variable]:
    """Each of the leaf Variables in `params`, once."""
    if isinstance(params, Variable):
        params = [params]
    if not isinstance(params, Iterable):
        raise TypeError(
            f"params is a {type(params).__name__}; pass model.parameters(), or a list of Variables"
        )
    given = list(params.values() if isinstance(params, Mapping) else params)
    for item in given:
        if not isinstance(item, Variable):
            raise TypeError(
                f"params holds a {type(item).__name__}; pass model.parameters(), or a list of Variables. "
                "For groups with different settings, make one optimizer for each"
            )
        if last_step(item) is not None:
            raise ValueError(
                f"params holds a computed Variable of shape {item.shape}, which never gets a .grad; "
                "wrap it with parameter()"
            )
    return list(dict.fromkeys(given))


def _keep_the_heap_between_steps() -> None:
    """Free one large, untouched block.

    glibc keeps free memory up to twice the largest block that it has seen freed, of at most 32 MiB.
    Otherwise each step's temporaries go back to the system, and faulting them in doubles a CNN's time.
    """
    np.empty(31 << 20, np.uint8)


class Optimizer:
    """The base of the optimizers. Settings are attributes, so `optimizer.lr = ...` is a schedule.

    Attributes:
        parameters: the Variables that it updates.
        state: what it remembers of each that it has updated.
    """

    lr: float
    weight_decay: float
    _packs: list[Pack]
    _layout: list[Any]  # what the packs were made for
    checks: ClassVar[dict[str, Callable[[str, Any], Any]]] = {
        "lr": non_negative,
        "weight_decay": non_negative,
    }

    def __init__(self, params: Parameters, **given: Any) -> None:
        self.parameters = distinct(params)
        if not self.parameters:
            raise ValueError("params is empty; pass model.parameters(), or a list of Variables")
        self.restore(given, {})
        _keep_the_heap_between_steps()

    def moments(self) -> tuple[str, ...]:
        """The names of the arrays that `update` keeps for each parameter. They start at zero."""
        raise NotImplementedError

    def update(self, step: int, weights: Array, gradient: Array, *moments: Array) -> None:
        """Take step number `step`, from 1, on flat arrays: in place, but for `gradient`."""
        raise NotImplementedError

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        active = [p for p in self.parameters if p.grad is not None and p.requires_grad]
        layout: list[Any] = [self.moments()]
        for parameter in active:
            data = parameter.data
            if parameter.grad.shape != data.shape:
                raise ValueError(
                    f"a parameter of shape {data.shape} has a .grad of shape {parameter.grad.shape}; "
                    "give it one of its own shape"
                )
            layout.append((id(parameter), data.shape, data.dtype, data.device))
        if layout != self._layout:
            members = ((p, self.state.setdefault(p, State(0, {}))) for p in active)
            self._packs, self._layout = make_packs(members, self.moments()), layout
        for pack in self._packs:
            with devices.activate(pack.device):
                pack.step(self.update)

    def zero_grad(self) -> None:
        """Set each parameter's `.grad` to `None`."""
        for parameter in self.parameters:
            parameter.grad = None

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.checks}

    def restore(self, given: Mapping[str, Any], state: dict[Variable, State]) -> None:
        """Replace the settings and the state, or raise and change neither."""
        vars(self).update({name: check(name, given[name]) for name, check in self.checks.items()})
        self.state = state
        self._packs, self._layout = [], []

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, self.checks[name](name, value) if name in self.checks else value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packs": [], "_layout": []}  # a copy's states are no longer views of its packs

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({shown})"
