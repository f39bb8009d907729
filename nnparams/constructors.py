"""The constructors: each is its twin in `nnparams.init`, wrapped in a Variable.

The shape is `(out, in)` as two integers, one integer, or one tuple or list of any rank. All else is
keyword-only. `layout`, `groups` and `fans` are explained at `nnparams.fans`.
"""

from __future__ import annotations  # so that help() shows the aliases by name

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, cast, dataclass_transform, overload

from nnparams import arguments, devices, dtypes, init
from nnparams.arguments import ShapeLike, Size
from nnparams.autodiff import Variable, new_parameter
from nnparams.dtypes import DTypeLike
from nnparams.init.base import Initializer, Maker
from nnparams.init.custom import enclosing
from nnparams.init.fans import Axes
from nnparams.init.setups import SCALARS, key_of, shared
from nnparams.random import RngLike

Keywords = ParamSpec("Keywords")

_enclosing = enclosing.get

# Elsewhere these take their two parameters by position, and (0, 1) is the usual pair.
_MISTAKABLE = {"uniform": "low=0, high=1", "normal": "mean=0, std=1", "truncated_normal": "mean=0, std=1"}


class Constructor(Protocol[Keywords]):
    @overload
    def __call__(self, shape: ShapeLike, /, *_: Keywords.args, **keywords: Keywords.kwargs) -> Variable: ...

    @overload
    def __call__(
        self, outputs: Size, inputs: Size, /, *_: Keywords.args, **keywords: Keywords.kwargs
    ) -> Variable: ...


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Joined:
    """A type checker reads a subclass as a dataclass, and so joins the keywords of its bases."""


class _Common(_Joined):
    dtype: DTypeLike = "float32"
    device: str | None = None
    rng: RngLike = None
    requires_grad: bool = True


def _name(kind: type) -> str:
    return re.sub(r"\B([A-Z])", r"_\1", kind.__name__).lower()


def _shape(name: str, positional: tuple[Any, ...]) -> arguments.Shape:
    if len(positional) == 1 and arguments.is_sequence(positional[0]):
        return arguments.shape(positional[0])
    call = f"{name}({'value, ' if name == 'constant' else ''}"
    keywords = _MISTAKABLE.get(name, "dtype=...")
    if len(positional) not in (1, 2) or any(map(arguments.is_sequence, positional)):
        raise TypeError(
            f"{name} takes one shape by position, but got {positional}; write {call}out, in, {keywords}), "
            f"or for any rank {call}(out, in, height, width), {keywords})"
        )
    shape = arguments.shape(positional)
    if 0 in shape and name in _MISTAKABLE:
        raise ValueError(
            f"{name}{positional} would be an empty array of that shape; write {call}out, in, {keywords}), "
            f"or {call}{shape}) if you mean it"
        )
    return shape


def _set_up(
    kind: Any, shape: tuple[Any, ...], dtype: DTypeLike, device: str, keywords: dict[str, Any]
) -> tuple[Initializer, Maker]:
    name, known = _name(kind), [field.name for field in dataclasses.fields(kind)]
    if unknown := keywords.keys() - known:
        raise TypeError(
            f"{name}() got an unexpected keyword argument {unknown.pop()!r}; "
            f"it takes {', '.join([*known, *_Common.__annotations__])}"
        )
    initializer = kind(**keywords)
    return initializer, initializer.maker(_shape(name, shape), dtype, device)


def construct(
    kind: type[Initializer],
    shape: tuple[Any, ...],
    dtype: DTypeLike,
    device: str | None,
    rng: RngLike,
    requires_grad: bool,
    keywords: dict[str, Any],
) -> Variable:
    if requires_grad is not True:
        requires_grad = arguments.flag("requires_grad", requires_grad)
    if type(dtype) is not str:
        dtype = dtypes.resolve(dtype)
    device = devices.resolve(device)
    key: Any = kind, shape, dtype, device, _enclosing()
    for size in shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape:
        if type(size) is not int:  # it may be a list, or 3.0 passing for 3
            return construct(kind, (_shape(_name(kind), shape),), dtype, device, rng, requires_grad, keywords)
    for name, value in keywords.items():  # plain loops are the quickest way through so few
        if type(value) in SCALARS:
            key = key, name, value, type(value)
        elif nested := key_of((value,)):
            key = key, name, nested
        else:
            key = None
            break
    initializer, make = shared.get(key) or shared.fetch(key, _set_up, kind, shape, dtype, device, keywords)
    return new_parameter(make(rng), requires_grad, initializer)


