"""A table of vectors, looked up by index."""

from typing import Any

import numpy as np

from nnparams import arguments, buffers, devices
from nnparams.autodiff import Scattered, masked, operation, raw
from nnparams.devices import Array
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn.inputs import checked_indices
from nnparams.nn.layer import Layer
from nnparams.random import RngLike


def _table_rule(g: Any, z: Any, table: Any, indices: Array, padding: int | None) -> Scattered:
    if padding is not None:
        g = masked(g, (indices != padding)[..., None])
    return Scattered(g, (indices,), table.shape)


def _rows_at(table: Array, indices: Array, padding: int | None) -> Array:
    if type(table) is not np.ndarray:
        return table.take(indices, axis=0)
    # The indices have been checked, and any other mode would copy through a buffer.
    return table.take(indices, 0, buffers.empty((*indices.shape, table.shape[1]), table.dtype), "clip")


_look_up = operation("embedding", _rows_at, _table_rule, reads="indices", private="indices")


class Embedding(Layer):
    """From integers of any shape to `(..., embedding_dim)`.

    `weight` is `(num_embeddings, embedding_dim)`, and defaults to N(0, 1). Both of its fans count as
    `embedding_dim`. The row `padding_idx` starts at zero and gets no gradient.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        weight_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        rows = self.num_embeddings = arguments.integer("num_embeddings", num_embeddings, 1)
        width = self.embedding_dim = arguments.integer("embedding_dim", embedding_dim, 1)
        if padding_idx is not None and not -rows <= arguments.integer("padding_idx", padding_idx) < rows:
            raise ValueError(f"padding_idx={padding_idx!r} is out of range; use 0 to {rows - 1}")
        self.padding_idx = None if padding_idx is None else int(padding_idx) % rows
        self._create(layer_defaults.embedding(rows, width), dtype, device, rng, weight=weight_init)

    def _after_drawing(self, name: str) -> None:
        if name == "weight" and self.padding_idx is not None:
            self.weight[self.padding_idx] = 0

    def forward(self, x: Any) -> Any:
        table = raw(self.weight)
        indices = checked_indices("the input", x, len(table), devices.device_of(table))
        return _look_up(self.weight, indices, self.padding_idx)
