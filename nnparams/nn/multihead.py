"""Attention with several heads, between learnt projections."""

import math
from typing import Any

import numpy as np

from nnparams import arguments, devices
from nnparams.autodiff import Variable, raw
from nnparams.autodiff.arrays import cast, on_device_of, widen, zeros
from nnparams.dtypes import DTypeLike
from nnparams.init import layer_defaults
from nnparams.init.registry import InitializerLike
from nnparams.nn.attention import as_mask, attend
from nnparams.nn.inputs import InputError, like
from nnparams.nn.layer import Declared
from nnparams.nn.linear import Linear, linear
from nnparams.random import Key, RngLike


class MultiheadAttention(Declared):
    """`output, weights = attention(query, key, value)`, on `(time, batch, width)` or `(time, width)`.

    A boolean mask is true where a query may *not* attend, as in PyTorch's layer. `weight_init` and
    `bias_init` are for all four projections.
    """

    in_proj_weight: Variable | None = None
    q_proj_weight: Variable | None = None
    k_proj_weight: Variable | None = None
    v_proj_weight: Variable | None = None
    in_proj_bias: Variable | None = None
    bias_k: Variable | None = None
    bias_v: Variable | None = None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        weight_init: InitializerLike = None,
        bias_init: InitializerLike = None,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
    ) -> None:
        width = self.embed_dim = arguments.integer("embed_dim", embed_dim, 1)
        self.num_heads = arguments.integer("num_heads", num_heads, 1)
        if width % self.num_heads:
            raise ValueError(f"num_heads={num_heads} does not divide embed_dim={embed_dim}; use a divisor")
        self.head_dim = width // self.num_heads
        self.dropout = arguments.fraction("dropout", dropout)
        self.bias, self.add_bias_kv = arguments.flag("bias", bias), arguments.flag("add_bias_kv", add_bias_kv)
        self.add_zero_attn = arguments.flag("add_zero_attn", add_zero_attn)
        self.kdim = width if kdim is None else arguments.integer("kdim", kdim, 1)
        self.vdim = width if vdim is None else arguments.integer("vdim", vdim, 1)
        self.batch_first = arguments.flag("batch_first", batch_first)
        roles, key = (
            layer_defaults.attention(width, self.kdim, self.vdim, self.bias, self.add_bias_kv),
            Key(rng),
        )
        matrices = {name: weight_init for name in roles if name.endswith("weight")}
        self._create(roles, dtype, device, key, **matrices, in_proj_bias=bias_init)
        self.out_proj = Linear(
            width,
            width,
            self.bias,
            weight_init=weight_init,
            bias_init=layer_defaults.ZEROS if bias_init is None else bias_init,
            dtype=dtype,
            device=device,
            rng=key["out_proj"],
        )

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        """With `need_weights=False` the weights are `None`, which saves time and memory."""
        need_weights = arguments.flag("need_weights", need_weights)
        average_attn_weights = arguments.flag("average_attn_weights", average_attn_weights)
        is_causal, is_self = arguments.flag("is_causal", is_causal), query is key is value
        query = like(query, self.out_proj.weight)
        key, value = (query, query) if is_self else (like(key, query), like(value, query))
        self._check(query, key, value)
        is_batched, dtype = query.ndim == 3, query.dtype
        with on_device_of(raw(query)):
            query, key, value = (self._heads(widen(x)) for x in self._projected(query, key, value))
            mask = self._mask(attn_mask, key_padding_mask, query, key.shape[2], is_batched)
            if self.bias_k is not None or self.add_zero_attn:
                key, value, mask = self._with_added_keys(query, key, value, mask, is_causal)
                is_causal = False
            out, weights = attend(
                *(query, key, value, mask),
                dropout_p=self.dropout if self.training else 0.0,
                is_causal=is_causal,
                scale=1 / math.sqrt(self.head_dim),
                needs_weights=need_weights,
            )
            out = (
                out.transpose(0, 2, 1, 3) if self.batch_first or not is_batched else out.transpose(2, 0, 1, 3)
            )
            out = self.out_proj(out.reshape(*out.shape[0 if is_batched else 1 : 2], self.embed_dim))
            if not need_weights:
                return out, None
            weights = weights.mean(axis=1) if average_attn_weights else weights
            return out, cast(weights if is_batched else weights[0], dtype)

    def _check(self, query: Any, key: Any, value: Any) -> None:
        batch = 0 if self.batch_first else 1
        if not (
            query.ndim in (2, 3)
            and key.ndim == query.ndim
            and key.shape[:-1] == value.shape[:-1]
            and (query.shape[-1], key.shape[-1], value.shape[-1]) == (self.embed_dim, self.kdim, self.vdim)
            and (query.ndim == 2 or query.shape[batch] == key.shape[batch])
        ):
            form = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            wanted = map(form.format, "LSS", (self.embed_dim, self.kdim, self.vdim))
            raise InputError(
                f"query, key and value have shapes {query.shape}, {key.shape} and {value.shape}; "
                f"give them {', '.join(wanted)}, or leave the batch out of all three"
            )

    def _projected(self, *inputs: Any) -> list[Any]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        thirds = [slice(part * self.embed_dim, (part + 1) * self.embed_dim) for part in range(3)]
        if packed is not None and inputs[0] is inputs[1] is inputs[2]:
            together = _linear(inputs[0], packed, bias)
            return [together[..., third] for third in thirds]
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        return [
            _linear(x, own if packed is None else packed[third], None if bias is None else bias[third])
            for x, own, third in zip(inputs, separate, thirds, strict=True)
        ]

    def _heads(self, x: Any) -> Any:
        """As `(batch, heads, time, head_dim)`."""
        x = x.reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        if x.ndim == 3:
            return x.swapaxes(0, 1)[None]
        return x.transpose(0, 2, 1, 3) if self.batch_first else x.transpose(1, 2, 0, 3)

    def _mask(self, pairs: Any, padding: Any, query: Any, keys: int, is_batched: bool) -> Any:
        """The sum that both masks add to the scores, or `None`."""
        batch, heads, length, _ = query.shape
        for_pairs = {
            (length, keys): (length, keys),
            (batch * heads, length, keys): (batch, heads, length, keys),
        }
        for_padding = {(batch, keys) if is_batched else (keys,): (batch, 1, 1, keys)}
        total = None
        for name, mask, shapes in (
            ("attn_mask", pairs, for_pairs),
            ("key_padding_mask", padding, for_padding),
        ):
            if mask is None:
                continue
            mask = as_mask(name, mask, query)
            if mask.shape not in shapes:
                raise InputError(f"{name} has shape {mask.shape}; give it {' or '.join(map(str, shapes))}")
            mask = _additive(mask, query).reshape(shapes[mask.shape])
            total = mask if total is None else total + mask
        return total

    def _with_added_keys(
        self, query: Any, key: Any, value: Any, mask: Any, is_causal: bool
    ) -> tuple[Any, ...]:
        """Every query may attend to the learnt key and to the zero one."""
        length, keys, shape = query.shape[2], key.shape[2], (len(key), self.num_heads, 1, self.head_dim)
        extended = []
        for x, bias in ((key, self.bias_k), (value, self.bias_v)):
            learnt = [] if bias is None else [np.broadcast_to(widen(bias).reshape(shape[1:]), shape)]
            extended.append(
                np.concatenate([x, *learnt, *[zeros(shape, x.dtype, raw(x))] * self.add_zero_attn], 2)
            )
        if is_causal:
            later = _additive(~devices.array_module(raw(query)).tri(length, keys, dtype=bool), query)
            mask = later if mask is None else mask + later
        if mask is not None:
            added = zeros((*mask.shape[:-1], extended[0].shape[2] - keys), mask.dtype, raw(mask))
            mask = np.concatenate([mask, added], -1)
        return *extended, mask


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    return linear(widen(x), widen(weight), None if bias is None else widen(bias))


def _additive(mask: Any, query: Any) -> Any:
    return cast(np.where(raw(mask), -math.inf, 0), query.dtype) if mask.dtype == bool else mask
