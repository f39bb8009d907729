"""What the constructors share: reading the positional shape, and remembering each call's set-up."""

import functools
import re
from typing import Any

import numpy as np

from nnparams import arguments, devices, init
from nnparams.autodiff import Variable, new_parameter
from nnparams.dtypes import DTypeLike
from nnparams.init.base import Initializer, Maker
from nnparams.random import RngLike

# Elsewhere these take their two parameters by position, and (0, 1) is the usual pair.
_MISTAKABLE = {
    init.Uniform: "low=0, high=1",
    init.Normal: "mean=0, std=1",
    init.TruncatedNormal: "mean=0, std=1",
}


def _shape(kind: type[Initializer], positional: tuple[Any, ...]) -> arguments.Shape:
    if len(positional) == 1 and arguments.is_sequence(positional[0]):
        return arguments.shape(positional[0])
    name = re.sub(r"\B([A-Z])", r"_\1", kind.__name__).lower()
    call = f"{name}({'value, ' if kind is init.Constant else ''}"
    keywords = _MISTAKABLE.get(kind, "dtype=...")
    if len(positional) not in (1, 2) or any(map(arguments.is_sequence, positional)):
        raise TypeError(
            f"{name} takes one shape by position, but got {positional}; write {call}out, in, {keywords}), "
            f"or for any rank {call}(out, in, height, width), {keywords})"
        )
    shape = arguments.shape(positional)
    if 0 in shape and kind in _MISTAKABLE:
        raise ValueError(
            f"{name}{positional} would be an empty array of that shape; write {call}out, in, {keywords}), "
            f"or {call}{shape}) if you mean it"
        )
    return shape


def _prepare(
    kind: type[Initializer], dtype: DTypeLike, device: str, nested: bool, *sizes: Any, **keywords: Any
) -> tuple[Initializer, Maker]:
    initializer = kind(**keywords)
    return initializer, initializer.maker(_shape(kind, (sizes,) if nested else sizes), dtype, device)


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return value is None or isinstance(value, (int, float, str, np.generic))


# The sizes go in one by one, so that `typed` keeps 3.0 from passing for 3.
@functools.lru_cache(1024, typed=True)
def _prepare_once(*placement: Any, **keywords: Any) -> tuple[Initializer, Maker]:
    if not all(map(_is_immutable, keywords.values())):
        raise TypeError("a Variable or a tensor hashes by identity, and may hold other values next time")
    return _prepare(*placement, **keywords)


def construct(
    kind: Any,
    shape: tuple[Any, ...],
    dtype: DTypeLike,
    device: str | None,
    rng: RngLike,
    requires_grad: bool,
    **keywords: Any,
) -> Variable:
    if requires_grad is not True:
        requires_grad = arguments.flag("requires_grad", requires_grad)
    device = devices.resolve(device)
    nested = len(shape) == 1 and isinstance(shape[0], (tuple, list))
    sizes = shape[0] if nested else shape
    try:
        prepared = _prepare_once(kind, dtype, device, nested, *sizes, **keywords)
    except TypeError:  # an argument that cannot be remembered; any other fault is raised again below
        prepared = None
    initializer, make = prepared or _prepare(kind, dtype, device, nested, *sizes, **keywords)
    return new_parameter(make(rng), requires_grad, initializer)
