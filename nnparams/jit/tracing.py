"""The LLVM module that is being written. Running a kernel's Python appends instructions to it."""

import contextlib
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from nnparams.scopes import scoped


class Target(NamedTuple):
    gpu: bool
    vector_bytes: int = 0
    converts_float16: bool = True


GPU = Target(gpu=True)


class Trace:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.definitions: dict[str, None] = {}  # an ordered set
        self.numbers = itertools.count()
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.task: Any = 0  # which of the launch's `tasks` this is: a share on the CPU, a team on a GPU
        self.tasks: Any = 1
        self.lanes = 0  # of the enclosing loop over lanes, if there is one
        self.mask: Any = None  # the lanes that may touch memory, if not all may

    def name(self) -> str:
        return f"%v{next(self.numbers)}"

    def define(self, text: str) -> None:
        self.definitions[text] = None

    @contextlib.contextmanager
    def function(self, head: str) -> Iterator[None]:
        """The block writes a function's instructions, down to its `ret`."""
        self.prologue, self.lines = [], []
        yield
        self.define("\n".join([f"define {head} nounwind {{", *self.prologue, *self.lines, "}"]))

    @contextlib.contextmanager
    def setting(self, **changes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        yield
        vars(self).update(before)

    def text(self) -> str:
        return "\n".join(self.definitions)


_current: ContextVar[Trace] = ContextVar("nnparams.trace")


def current() -> Trace:
    try:
        return _current.get()
    except LookupError:
        raise RuntimeError("this function makes machine code; call it only inside a kernel") from None


@contextlib.contextmanager
def tracing(target: Target) -> Iterator[Trace]:
    trace = Trace(target)
    with scoped(_current, trace):
        yield trace


def write(line: str) -> None:
    current().lines.append(line)
