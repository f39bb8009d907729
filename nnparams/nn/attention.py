"""Scaled dot-product attention, a tile of queries at a time, so that memory is linear in the length."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnparams import arguments, devices, dtypes, jit
from nnparams.autodiff import as_value, is_tracked, operation, raw
from nnparams.autodiff.dispatch import needs_gradient
from nnparams.buffers import empty_beside, empty_like
from nnparams.devices import Array
from nnparams.jit import arithmetic
from nnparams.jit.products import product
from nnparams.nn.inputs import InputError, in_working_precision, like, moved
from nnparams.nn.noise import dropout
from nnparams.nn.probabilities import softmax_gradient
from nnparams.random import RngLike

_QUERIES = 64  # in a tile, at least: fewer make poor matrix products
_SCORES_ON_CPU, _SCORES_ON_GPU = 1 << 18, 1 << 26  # in a tile; a CPU's stays in its cache

_ROW, _COLUMN = jit.indices(-2), jit.indices(-1)


@jit.rowwise
def _exponentials(score: Any, mask: Any, row: Any, column: Any, first_row: Any) -> Any:
    """A softmax's numerators, and the factor that normalizes them. A row with no key left gives zeros."""
    if mask is not None:
        score = jit.where(mask, score, -math.inf) if mask.type.kind == "b" else score + mask
    if first_row is not None:
        score = jit.where(column.to(jit.INT32) <= (row + first_row).to(jit.INT32), score, -math.inf)
    largest = jit.row_max(score)
    numerator = jit.flushed(jit.exp(score - jit.where(largest == -math.inf, 0, largest)))
    return numerator, 1 / jit.at_least(jit.row_sum(numerator), 1)


def _weights_forward(query: Array, key: Array, mask: Array | None, first_row: int | None) -> Array:
    scores = product(query, key.swapaxes(-1, -2))
    numerators, factor = _exponentials(scores, mask, _ROW, _COLUMN, first_row, out=scores)
    return arithmetic.scaled(numerators, factor, out=scores)


def _weights_gradients(g: Any, weights: Any, query: Any, key: Any, d_key: Any = None) -> tuple[Any, Any, Any]:
    """The key's is added to `d_key`, in place."""
    d_scores = softmax_gradient(g, weights)
    return product(d_scores, key), product(d_scores.swapaxes(-1, -2), query, d_key, out=d_key), d_scores


_weights = operation(
    "attention_weights",
    _weights_forward,
    fused=lambda wanted, g, z, query, key, *_: _weights_gradients(g, z, query, key),
    reads="z query key",
)
"""From scaled queries. With a `first_row`, the number of the first query, none sees a later key."""


def _tile_gradients(
    g: Any, weights: Any, query: Any, key: Any, value: Any, d_key: Any = None, d_value: Any = None
) -> tuple[Any, Any, Any]:
    d_query, d_key, _ = _weights_gradients(product(g, value.swapaxes(-1, -2)), weights, query, key, d_key)
    return d_query, d_key, product(weights.swapaxes(-1, -2), g, d_value, out=d_value)


