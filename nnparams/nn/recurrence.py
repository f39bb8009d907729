"""A cell run over a whole sequence, as one step of the tape.

The loops through time run kernels on plain arrays. At higher orders the same loops run on tracked values.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnparams.autodiff import is_tracked, operation
from nnparams.buffers import empty_beside
from nnparams.devices import Array
from nnparams.jit.products import product
from nnparams.nn import cells
from nnparams.nn.cells import Cell
from nnparams.nn.linear import column_sums

_WORTH_TRANSPOSING = 16  # steps: each product copies the weight, which takes less if it is row-major
_FEWEST_ROWS, _MOST_STRETCHES = 512, 6  # for the products that give the weights' gradients
_FIRST_WEIGHT = 4  # among the operation's arguments


class Weights(NamedTuple):
    weight_ih: Any
    weight_hh: Any
    bias_ih: Any
    bias_hh: Any
    weight_hr: Any


class _History(NamedTuple):
    """Each is indexed by time. The first state and the first memory are the initial ones."""

    states: Any
    memories: Any
    kept: Any
    outputs: Any
    """The cell's own, before any projection."""


def _rows(series: Any) -> Any:
    """A series of matrices as one. A series is an array, or a list if its items are tracked."""
    if type(series) is list:
        return np.concatenate(series)
    return series.reshape(math.prod(series.shape[:2]), series.shape[2])


def _by_time(rows: Any, like: Any) -> Any:
    return rows.reshape(*like.shape[:2], rows.shape[1])


def _step(formula: Callable[..., Any], cell: Cell, given: tuple[Any, ...], *places: tuple[Any, int]) -> None:
    """Take one time step, and put its results at the `(series, time)` places."""
    if type(places[0][0]) is list:
        for (series, time), value in zip(places, formula(*given, cell=cell), strict=True):
            series[time] = value
    else:
        formula(*given, out=tuple([series[time] for series, time in places]), cell=cell)


def _run(cell: Cell, from_inputs: Any, state: Any, memory: Any, weights: Weights, history: _History) -> None:
    states, memories, kept, outputs = history
    is_plain = type(states) is not list
    advance = cells.advance if is_plain else cells.advance_tracked
    recurrent = weights.weight_hh.T
    if is_plain and len(kept) >= _WORTH_TRANSPOSING:
        recurrent = recurrent.copy()
    states[0], memories[0] = state, memory
    for t in range(len(kept)):
        sums = from_inputs[t], weights.bias_ih, product(states[t], recurrent), weights.bias_hh
        _step(advance, cell, (*sums, memories[t]), (kept, t), (memories, t + 1), (outputs, t + 1))
        if weights.weight_hr is not None:
            states[t + 1] = product(outputs[t + 1], weights.weight_hr.T)


def _from_inputs(x: Any, weights: Weights, out: Any = None) -> Any:
    return _by_time(product(_rows(x), weights.weight_ih.T, out=out), x)


def _states(packed: Any, x: Any, state: Any) -> Any:
    return packed[: (len(x) + 1) * state.size].reshape(len(x) + 1, *state.shape)


def _forward(cell: Cell, x: Array, state: Array, memory: Array, *parameters: Array) -> tuple[Array, _History]:
    """The result is flat: every state, and then the last memory."""
    weights, steps = Weights(*parameters), len(x)
    packed = empty_beside(x, ((steps + 1) * state.size + memory.size,))
    states, (batch, hidden) = _states(packed, x, state), memory.shape
    history = _History(
        states,
        empty_beside(x, (steps + 1, batch, hidden)) if cell.has_own_memory else states,
        empty_beside(x, (steps, batch, cells.KEPT * hidden)),
        states if weights.weight_hr is None else empty_beside(x, (steps + 1, batch, hidden)),
    )
    # Each step reads its sums from the inputs, and then writes what it keeps over them.
    from_inputs = _from_inputs(x, weights, _rows(history.kept)[:, : cell.gates * hidden])
    _run(cell, from_inputs, state, memory, weights, history)
    packed[states.size :] = history.memories[-1].ravel()
    return packed, history