def _signature(kind: Any) -> inspect.Signature:
    """The shape, the twin's arguments, and the keywords that all constructors share."""
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    own = [
        keyword(field.name, annotation=field.type, default=getattr(kind, field.name, inspect.Parameter.empty))
        for field in sorted(dataclasses.fields(kind), key=lambda field: field.name in Axes._fields)
    ]
    common = [
        keyword(name, annotation=annotation, default=getattr(_Common, name))
        for name, annotation in _Common.__annotations__.items()
    ]
    shape = inspect.Parameter("shape", inspect.Parameter.VAR_POSITIONAL, annotation="ShapeLike")
    return inspect.Signature([shape, *own, *common], return_annotation=Variable)


def _constructor(joined: Callable[Keywords, Initializer]) -> Constructor[Keywords]:
    """The constructor for `class _(init.Twin, _Common)`, which states its keywords for a type checker."""
    kind = joined.__base__  # type: ignore[attr-defined]

    def constructor(
        *shape: Any,
        dtype: DTypeLike = _Common.dtype,
        device: str | None = _Common.device,
        rng: RngLike = _Common.rng,
        requires_grad: bool = _Common.requires_grad,
        **keywords: Any,
    ) -> Variable:
        return construct(kind, shape, dtype, device, rng, requires_grad, keywords)

    constructor.__name__ = constructor.__qualname__ = _name(kind)
    constructor.__doc__ = kind.__doc__
    vars(constructor)["__signature__"] = _signature(kind)
    return cast(Constructor[Keywords], constructor)


# fmt: off
class _Uniform(init.Uniform, _Common): ...
class _Normal(init.Normal, _Common): ...
class _TruncatedNormal(init.TruncatedNormal, _Common): ...
class _LecunUniform(init.LecunUniform, _Common): ...
class _LecunNormal(init.LecunNormal, _Common): ...
class _GlorotUniform(init.GlorotUniform, _Common): ...
class _GlorotNormal(init.GlorotNormal, _Common): ...
class _HeUniform(init.HeUniform, _Common): ...
class _HeNormal(init.HeNormal, _Common): ...
class _VarianceScaling(init.VarianceScaling, _Common): ...
class _Orthogonal(init.Orthogonal, _Common): ...
class _DeltaOrthogonal(init.DeltaOrthogonal, _Common): ...
class _Identity(init.Identity, _Common): ...
class _Dirac(init.Dirac, _Common): ...
class _Bilinear(init.Bilinear, _Common): ...
class _Sparse(init.Sparse, _Common): ...
class _Zeros(init.Zeros, _Common): ...
class _Ones(init.Ones, _Common): ...
# fmt: on


uniform = _constructor(_Uniform)
normal = _constructor(_Normal)
truncated_normal = _constructor(_TruncatedNormal)
lecun_uniform = _constructor(_LecunUniform)
lecun_normal = _constructor(_LecunNormal)
glorot_uniform = _constructor(_GlorotUniform)
glorot_normal = _constructor(_GlorotNormal)
he_uniform = _constructor(_HeUniform)
he_normal = _constructor(_HeNormal)
variance_scaling = _constructor(_VarianceScaling)
orthogonal = _constructor(_Orthogonal)
delta_orthogonal = _constructor(_DeltaOrthogonal)
identity = _constructor(_Identity)
dirac = _constructor(_Dirac)
bilinear = _constructor(_Bilinear)
sparse = _constructor(_Sparse)
zeros = _constructor(_Zeros)
ones = _constructor(_Ones)


def constant(
    value: Any,
    *shape: ShapeLike,
    dtype: DTypeLike = "float32",
    device: str | None = None,
    requires_grad: bool = True,
) -> Variable:
    """`value` throughout: a number, or an array that broadcasts to the shape.

    constant(0.1, 128)
    """
    return construct(init.Constant, shape, dtype, device, None, requires_grad, {"value": value})