def _tiles(
    query: Array, key: Array, value: Array, mask: Array | None, scale: float, is_causal: bool
) -> Iterator[tuple[Any, Any, tuple[Array, Array, Array | None, int | None], Array]]:
    """For each tile: where its queries and its keys are, the arguments of `_weights`, and its values."""
    (batch, heads, length, _), keys = query.shape, key.shape[2]
    xp = devices.array_module(query)
    fitting = (_SCORES_ON_CPU if xp is np else _SCORES_ON_GPU) // max(heads * keys, 1)
    rows = max(fitting, 2 * _QUERIES)
    if is_causal and xp is np:  # the fewer rows, the more masked scores are never computed
        rows = _QUERIES if length <= 4 * _QUERIES else 2 * _QUERIES
    samples = max(fitting // max(min(rows, length), 1), 1)
    if mask is not None:
        mask = xp.broadcast_to(mask, (batch, heads, length, keys))
    for sample in range(0, batch, samples):
        group = slice(sample, sample + samples)
        for row in range(0, length, rows):
            seen = slice(row + rows if is_causal else None)
            here = np.s_[group, :, row : row + rows]
            scaled = arithmetic.scaled(query[here], scale, out=empty_beside(query, query[here].shape))
            own_mask = None if mask is None else mask[(*here, seen)]
            given = scaled, key[group, :, seen], own_mask, row if is_causal else None
            yield here, np.s_[group, :, seen], given, value[group, :, seen]


def _attend_forward(query: Array, key: Array, value: Array, *options: Any) -> Array:
    # In the query's memory order, the heads can be joined again with no copy.
    out = empty_like(query, (*query.shape[:3], value.shape[3]))
    for here, _, given, values in _tiles(query, key, value, *options):
        product(_weights_forward(*given), values, out=out[here])
    return out


def _attend_gradients(
    wanted: list[bool],
    g: Any,
    z: Any,
    query: Any,
    key: Any,
    value: Any,
    mask: Array | None,
    scale: float,
    is_causal: bool,
) -> tuple[Any, Any, Any]:
    if any(map(is_tracked, (g, query, key, value))):
        query = query * scale
        weights = _weights(query, key, mask, 0 if is_causal else None)
        d_query, d_key, d_value = _tile_gradients(g, weights, query, key, value)
        return d_query * scale, d_key, d_value
    d_query, d_key, d_value = map(empty_like, (query, key, value))
    d_key[...] = d_value[...] = 0
    for here, seen, given, values in _tiles(query, key, value, mask, scale, is_causal):
        weights = _weights_forward(*given)
        d_scaled, _, _ = _tile_gradients(g[here], weights, *given[:2], values, d_key[seen], d_value[seen])
        arithmetic.scaled(d_scaled, scale, out=d_query[here])
    return d_query, d_key, d_value


_attend = operation("attention", _attend_forward, fused=_attend_gradients, reads="query key value mask")


def attend(
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    *,
    dropout_p: float,
    is_causal: bool,
    scale: float,
    needs_weights: bool = False,
    rng: RngLike = None,
) -> tuple[Any, Any]:
    """The result, and perhaps the weights, for `(batch, heads, length, width)` in working precision."""
    if not (needs_weights or dropout_p or needs_gradient(mask)):
        return _attend(query, key, value, mask, scale, is_causal), None
    weights = dropout(_weights(query * scale, key, mask, 0 if is_causal else None), dropout_p, rng=rng)
    return weights @ value, weights


def as_mask(name: str, mask: Any, query: Any) -> Any:
    """Booleans on the device of `query`, or numbers that have its dtype too."""
    mask = as_value(mask)
    if mask.dtype == bool:
        return moved(mask, devices.device_of(raw(query)))
    if not dtypes.is_float(mask.dtype):
        raise InputError(f"{name} has dtype {mask.dtype}; pass booleans, or floats to add to the scores")
    return like(mask, query)


def _spread(x: Any, leading: tuple[int, ...]) -> Any:
    """`x` with the `leading` axes, merged into a batch and heads."""
    if x.shape[:-2] != leading:
        x = np.broadcast_to(x, (*leading, *x.shape[-2:]))
    return x if x.ndim == 4 else x.reshape(math.prod(leading[:-1]), math.prod(leading[-1:]), *x.shape[-2:])


def _shared_by_groups(name: str, x: Any, query: Any) -> Any:
    if min(x.ndim, query.ndim) < 3 or not x.shape[-3] or query.shape[-3] % x.shape[-3]:
        raise InputError(
            f"{name} has shape {x.shape} and query {query.shape}; with enable_gqa=True, "
            f"the {name}'s heads (axis -3) must divide the query's"
        )
    return np.repeat(x, query.shape[-3] // x.shape[-3], axis=-3)


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


@in_working_precision
def _checked_attention(query: Any, key: Any, value: Any, mask: Any, is_grouped: bool, **options: Any) -> Any:
    key, value = like(key, query), like(value, query)
    if is_grouped:
        key, value = _shared_by_groups("key", key, query), _shared_by_groups("value", value, query)
    leading = _broadcast(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    are_matrices = min(query.ndim, key.ndim, value.ndim) >= 2
    if leading is None or not are_matrices or key.shape[-2:] != (value.shape[-2], query.shape[-1]):
        raise InputError(
            f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}; give them "
            "(..., L, E), (..., S, E) and (..., S, Ev), and enable_gqa=True if heads share their keys"
        )
    if mask is not None:
        mask, scores = as_mask("attn_mask", mask, query), (*leading, query.shape[-2], key.shape[-2])
        if _broadcast(mask.shape, scores) != scores:
            raise InputError(f"attn_mask has shape {mask.shape}; it must broadcast to {scores}")
        if len(leading) > 2 and mask.ndim > 2:
            mask = _spread(mask, leading)
    if options["scale"] is None:
        options["scale"] = 1 / math.sqrt(max(query.shape[-1], 1))
    query, key, value = (_spread(x, leading) for x in (query, key, value))
    out, _ = attend(query, key, value, mask, **options)
    return out if len(leading) == 2 else out.reshape(*leading, *out.shape[2:])


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    rng: RngLike = None,
) -> Any:
    """`softmax(scale × query @ key.T + attn_mask) @ value`, over the last two axes.

    A boolean mask is true where a query *may* attend. With `is_causal`, query i sees keys 0 to i. A query
    that is left no key gives zeros. `scale` defaults to 1/√width. Dropout applies whenever `dropout_p` > 0.
    """
    return _checked_attention(
        query,
        key,
        value,
        attn_mask,
        arguments.flag("enable_gqa", enable_gqa),
        dropout_p=arguments.fraction("dropout_p", dropout_p),
        is_causal=arguments.flag("is_causal", is_causal),
        scale=None if scale is None else arguments.real("scale", scale),
        rng=rng,
    )