def _tracked_history(cell: Cell, x: Any, state: Any, memory: Any, weights: Weights) -> _History:
    states, memories, outputs = ([None] * (len(x) + 1) for _ in range(3))
    history = _History(states, memories, [None] * len(x), states if weights.weight_hr is None else outputs)
    _run(cell, _from_inputs(x, weights), state, memory, weights, history)
    return history


def _gradients(
    wanted: list[bool], g: Any, z: Any, cell: Cell, x: Any, state: Any, memory: Any, *rest: Any
) -> list[Any]:
    """Back through time, a stretch at a time, so that the gates' gradients are never all in memory."""
    weights, steps, is_plain = Weights(*rest[:-1]), len(x), not (is_tracked(g) or is_tracked(z))
    history = rest[-1] if is_plain else _tracked_history(cell, x, state, memory, weights)
    retreat = cells.retreat if is_plain else cells.retreat_tracked
    stretches = min(max(steps * len(state) // _FEWEST_ROWS, 1), _MOST_STRETCHES) if is_plain else 1
    span, projection, sums = math.ceil(steps / stretches), weights.weight_hr, len(weights.weight_hh)

    def series(length: int, width: int) -> Any:
        return empty_beside(g, (length, len(state), width)) if is_plain else [None] * length

    g_states, d_memory = _states(g, x, state), series(1, memory.shape[1])
    d_state, d_memory[0] = g_states[steps], g[g_states.size :].reshape(memory.shape)
    d_x: list[Any] = []
    totals: dict[int, Any] = {}
    for start in reversed(range(0, steps, span)):
        stop = min(start + span, steps)
        d_from_inputs = series(stop - start, sums)
        d_from_states = d_from_inputs if cell.adds_sums else series(stop - start, sums)
        d_states = None if projection is None else series(stop - start, len(projection))
        for t in reversed(range(start, stop)):
            d_output, at = d_state, t - start
            if d_states is not None:
                d_states[at], d_output = d_state, product(d_state, projection)
            given = d_output, d_memory[0], history.kept[t], history.memories[t], history.memories[t + 1]
            _step(retreat, cell, given, (d_from_inputs, at), (d_from_states, at), (d_memory, 0))
            d_state = product(d_from_states[at], weights.weight_hh, g_states[t])
        if wanted[1]:
            d_x.append(_by_time(product(_rows(d_from_inputs), weights.weight_ih), x[start:stop]))
        # Each parameter makes a series from another, or is a bias added to it.
        made = Weights(d_from_inputs, d_from_states, d_from_inputs, d_from_states, d_states)
        read = Weights(
            x[start:stop], history.states[start:stop], None, None, history.outputs[start + 1 : stop + 1]
        )
        for place, (d_made, source) in enumerate(zip(made, read, strict=True), _FIRST_WEIGHT):
            if wanted[place] and source is None:
                totals[place] = column_sums(_rows(d_made)) + totals.get(place, 0)
            elif wanted[place]:
                totals[place] = product(_rows(d_made).T, _rows(source), totals.get(place), totals.get(place))
    whole = np.concatenate(d_x[::-1]) if len(d_x) > 1 else d_x and d_x[0]
    return [None, whole, d_state, d_memory[0], *map(totals.get, range(_FIRST_WEIGHT, len(wanted)))]


_recur = operation("recurrence", _forward, fused=_gradients, saves=True)


def recur(cell: Cell, x: Any, state: Any, memory: Any, weights: Weights) -> tuple[Any, Any]:
    """The states after each step of `x`, which is `(time, batch, features)`, and the last memory."""
    packed = _recur(cell, x, state, memory, *weights)
    end = (len(x) + 1) * state.size
    return packed[state.size : end].reshape(len(x), *state.shape), packed[end:].reshape(memory.shape)
