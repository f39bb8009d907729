from collections.abc import Callable
from functools import partial
from typing import NamedTuple

OURS = "nnparams"
FILL, PRODUCTS, WARM, LIVE = "plain fill", "matrix products alone", "warm cache", "PyTorch's live tensors"
REFERENCES = FILL, PRODUCTS, WARM, LIVE
"""Contestants that show how much room is left. They are reported, but are not peers."""
SECONDS, BYTES = "seconds", "bytes"


class Job(NamedTuple):
    """One piece of work. Each contestant is a function that sets up, and returns the call to time."""

    name: str
    contestants: dict[str, Callable[[], Callable[[], object]]]
    returns: str | None = None
    """If the calls measure themselves, the unit of what they return. Each then runs once."""


def ready(function, *arguments, **keywords):
    """A contestant that needs no set-up."""
    return lambda: partial(function, *arguments, **keywords)


def label(shape):
    return "×".join(map(str, shape))
