"""Whether operations are being recorded, for each thread and task."""

import contextlib
import contextvars
from collections.abc import Iterator

from nnparams.autodiff.bridge import EAGER, innermost_level
from nnparams.scopes import scoped

_NOTHING = EAGER - 1
_paused = contextvars.ContextVar("nnparams.paused_level", default=_NOTHING)

paused_level = _paused.get
"""Values of this trace level and below count as constants."""


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Stop the tape and every `autograd.grad` under way. One that starts in the block still works."""
    with scoped(_paused, innermost_level()):
        yield


def resumed() -> contextlib.AbstractContextManager[None]:
    return scoped(_paused, _NOTHING)
