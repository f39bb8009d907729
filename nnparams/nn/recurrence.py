"""A cell run over a whole sequence, as one step of the tape.

The loops through time run kernels on plain arrays. At higher orders the same loops run on tracked values.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnparams import devices
from nnparams.autodiff import is_tracked, operation
from nnparams.devices import Array
from nnparams.nn import cells
from nnparams.nn.cells import Cell

_WORTH_TRANSPOSING = 16  # steps: BLAS repacks the weight at each, which takes less if it is row-major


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


def _empty(like: Array, *shape: int) -> Array:
    return devices.array_module(like).empty(shape, like.dtype)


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
        sums = from_inputs[t], weights.bias_ih, states[t] @ recurrent, weights.bias_hh
        _step(advance, cell, (*sums, memories[t]), (kept, t), (memories, t + 1), (outputs, t + 1))
        if weights.weight_hr is not None:
            states[t + 1] = outputs[t + 1] @ weights.weight_hr.T


def _from_inputs(x: Any, weights: Weights) -> Any:
    return _by_time(_rows(x) @ weights.weight_ih.T, x)


def _states(packed: Any, x: Any, state: Any) -> Any:
    return packed[: (len(x) + 1) * state.size].reshape(len(x) + 1, *state.shape)


def _forward(cell: Cell, x: Array, state: Array, memory: Array, *parameters: Array) -> tuple[Array, _History]:
    """The result is flat: every state, and then the last memory."""
    weights, steps = Weights(*parameters), len(x)
    from_inputs = _from_inputs(x, weights)
    packed = _empty(x, (steps + 1) * state.size + memory.size)
    states, (batch, hidden) = _states(packed, x, state), memory.shape
    history = _History(
        states,
        _empty(x, steps + 1, batch, hidden) if cell.has_own_memory else states,
        from_inputs if cell.gates == cells.KEPT else _empty(x, steps, batch, cells.KEPT * hidden),
        states if weights.weight_hr is None else _empty(x, steps + 1, batch, hidden),
    )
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
    weights, steps, is_plain = Weights(*rest[:-1]), len(x), not (is_tracked(g) or is_tracked(z))
    states, memories, kept, outputs = (
        rest[-1] if is_plain else _tracked_history(cell, x, state, memory, weights)
    )
    retreat = cells.retreat if is_plain else cells.retreat_tracked

    def series(length: int, width: int) -> Any:
        return _empty(g, length, len(state), width) if is_plain else [None] * length

    g_states, projection = _states(g, x, state), weights.weight_hr
    d_from_inputs = series(steps, len(weights.weight_hh))
    d_from_states = d_from_inputs if cell.adds_sums else series(steps, len(weights.weight_hh))
    d_states = None if projection is None else series(steps, len(projection))
    d_state, d_memory = g_states[steps], series(1, memory.shape[1])
    d_memory[0] = g[g_states.size :].reshape(memory.shape)
    for t in reversed(range(steps)):
        d_output = d_state
        if d_states is not None:
            d_states[t], d_output = d_state, d_state @ projection
        arguments = d_output, d_memory[0], kept[t], memories[t], memories[t + 1]
        _step(retreat, cell, arguments, (d_from_inputs, t), (d_from_states, t), (d_memory, 0))
        d_state = d_from_states[t] @ weights.weight_hh + g_states[t]

    d_input_sums, d_state_sums = _rows(d_from_inputs), _rows(d_from_states)
    d_bias = d_input_sums.sum(axis=0) if weights.bias_ih is not None else None
    rules: list[Callable[[], Any]] = [  # one for each argument
        lambda: None,
        lambda: _by_time(d_input_sums @ weights.weight_ih, x),
        lambda: d_state,
        lambda: d_memory[0],
        lambda: d_input_sums.T @ _rows(x),
        lambda: d_state_sums.T @ _rows(states[:-1]),
        lambda: d_bias,
        lambda: d_bias.copy() if cell.adds_sums and d_bias is not None else d_state_sums.sum(axis=0),
        lambda: _rows(d_states).T @ _rows(outputs[1:]),
    ]
    return [is_wanted and rule() for is_wanted, rule in zip(wanted, rules, strict=False)]


_recur = operation("recurrence", _forward, fused=_gradients, saves=True)


def recur(cell: Cell, x: Any, state: Any, memory: Any, weights: Weights) -> tuple[Any, Any]:
    """The states after each step of `x`, which is `(time, batch, features)`, and the last memory."""
    packed = _recur(cell, x, state, memory, *weights)
    end = (len(x) + 1) * state.size
    return packed[state.size : end].reshape(len(x), *state.shape), packed[end:].reshape(memory.shape)
