"""Whether operations are being recorded, for each thread and task."""

import contextlib
import contextvars
from collections.abc import Iterator

from nnparams.autodiff.autograd_internals import EAGER, innermost_level

_NOTHING = EAGER - 1
_paused = contextvars.ContextVar("nnparams.paused_level", default=_NOTHING)

paused_level = _paused.get
"""Values of this trace level and below count as constants."""


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Stop the tape and every `autograd.grad` under way. One that starts in the block still works."""
    with _pausing(innermost_level()):
        yield


def resumed() -> contextlib.AbstractContextManager[None]:
    return _pausing(_NOTHING)


@contextlib.contextmanager
def _pausing(level: float) -> Iterator[None]:
    token = _paused.set(level)
    try:
        yield
    finally:
        _paused.reset(token)
