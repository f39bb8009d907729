"""Stacks of recurrent layers, in one direction or both."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from nnparams import arguments
from nnparams.autodiff import Variable, raw
from nnparams.autodiff.arrays import cast, on_device_of, widen, zeros
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn.cells import GRU_CELL, LSTM_CELL, Cell
from nnparams.nn.inputs import InputError, like
from nnparams.nn.layer import Declared
from nnparams.nn.noise import dropout
from nnparams.nn.recurrence import Weights, recur
from nnparams.random import RngLike


class _Recurrent(Declared):
    _cell: ClassVar[Cell]
    weight_ih_l0: Variable
    weight_hh_l0: Variable

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        weight_init: InitializerLike = None,
        recurrent_init: InitializerLike = None,
        bias_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        self.input_size = arguments.integer("input_size", input_size, 1)
        self.hidden_size = arguments.integer("hidden_size", hidden_size, 1)
        self.num_layers = arguments.integer("num_layers", num_layers, 1)
        self.bias, self.batch_first = arguments.flag("bias", bias), arguments.flag("batch_first", batch_first)
        self.dropout = arguments.fraction("dropout", dropout)
        self.bidirectional = arguments.flag("bidirectional", bidirectional)
        self.proj_size = arguments.integer("proj_size", proj_size, 0)
        if self.proj_size and not self._cell.has_own_memory:
            raise ValueError(f"proj_size={proj_size} is only for an LSTM; leave it out")
        if self.proj_size >= self.hidden_size:
            raise ValueError(f"proj_size={proj_size} is not below hidden_size={hidden_size}; use less, or 0")
        roles = self._roles()
        chosen = Weights(weight_init, recurrent_init, bias_init, bias_init, weight_init)
        self._create(roles, dtype, device, rng, **{n: getattr(chosen, n.partition("_l")[0]) for n in roles})

    def _roles(self) -> layer_defaults.Roles:
        sizes = self.input_size, self.hidden_size, self.num_layers, self.bidirectional, self.proj_size
        return layer_defaults.recurrent(self._cell.gates, *sizes, self.bias)

    def _run(self, x: Any, initial: Sequence[Any] | None) -> tuple[Any, list[Any]]:
        """The last layer's outputs, and each cell's last state and, if it has its own, memory."""
        x = like(x, self.weight_ih_l0)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            batched = "batch, time" if self.batch_first else "time, batch"
            raise InputError(
                f"the input has shape {x.shape}; give it ({batched}, {self.input_size}) "
                f"or (time, {self.input_size})"
            )
        is_batched, dtype = x.ndim == 3, x.dtype
        with on_device_of(raw(x)):
            x = widen(x[:, None] if not is_batched else x.swapaxes(0, 1) if self.batch_first else x)
            if not len(x):
                raise InputError("the input has no time steps; give it at least one")
            x, finals = self._through_layers(x, self._initial(initial, x, is_batched))
            if not is_batched:
                x, finals = x[:, 0], [final[:, 0] for final in finals]
            elif self.batch_first:
                x = x.swapaxes(0, 1)
            return cast(x, dtype), [cast(final, dtype) for final in finals]

    def _initial(self, given: Sequence[Any] | None, x: Any, is_batched: bool) -> list[Any]:
        """h_0 and an LSTM's c_0, as `(cells, batch, width)`."""
        cells, found = self.num_layers * (1 + self.bidirectional), []
        widths = {"h_0": self.proj_size or self.hidden_size, "c_0": self.hidden_size}
        for place, (name, width) in enumerate(list(widths.items())[: 1 + self._cell.has_own_memory]):
            shape = cells, x.shape[1], width
            value = zeros(shape, x.dtype, raw(x)) if given is None else like(given[place], x)
            expected = shape if is_batched or given is None else shape[::2]
            if value.shape != expected:
                raise InputError(
                    f"{name} has shape {value.shape}; give it {expected}, with layers × directions first"
                )
            found.append(value.reshape(shape))
        return found

    def _weights(self, suffix: str) -> Weights:
        """One cell's, checked, since kernels check no bounds and a parameter may have been replaced."""
        found, roles = [], self._roles()
        for name in (field + suffix for field in Weights._fields):
            weight = getattr(self, name) if name in roles else None
            if weight is not None and weight.shape != roles[name].shape:
                raise InputError(f"{name} has shape {weight.shape}; give it {roles[name].shape}")
            found.append(None if weight is None else widen(weight))
        return Weights(*found)

    def _through_layers(self, x: Any, initial: list[Any]) -> tuple[Any, list[Any]]:
        states: list[Any] = []
        memories = []
        for depth in range(self.num_layers):
            if depth:
                x = dropout(x, self.dropout, self.training)
            outputs = []
            for backwards, suffix in enumerate(layer_defaults.cell_suffixes(depth, self.bidirectional)):
                weights = self._weights(suffix)
                start = initial[0][len(states)], initial[-1][len(states)]
                output, memory = recur(self._cell, x[::-1] if backwards else x, *start, weights)
                outputs.append(output[::-1] if backwards else output)
                states.append(output[-1])
                memories.append(memory)
            x = np.concatenate(outputs, axis=2) if self.bidirectional else outputs[0]
        return x, [np.stack(finals) for finals in (states, memories)[: len(initial)]]


class LSTM(_Recurrent):
    """Long short-term memory: `output, (h_n, c_n) = lstm(x, (h_0, c_0))`. The states default to zeros.

    The gates are stacked as input, forget, cell and output, and all parameters default to U(±1/√hidden_size).
    `recurrent_init` is for `weight_hh`, `weight_init` for the other matrices, `bias_init` for both biases.
    """

    _cell = LSTM_CELL

    def forward(self, x: Any, hx: Sequence[Any] | None = None) -> tuple[Any, tuple[Any, Any]]:
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise InputError(f"hx is a {type(hx).__name__}, not a pair of arrays; pass (h_0, c_0)")
        output, (state, memory) = self._run(x, hx)
        return output, (state, memory)


class GRU(_Recurrent):
    """Gated recurrent units: `output, h_n = gru(x, h_0)`. It is built as `LSTM` is, with no `proj_size`.

    The gates are stacked as reset, update and new.
    """

    _cell = GRU_CELL

    def forward(self, x: Any, hx: Any = None) -> tuple[Any, Any]:
        output, (state,) = self._run(x, None if hx is None else [hx])
        return output, state
