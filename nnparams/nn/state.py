"""Copying named arrays into a model's Variables: all of them, or none."""

from collections.abc import Iterable, Iterator, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from nnparams import devices, dtypes
from nnparams.arguments import Shape
from nnparams.autodiff import Variable
from nnparams.autodiff.arrays import on_device_of
from nnparams.overwrites import owner_of
from nnparams.tensorfiles import StoredTensors

_CHUNK = 1 << 16  # elements


class Unmatched(NamedTuple):
    """The names that only the model has, and those that only the state has."""

    missing: list[str]
    unexpected: list[str]


def load_state(targets: Iterable[tuple[str, Variable]], state: Mapping[str, Any], strict: bool) -> Unmatched:
    """A tied Variable is in `targets` under each of its names, and `state` needs only one of them.

    Names, shapes and dtypes are checked first, so a file that does not fit is not read. Then come the
    values that may not fit, and only then the writes. No tensor is kept from one pass to the next.
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"state={state!r:.60} is not a dict of arrays; for a file, use nnparams.load")
    variables = dict(targets)
    given: dict[Variable, list[str]] = {}
    for name, variable in variables.items():
        if name in state:
            given.setdefault(variable, []).append(name)
    unmatched = Unmatched(
        [name for name, variable in variables.items() if variable not in given],
        [name for name in state if name not in variables],
    )
    if not isinstance(state, StoredTensors):
        state = _as_arrays(state, given)
    faults = [fault for v, names in given.items() for name in names for fault in _misfits(state, name, v)]
    if strict:
        faults += [
            f"{kind}: {', '.join(map(str, names))} (strict=False skips them)"
            for kind, names in unmatched._asdict().items()
            if names
        ]
    faults = faults or [fault for v, names in given.items() for fault in _bad_values(state, names, v.dtype)]
    if faults:
        raise ValueError(f"the tensors do not fit the model, which is unchanged; {'; '.join(faults)}")
    for variable, names in given.items():
        _write(variable, state[names[0]])
    return unmatched


def _as_arrays(state: Mapping[str, Any], given: dict[Variable, list[str]]) -> dict[str, Any]:
    arrays = {name: Variable(state[name]).data for names in given.values() for name in names}
    # A value may be one of the model's own arrays, which an earlier write would spoil.
    own = {id(owner_of(variable.data)) for variable in given}
    return {name: devices.copy_of(x) if id(owner_of(x)) in own else x for name, x in arrays.items()}


def _form(state: Mapping[str, Any], name: str) -> tuple[Shape, dtypes.DType]:
    if isinstance(state, StoredTensors):
        return state.spec(name).shape, state.dtype(name)
    return state[name].shape, state[name].dtype


def _misfits(state: Mapping[str, Any], name: str, variable: Variable) -> Iterator[str]:
    shape, dtype = _form(state, name)
    if not getattr(variable.data.flags, "writeable", True):
        yield f"{name} wraps a read-only array in the model; wrap a copy"
    elif shape != variable.shape:
        yield f"{name} has shape {shape}, but the model's has {variable.shape}"
    elif dtype.kind == "c" or dtypes.is_float(dtype) != dtypes.is_float(variable.dtype):
        yield f"{name} has dtype {dtype}, but the model's has {variable.dtype}"


def _bad_values(state: Mapping[str, Any], names: list[str], dtype: dtypes.DType) -> Iterator[str]:
    """What only the values show: that some do not fit `dtype`, or that tied tensors differ."""
    is_tied, digests = len(names) > 1, {}
    for name in names:
        if not is_tied and np.can_cast(_form(state, name)[1], dtype):
            continue
        digest = blake2b()
        for chunk in _chunks(state[name]):
            with np.errstate(over="ignore"):
                fitted = chunk.astype(dtype, copy=False)
            if fitted is not chunk and not _survives(chunk, fitted):
                yield f"{name} has values too large for the model's dtype, {dtype}"
                return
            if is_tied:
                digest.update(fitted.tobytes())
        digests[name] = digest.digest()
        if digests[name] != digests[names[0]]:
            yield f"{names[0]} and {name} differ, but the model ties them"


def _chunks(array: Any) -> Iterator[np.ndarray]:
    flat = devices.to_device(array, devices.CPU).reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        yield flat[start : start + _CHUNK].copy()  # a view would keep the whole alive during the next read


def _survives(values: np.ndarray, fitted: np.ndarray) -> bool:
    """A float may round, but not to infinity. An integer must stay as it is."""
    if dtypes.is_float(fitted.dtype):
        values, fitted = np.isfinite(values), np.isfinite(fitted)
    return np.array_equal(values, fitted)


def _write(variable: Variable, values: Any) -> None:
    if variable.device != devices.CPU and values.dtype != variable.dtype:  # so that every device rounds alike
        values = devices.to_device(values, devices.CPU).astype(variable.dtype)
    with on_device_of(variable.data):
        variable.overwrite()[...] = devices.to_device(values, variable.device)
