from collections.abc import Callable
from functools import partial
from typing import NamedTuple

OURS = "nnparams"
FILL = "plain fill"


class Job(NamedTuple):
    """One piece of work. Each contestant is a function that sets up, and returns the call to time."""

    name: str
    contestants: dict[str, Callable[[], Callable[[], object]]]


def ready(function, *arguments, **keywords):
    """A contestant that needs no set-up."""
    return lambda: partial(function, *arguments, **keywords)


def label(shape):
    return "×".join(map(str, shape))
