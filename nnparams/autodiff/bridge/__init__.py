"""All that knows of autograd, the second engine. The rest of the package uses only the names here.

`primitives`, once imported, fills in `hook` and answers autograd's calls.
"""

from collections.abc import Callable, Sequence
from typing import Any

from nnparams.autodiff.bridge import internals
from nnparams.autodiff.bridge.internals import (
    BOX_TYPES,
    EAGER,
    EagerBox,
    innermost_level,
    level_of,
    value_of,
)

__all__ = ["BOX_TYPES", "EAGER", "EagerBox", "hook", "innermost_level", "level_of", "value_of"]


class _Hook:
    """How an operation calls on the bridge."""

    trace: Callable[[Any, Sequence[Any]], Any]
    """Applies an operation to arguments of which some belong to an `autograd.grad`."""
    check_callers: Callable[[], None]
    """Raises inside a primitive whose rule is being skipped. None can be until `rules` outgrows its stock."""

    def __init__(self) -> None:
        self.rules, self.stock = internals.PRIMITIVE_RULES, internals.OWN_RULE_COUNT


hook = _Hook()
