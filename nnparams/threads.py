"""Plain threads for work that releases the GIL. Safe after `fork`, and from many callers at once."""

import collections
import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from nnparams.scopes import at_fork, scoped

Task = TypeVar("Task")

_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("nnparams.thread_limit", default=None)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count() -> int:
    """How many threads one fill may use."""
    if limit := _limit.get():
        return limit
    if ours := os.environ.get("NNPARAMS_NUM_THREADS", "").strip():
        if not ours.isdecimal() or int(ours) < 1:
            raise ValueError(
                f"NNPARAMS_NUM_THREADS={ours!r} is not a count; set it to 1 or more, or unset it"
            )
        return min(int(ours), _cores())
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(outermost) or _cores(), _cores()) if outermost.isdecimal() else _cores()


def limit(threads: int) -> contextlib.AbstractContextManager[None]:
    """Use exactly `threads` threads for each large fill that this block makes."""
    return scoped(_limit, threads)


@functools.cache
def _pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and small fills do without

    return ThreadPoolExecutor(_cores(), "nnparams")


at_fork(after_in_child=_pool.cache_clear)  # a child has none of the pool's threads


def for_each(function: Callable[[Task], object], tasks: Iterable[Task]) -> None:
    """Call `function` on each task, on this thread and helpers. Nothing runs on after an exception."""
    waiting = collections.deque(tasks)

    def work() -> None:
        with limit(1):
            while True:
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                function(task)

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # no thread can start once the interpreter is exiting
            for _ in range(min(count(), len(waiting)) - 1):
                helpers.append(_pool().submit(work))
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
