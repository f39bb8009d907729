"""Lays an optimizer's work out flat, in pieces that are neither too small nor too large.

Small parameters are joined, since each NumPy call or kernel launch then costs more than its arithmetic.
Large ones are cut into chunks, so that an update's many passes stay in the CPU's cache.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnparams import devices, dtypes
from nnparams.autodiff import Variable, raw
from nnparams.autodiff.arrays import cast
from nnparams.devices import Array
from nnparams.overwrites import owner_of

MASTER = "master"
"""The float32 copy of a half-precision parameter, in which steps too small for it add up."""

_SMALL = 4096
_CHUNK_BYTES = 1 << 18


@dataclass
class State:
    """What an optimizer remembers of one parameter. Each array has the parameter's shape."""

    steps: int
    arrays: dict[str, Array]

    def check_fits(self, parameter: Variable) -> None:
        for name, array in self.arrays.items():
            if array.shape != parameter.shape:
                raise ValueError(
                    f"a parameter of shape {parameter.shape} has a {name} of shape {array.shape} in the "
                    "optimizer; after resizing its .data, start it afresh with del optimizer.state[parameter]"
                )


class Pack:
    """Parameters of one device, dtype and step count, whose states become views of flat arrays."""

    def __init__(self, members: Sequence[tuple[Variable, State]], names: Sequence[str]) -> None:
        self.parameters, self.states = zip(*members, strict=True)
        self.device, self.xp = self.parameters[0].device, self.parameters[0].xp
        self.dtype = dtypes.working(self.parameters[0].dtype)
        ends = list(itertools.accumulate(parameter.size for parameter in self.parameters))
        self.spans = [slice(*bounds) for bounds in itertools.pairwise([0, *ends])]
        size = ends[-1]
        with devices.activate(self.device):
            moments = [self._flat_state(name, size) for name in names]
            self.master = self._flat_state(MASTER, size) if self.dtype != self.parameters[0].dtype else None
        self.views = [
            (state, name, state.arrays[name])
            for state in self.states
            for name in (names if self.master is None else (*names, MASTER))
        ]
        length = _CHUNK_BYTES // self.dtype.itemsize if self.device == devices.CPU else max(size, 1)
        chunks = (slice(start, start + length) for start in range(0, size, length))
        self.chunks = [(chunk, [moment[chunk] for moment in moments]) for chunk in chunks]

    def stands_for(self, states: Mapping[Variable, State]) -> bool:
        """Whether nobody has removed or replaced any of what was packed."""
        steps = self.states[0].steps
        for parameter, state in zip(self.parameters, self.states, strict=True):
            if state.steps != steps or states.get(parameter) is not state:
                return False
        return all(state.arrays.get(name) is view for state, name, view in self.views)

    def release(self) -> None:
        """Give each state memory of its own, or one that drops out would keep the whole pack alive."""
        for state, name, view in self.views if len(self.states) > 1 else ():
            if state.arrays.get(name) is view:
                state.arrays[name] = devices.copy_of(view)

    def _flat_state(self, name: str, size: int) -> Array:
        first = self.states[0].arrays.get(name)
        if (
            len(self.states) == 1
            and first is not None
            and first.dtype == self.dtype
            and first.flags.c_contiguous
        ):
            self.states[0].arrays[name] = first = devices.to_device(first, self.device)
            return first.reshape(-1)
        flat = self.xp.zeros(size, self.dtype)
        for parameter, state, span in zip(self.parameters, self.states, self.spans, strict=True):
            view = flat[span].reshape(parameter.shape)
            if name in state.arrays:
                view[...] = devices.to_device(state.arrays[name], self.device)
            state.arrays[name] = view
        return flat

    def _joined(self, arrays: list[Array]) -> Array:
        return arrays[0].ravel() if len(arrays) == 1 else self.xp.concatenate(arrays, axis=None)

    def step(self, update: Callable[..., None]) -> None:
        """Call `update(step, weights, gradient, *moments)` on each chunk."""
        for state in self.states:
            state.steps += 1
        arrays = [parameter.overwrite() for parameter in self.parameters]
        weights = self._joined(arrays)
        gradient = cast(self._joined([raw(parameter.grad) for parameter in self.parameters]), self.dtype)
        is_view = len(arrays) == 1 and arrays[0].flags.c_contiguous
        if self.master is not None:
            # Where the parameter is not the master's rounding, someone else has written to it.
            np.copyto(
                self.master, weights.astype(self.dtype), where=self.master.astype(weights.dtype) != weights
            )
            weights, is_view = self.master, False
        for chunk, moments in self.chunks:
            update(self.states[0].steps, weights[chunk], gradient[chunk], *moments)
        if not is_view:
            for array, span in zip(arrays, self.spans, strict=True):
                array[...] = weights[span].reshape(array.shape)


def make_packs(members: Iterable[tuple[Variable, State]], names: Sequence[str]) -> list[Pack]:
    groups: dict[object, list[tuple[Variable, State]]] = {}
    owners = set()
    for parameter, state in members:
        # Joined copies of one memory would write over each other's updates.
        is_joined = parameter.size <= _SMALL and id(owner_of(parameter.data)) not in owners
        owners.add(id(owner_of(parameter.data)))
        kind = (parameter.device, parameter.dtype, state.steps) if is_joined else id(parameter)
        groups.setdefault(kind, []).append((parameter, state))
    return [Pack(group, names) for group in groups.values()]
