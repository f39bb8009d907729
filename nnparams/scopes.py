"""How far process-wide state reaches: to the end of a block, and across a fork."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")


@contextlib.contextmanager
def scoped(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """A block in which `variable` has `value`."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def fork_safe_lock() -> contextlib.AbstractContextManager[bool]:
    """A lock that a fork waits for, so that a child never finds it held.

    Its holder can take it again, as a signal handler may that interrupts the holder.
    """
    lock = threading.RLock()
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
