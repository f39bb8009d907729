"""What an LSTM and a GRU do at one time step, as formulas that serve kernels and tracked arrays alike.

A cell gets each gate's sum from the input and from the state, and its memory. It gives what its gradient
will need, its next memory and its output. A GRU's memory is its output.
"""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnparams import jit
from nnparams.init.layer_defaults import GATES
from nnparams.nn.activations import sigmoid

Gates = Sequence[Any]

_ON_ARRAYS = types.SimpleNamespace(sigmoid=sigmoid, tanh=np.tanh)


def _lstm(maths: Any, from_input: Gates, from_state: Gates, memory: Any) -> tuple[Gates, Any, Any]:
    i, f, g, o = (a + b for a, b in zip(from_input, from_state, strict=True))
    i, f, g, o = maths.sigmoid(i), maths.sigmoid(f), maths.tanh(g), maths.sigmoid(o)
    memory = f * memory + i * g
    return (i, f, g, o), memory, o * maths.tanh(memory)


def _lstm_gradient(
    maths: Any, d_output: Any, d_memory: Any, kept: Gates, before: Any, after: Any
) -> tuple[Gates, Gates, Any]:
    (i, f, g, o), squashed = kept, maths.tanh(after)
    d_memory = d_memory + d_output * o * (1 - squashed * squashed)
    d_gates = (
        d_memory * g * i * (1 - i),
        d_memory * before * f * (1 - f),
        d_memory * i * (1 - g * g),
        d_output * squashed * o * (1 - o),
    )
    return d_gates, d_gates, d_memory * f


def _gru(maths: Any, from_input: Gates, from_state: Gates, memory: Any) -> tuple[Gates, Any, Any]:
    r, z = (maths.sigmoid(from_input[gate] + from_state[gate]) for gate in (0, 1))
    n = maths.tanh(from_input[2] + r * from_state[2])
    memory = n + z * (memory - n)
    return (r, z, n, from_state[2]), memory, memory


def _gru_gradient(
    maths: Any, d_output: Any, d_memory: Any, kept: Gates, before: Any, after: Any
) -> tuple[Gates, Gates, Any]:
    (r, z, n, recalled), d_memory = kept, d_memory + d_output
    d_n = d_memory * (1 - z) * (1 - n * n)
    d_r, d_z = d_n * recalled * r * (1 - r), d_memory * (before - n) * z * (1 - z)
    return (d_r, d_z, d_n), (d_r, d_z, d_n * r), d_memory * z


class Cell(NamedTuple):
    gates: int
    formula: Callable[..., tuple[Gates, Any, Any]]
    gradient: Callable[..., tuple[Gates, Gates, Any]]
    """Gives the gradients of the formula's three arguments."""
    has_own_memory: bool
    adds_sums: bool
    """Whether it only ever adds a gate's two sums, which then have one gradient."""


KEPT = 4  # values for each unit
LSTM_CELL = Cell(GATES["LSTM"], _lstm, _lstm_gradient, has_own_memory=True, adds_sums=True)
GRU_CELL = Cell(GATES["GRU"], _gru, _gru_gradient, has_own_memory=False, adds_sums=False)


@functools.partial(jit.kernel, effort=4)
def advance(*views: Any, cell: Cell) -> None:
    """From each of the two sums with its bias, and the memory, to what is kept, the memory and the output."""
    from_input, input_bias, from_state, state_bias, before, kept, after, output = views
    batch, hidden = before.shape
    for (row,) in jit.parallel(batch):
        for unit in jit.lanes(hidden):
            columns = [unit + gate * hidden for gate in range(KEPT)]
            sums = [
                [part[row, at] if bias is None else part[row, at] + bias[at] for at in columns[: cell.gates]]
                for part, bias in ((from_input, input_bias), (from_state, state_bias))
            ]
            values, after[row, unit], output[row, unit] = cell.formula(jit, *sums, before[row, unit])
            for column, value in zip(columns, values, strict=True):
                kept[row, column] = value


def advance_tracked(*arrays: Any, cell: Cell) -> tuple[Any, ...]:
    from_input, input_bias, from_state, state_bias, before = arrays
    sums = [
        np.split(part if bias is None else part + bias, cell.gates, axis=1)
        for part, bias in ((from_input, input_bias), (from_state, state_bias))
    ]
    kept, after, output = cell.formula(_ON_ARRAYS, *sums, before)
    return np.concatenate(kept, axis=1), after, output


@functools.partial(jit.kernel, effort=4)
def retreat(*views: Any, cell: Cell) -> None:
    """`cell.gradient`. Over many steps a gradient fades, and subnormals would slow every product."""
    d_output, d_after, kept, before, after, d_from_input, d_from_state, d_before = views
    batch, hidden = before.shape
    for (row,) in jit.parallel(batch):
        for unit in jit.lanes(hidden):
            at, columns = (row, unit), [unit + gate * hidden for gate in range(KEPT)]
            values = [kept[row, column] for column in columns]
            *d_sums, d_memory = cell.gradient(jit, d_output[at], d_after[at], values, before[at], after[at])
            d_before[at] = jit.flushed(d_memory)
            for target, d_gates in zip((d_from_input, d_from_state), d_sums, strict=True):
                for column, d_gate in zip(columns, d_gates, strict=False):
                    target[row, column] = jit.flushed(d_gate)


def retreat_tracked(*arrays: Any, cell: Cell) -> tuple[Any, ...]:
    d_output, d_after, kept, before, after = arrays
    values = np.split(kept, KEPT, axis=1)
    *d_sums, d_before = cell.gradient(_ON_ARRAYS, d_output, d_after, values, before, after)
    return *(np.concatenate(d_gates, axis=1) for d_gates in d_sums), d_before
