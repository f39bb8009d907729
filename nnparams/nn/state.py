"""Copying named arrays into a model's Variables: all of them, or none."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnparams import devices, dtypes
from nnparams.autodiff import Variable
from nnparams.autodiff.arrays import on_device_of
from nnparams.overwrites import owner_of


class Unmatched(NamedTuple):
    """The names that only the model has, and those that only the state has."""

    missing: list[str]
    unexpected: list[str]


def load_state(targets: Iterable[tuple[str, Variable]], state: Mapping[str, Any], strict: bool) -> Unmatched:
    """A tied Variable is in `targets` under each of its names, and `state` needs only one of them."""
    if not isinstance(state, Mapping):
        raise TypeError(f"state={state!r:.60} is not a dict of arrays; for a file, use nnparams.load")
    variables = dict(targets)
    found: dict[Variable, tuple[str, np.ndarray]] = {}
    faults = []
    for name, variable in variables.items():
        if name not in state:
            continue
        try:
            values = _fitted(name, state[name], variable)
        except ValueError as error:
            faults.append(str(error))
            continue
        first, earlier = found.setdefault(variable, (name, values))
        if first != name and earlier.tobytes() != values.tobytes():
            faults.append(f"{first} and {name} differ, but the model ties them")
    given = {variable for name, variable in variables.items() if name in state}
    unmatched = Unmatched(
        [name for name, variable in variables.items() if variable not in given],
        [name for name in state if name not in variables],
    )
    if strict and any(unmatched):
        faults += [
            f"{kind}: {', '.join(map(str, names))} (strict=False skips them)"
            for kind, names in unmatched._asdict().items()
            if names
        ]
    if faults:
        raise ValueError(f"the tensors do not fit the model, which is unchanged; {'; '.join(faults)}")
    # A value may be one of the model's own arrays, which an earlier write would spoil.
    own = {id(owner_of(variable.data)) for variable in found}
    ready = [
        (v, values.copy() if id(owner_of(values)) in own else values) for v, (_, values) in found.items()
    ]
    for variable, values in ready:
        with on_device_of(variable.data):
            variable.overwrite()[...] = devices.to_device(values, variable.device)
    return unmatched


def _fitted(name: str, given: Any, variable: Variable) -> np.ndarray:
    values = Variable(given).numpy()
    if not getattr(variable.data.flags, "writeable", True):
        raise ValueError(f"{name} wraps a read-only array in the model; wrap a copy")
    if values.shape != variable.shape:
        raise ValueError(f"{name} has shape {values.shape}, but the model's has {variable.shape}")
    if values.dtype == variable.dtype:
        return values
    if dtypes.is_float(values.dtype) != dtypes.is_float(variable.dtype):
        raise ValueError(f"{name} has dtype {values.dtype}, but the model's has {variable.dtype}")
    with np.errstate(over="ignore"):
        rounded = values.astype(variable.dtype)
    if (np.isfinite(values) != np.isfinite(rounded)).any():
        raise ValueError(f"{name} has values too large for the model's dtype, {variable.dtype}")
    return rounded
