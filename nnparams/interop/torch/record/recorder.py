"""Runs each of PyTorch's operations on meta tensors, and notes what it would have read and written."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nnparams import init
from nnparams.interop.torch.memory import is_wrapper
from nnparams.interop.torch.record import laws
from nnparams.interop.torch.record.ghosts import META, Ghosts
from nnparams.interop.torch.record.operations import CPU, Call, Copy, Draw, Fill, Lawless, mapped, tensors_in
from nnparams.interop.torch.record.views import View

aten = torch.ops.aten

_EMPTY = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"}
_CONSTANTS: dict[str, int | str] = {"zeros": 0, "ones": 1, "full": "fill_value", "scalar_tensor": "s"}
_NO_VALUES = {"resize_", "resize_as_", "set_", "lift_fresh"}
_COPIES = {"clone", "_to_copy", "lift_fresh_copy"}
_NEEDS_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class _Signature(NamedTuple):
    """What the recorder needs to know of an operation."""

    name: str
    positions: dict[str, int]
    defaults: dict[str, Any]
    updated: list[str]
    """The arguments that it reads and then writes."""
    outs: list[str]
    is_random: bool
    is_elementwise: bool
    is_composite: bool
    needs_values: bool

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        return self.defaults | dict(zip(self.positions, args, strict=False)) | kwargs


@functools.cache
def _signature(function: Any) -> _Signature:
    schema = function._schema
    name = schema.name.partition("::")[2]
    effects = torch._C._SchemaInfo(schema)  # it also knows that batch_norm writes its statistics
    twin = getattr(getattr(aten, name.removesuffix("_"), None), schema.overload_name or "default", function)
    return _Signature(
        name,
        {each.name: position for position, each in enumerate(schema.arguments)},
        {each.name: each.default_value for each in schema.arguments if each.has_default_value()},
        [each.name for each in schema.arguments if not each.is_out and effects.is_mutable(each.name)],
        [each.name for each in schema.arguments if each.is_out],
        torch.Tag.nondeterministic_seeded in function.tags,
        torch.Tag.pointwise in (*function.tags, *twin.tags),
        torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), "CompositeImplicitAutograd"),
        not _NEEDS_VALUES.isdisjoint(function.tags),
    )


class Recorder(TorchDispatchMode):
    """Like every mode, it holds for one thread."""

    def __init__(self) -> None:
        super().__init__()
        self.ghosts = Ghosts()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first build would import the whole compiler

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(map(is_wrapper, types)):
            return NotImplemented  # a subclass unwraps itself, and comes back with plain tensors
        with torch._C.DisableTorchFunction():  # some callers, such as `torch.Tensor(data)`, leave the pose on
            return self._record(function, *mapped(self._on_meta, (args, kwargs or {})))

    def _on_meta(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.ghosts.ghost(value)
        return self.ghosts.stand_in(value) if isinstance(value, torch.UntypedStorage) else value

    def _real(self, value: Any, may_be_random: bool = False) -> Any:
        if isinstance(value, torch.Tensor):
            return self.ghosts.values(value, may_be_random)
        return CPU if value is META else value

    def _record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        signature = _signature(function)
        name = signature.name
        # These need no meta kernel, which is slow.
        if name == "zero_" or function is aten.fill_.Scalar:
            return self.fill(args[0], args[1] if name == "fill_" else 0)
        if function is aten.fill_.Tensor and not args[1].ndim:
            return self._copy(*args)
        if signature.is_composite:  # they come this far only in inference mode
            with self:
                if (result := function.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if "device" in signature.positions:
            kwargs["device"] = META
            kwargs.pop("pin_memory", None)
        if signature.is_random:
            return self._random(function, signature, args, kwargs)

        out = self._run(function, signature, args, kwargs)
        constant = _CONSTANTS.get(name.removeprefix("new_").removesuffix("_like"))
        if name in _EMPTY or name in _NO_VALUES or torch.Tag.inplace_view in function.tags:
            pass
        elif constant is not None and out.is_meta:
            self.fill(out, signature.bind(args, kwargs)[constant] if isinstance(constant, str) else constant)
        elif name == "copy_":
            self._copy(*args[:2])
        elif name in _COPIES and out.is_meta and args[0].is_meta:
            self._copy(out, args[0])
        else:
            self._call(function, signature, args, kwargs, out)
        return out

    def fill(self, ghost: torch.Tensor, value: complex) -> torch.Tensor:
        Fill(self.ghosts.target(ghost), value)
        return ghost

    def draw(self, ghost: torch.Tensor, law: init.Initializer) -> torch.Tensor:
        if not (ghost.is_floating_point() or ghost.is_complex()):
            raise TypeError(f"the builder draws {law!r} into a tensor of dtype {ghost.dtype}; use a float")
        Draw(self.ghosts.target(ghost), law)
        return ghost

    def _copy(self, ghost: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        read = self.ghosts.read(source)
        last, written = read.history.writes[-1] if read.version else (None, read)
        is_uniform = written.is_whole and written.dtype == read.dtype == ghost.dtype and not read.is_conjugate
        if isinstance(last, Fill) and is_uniform:
            return self.fill(ghost, last.value)
        Copy(self.ghosts.target(ghost), read)
        return ghost

    def _run(self, function: Any, signature: _Signature, args: Any, kwargs: dict[str, Any]) -> Any:
        """The operation's result on meta. Where that cannot be known, it is learned from real values."""
        try:
            out = function(*args, **kwargs)
            if all(tensor.layout is torch.strided for tensor in tensors_in(out)):
                return out
            is_exact = True
        except (NotImplementedError, RuntimeError):  # a fault of the builder's own is raised again below
            is_exact = signature.needs_values
        reals = mapped(functools.partial(self._real, may_be_random=not is_exact), (args, kwargs))
        with torch.random.fork_rng(devices=[], enabled=signature.is_random):
            out = function(*reals[0], **reals[1])
        twins = dict(zip(map(id, tensors_in(reals)), tensors_in((args, kwargs)), strict=True))

        def ghost(value: Any) -> Any:
            if isinstance(value, torch.Tensor) and value.layout is torch.strided:
                return twins[id(value)] if id(value) in twins else torch.empty_like(value, device=META)
            if not is_exact and value is not None:  # the builder will see it, so it must not be random
                mapped(self._real, (args, kwargs))
            return value

        return mapped(ghost, out)

    def _call(
        self, function: Any, signature: _Signature, args: Any, kwargs: dict[str, Any], out: Any
    ) -> None:
        given = signature.bind(args, kwargs)
        outs = tensors_in([given[name] for name in signature.outs])
        updated = tensors_in([given[name] for name in signature.updated])
        old = {tensor.untyped_storage() for tensor in tensors_in((args, kwargs)) if tensor.is_meta}
        results = [
            tensor if tensor.is_meta and tensor.untyped_storage() not in old else None
            for tensor in tensors_in(out)
        ]
        if not (outs or updated or any(result is not None for result in results)):
            return  # a view
        if kwargs.get("dtype") is None and "layout" in signature.positions:
            kwargs = kwargs | {"dtype": tensors_in(out)[0].dtype}  # the default may be another by the replay
        reads: list[View] = []

        def read(value: Any) -> Any:
            if not (isinstance(value, torch.Tensor) and value.is_meta):
                return value
            reads.append(self.ghosts.read(value))
            return reads[-1]

        args, inputs = mapped(read, (args, {name: kwargs[name] for name in kwargs.keys() - signature.outs}))
        places = {name: mapped(self.ghosts.target, given[name]) for name in signature.outs}
        mutated = [self.ghosts.read(tensor) for tensor in updated if tensor.is_meta]
        mapped(mutated.append, list(places.values()))
        targets = [None if result is None else self.ghosts.target(result) for result in results]
        Call(function, (args, inputs | places), reads, mutated, targets, signature.is_elementwise)

    def _random(self, function: Any, signature: _Signature, args: Any, kwargs: dict[str, Any]) -> Any:
        given = signature.bind(args, kwargs)
        if is_own(given.get("generator")):
            return self.draw_by_own_generator(function, args, kwargs, signature.name.endswith("_"))
        is_known = signature.name in ("uniform_", "normal_")
        out = args[0] if is_known else self._run(function, signature, args, kwargs)

        def draw(law: init.Initializer, dtype: torch.dtype) -> torch.Tensor:
            return self.draw(aten.empty.memory_format(out.shape, dtype=dtype, device=META), law)

        with contextlib.nullcontext() if is_known and not out.is_complex() else self:  # to record arithmetic
            values = laws.values(signature.name, given, out, draw)
        if isinstance(values, init.Initializer):
            self.draw(out, values)
        elif values is not None:
            self._copy(out, values)
        else:
            written = tensors_in([out, *(given[name] for name in signature.updated)])
            Lawless([self.ghosts.target(each) for each in dict.fromkeys(written)], signature.name)
        return out

    def draw_by_own_generator(
        self, function: Any, args: Any, kwargs: dict[str, Any], is_in_place: bool
    ) -> Any:
        """A generator that the model seeded for itself fixes the values, so they are PyTorch's, and data."""
        real_args, real_kwargs = mapped(self._real, (args[is_in_place:], kwargs))
        if is_in_place:
            real_args = torch.empty_like(args[0], device=CPU), *real_args
        values = mapped(self._on_meta, function(*real_args, **real_kwargs))
        out = args[0] if is_in_place else kwargs.get("out")
        return values if out is None else self._copy(out, values)


def is_own(generator: torch.Generator | None) -> bool:
    return generator is not None and generator._cdata != torch.default_generator._cdata
