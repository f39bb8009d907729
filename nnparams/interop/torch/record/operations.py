"""The things that a builder can do to a storage. Each can do itself again, on real memory."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from nnparams import init
from nnparams.interop.torch.filling import fill_
from nnparams.interop.torch.record.views import View
from nnparams.random import Key

CPU = torch.device("cpu")

Memory = Callable[[View], torch.Tensor]
Keys = Callable[["Draw"], Key]

_clock = itertools.count()


class Operation:
    """It sets each element of `writes`, from `reads` alone."""

    __slots__ = ("reads", "time", "writes")

    def __init__(self, writes: Sequence[View], reads: Sequence[View] = ()) -> None:
        self.time, self.writes, self.reads = next(_clock), writes, reads
        for target in writes:
            target.history.writes.append((self, target))

    def run(self, memory: Memory, keys: Keys) -> None:
        raise NotImplementedError


class Draw(Operation):
    """Independent values of one of our laws."""

    __slots__ = ("law",)

    def __init__(self, target: View, law: init.Initializer) -> None:
        super().__init__((target,))
        self.law = law

    def run(self, memory: Memory, keys: Keys) -> None:
        fill_(memory(self.writes[0]), self.law, rng=keys(self))

    def __repr__(self) -> str:
        return repr(self.law)


class Lawless(Operation):
    """A random operation that has no twin in our stream. It matters only if a tensor depends on it."""

    __slots__ = ("name",)

    def __init__(self, writes: Sequence[View], name: str) -> None:
        super().__init__(writes)
        self.name = name

    def __repr__(self) -> str:
        return self.name


class Fill(Operation):
    __slots__ = ("value",)

    def __init__(self, target: View, value: complex) -> None:
        super().__init__((target,))
        if value not in (0, 1):  # rounded now, in case the model is given a wider dtype
            value = torch.empty((), dtype=target.dtype, device=CPU).fill_(value).item()
        self.value = value

    def run(self, memory: Memory, keys: Keys) -> None:
        memory(self.writes[0]).fill_(self.value)

    def __repr__(self) -> str:
        return f"fill({self.value:.7g})"


class Copy(Operation):
    """It broadcasts and casts."""

    __slots__ = ()

    def __init__(self, target: View, source: View) -> None:
        super().__init__((target,), (source,))

    def run(self, memory: Memory, keys: Keys) -> None:
        memory(self.writes[0]).copy_(memory(self.reads[0]))

    def __repr__(self) -> str:
        return "copy"


class Data(Operation):
    """Bytes that came from outside PyTorch's operations, as from a list or a NumPy array."""

    __slots__ = ("data",)

    def __init__(self, target: View, data: torch.Tensor) -> None:
        super().__init__((target,))
        self.data = data

    def run(self, memory: Memory, keys: Keys) -> None:
        memory(self.writes[0]).copy_(self.data)

    def __repr__(self) -> str:
        return "data"


class Call(Operation):
    """Any other function. Its arguments hold a View for each tensor.

    `results` has the place of each tensor that it returns, or `None` for one that is an argument.
    """

    __slots__ = ("arguments", "default_dtype", "function", "is_elementwise", "results")

    def __init__(
        self,
        function: Any,
        arguments: tuple[Sequence[Any], dict[str, Any]],
        reads: Sequence[View],
        mutated: Sequence[View],
        results: Sequence[View | None],
        is_elementwise: bool,
    ) -> None:
        super().__init__([*mutated, *filter(None, results)], reads)
        self.function, self.arguments, self.results = function, arguments, results
        self.is_elementwise = is_elementwise and len(self.writes) == 1
        self.default_dtype = torch.get_default_dtype()

    def evaluate(self, memory: Memory) -> Any:
        # Arithmetic on integers gives the default dtype, which the builder may have changed for a while.
        dtype = self.writes[0].dtype
        promotes = (
            self.is_elementwise
            and dtype == self.default_dtype != torch.get_default_dtype()
            and not any(view.dtype.is_floating_point or view.dtype.is_complex for view in self.reads)
        )

        def real(value: Any) -> Any:
            if type(value) is View:
                return memory(value).to(dtype) if promotes else memory(value)
            return CPU if type(value) is torch.device else value

        args, kwargs = mapped(real, self.arguments)
        return self.function(*args, **kwargs)

    def run(self, memory: Memory, keys: Keys) -> None:
        for target, result in zip(self.results, tensors_in(self.evaluate(memory)), strict=False):
            if target is not None and result.numel():  # the CPU may leave a spare result empty
                memory(target).copy_(result)

    def __repr__(self) -> str:
        return self.function.__name__.partition(".")[0].strip("_")


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Nested arguments, with `function` applied to each leaf."""
    if type(value) is tuple or type(value) is list:
        return type(value)([mapped(function, item) for item in value])
    if type(value) is dict:
        return {name: mapped(function, item) for name, item in value.items()}
    return function(value)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, tuple | list | dict):
        return [
            found
            for item in (value.values() if isinstance(value, dict) else value)
            for found in tensors_in(item)
        ]
    return [value] if isinstance(value, torch.Tensor) else []
