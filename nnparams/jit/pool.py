"""Helper threads that share a kernel's tasks. They run no Python, so they never wait for the GIL.

The caller takes tasks from the front and helpers from the back, so it never waits for one to wake, and
each core tends to meet the same memory as last time. An idle helper yields its core at every look, so
that BLAS's threads are not held up, and soon sleeps.
"""

import ctypes
import functools
import os
import struct

from nnparams import threads
from nnparams.jit import loading
from nnparams.jit.control import Cell, as_long_as, loop, when
from nnparams.jit.memory import Pointer
from nnparams.jit.tracing import Target, tracing, write
from nnparams.jit.values import BOOL, INT32, INT64, POINTER, Operand, Value, call, coerce, constant, emit
from nnparams.scopes import at_fork

_LOOKS_BEFORE_SLEEP = 1000
_TASKS_PER_THREAD = 16
_MOST_HELPERS = 255
_WORTH_STARTING = 64  # tasks; a process that has no more would lose by loading the pool

_tasks_seen = 0

# The board's words. `_WAITING` holds the first task that is left in its low half, and their end in its high.
_BUSY, _WAITING, _DONE, _TASK, _FRAME, _TASKS, _HELPERS, _STARTED, _SEATS = range(9)
_BOARD, _NUMBER, _ASLEEP, _ALARM, _SEAT_SIZE = range(5)  # a helper's words
_SCHEDULE = struct.Struct("=QQqq")  # the dispatcher, the board, tasks, helpers


class _Shared(Pointer):
    """Words that several threads use, each access atomic."""

    def __init__(self, address: Value) -> None:
        super().__init__(address, INT64)

    def _word(self, index: Operand) -> Value:
        return self.moved(8 * index).address

    def __getitem__(self, index: Operand) -> Value:
        return emit(INT64, 1, f"load atomic i64, {self._word(index)} acquire, align 8")

    def __setitem__(self, index: Operand, value: Operand) -> None:
        write(f"store atomic {coerce(value, INT64)}, {self._word(index)} release, align 8")

    def pointer(self, index: Operand) -> Value:
        return self[index].cast("inttoptr", POINTER)

    def update(self, operation: str, index: int, value: int) -> Value:
        """Returns what was there."""
        return emit(INT64, 1, f"atomicrmw {operation} {self._word(index)}, i64 {value} acq_rel")

    def replace(self, index: int, old: Value, new: Value) -> Value:
        """Whether `old` was still there."""
        pair = emit(INT64, 1, f"cmpxchg {self._word(index)}, {old}, {new} acq_rel acquire")
        return emit(BOOL, 1, f"extractvalue {{ i64, i1 }} {pair.text}, 1")


def _give_way() -> None:
    call("SwitchToThread" if os.name == "nt" else "sched_yield", INT32)


def _try_task(board: _Shared, from_front: bool) -> Value:
    """Run a task, unless another thread gets it first. Returns whether there was one."""
    waiting = board[_WAITING]
    first, end = waiting & 0xFFFFFFFF, waiting >> 32
    found = first < end
    with when(found), when(board.replace(_WAITING, waiting, waiting + (1 if from_front else -1 << 32))):
        # The launch cannot end before this task does, so the board holds still.
        number = first if from_front else end - 1
        write(f"call void {board.pointer(_TASK).text}({board.pointer(_FRAME)}, {number}, {board[_TASKS]})")
        board.update("add", _DONE, 1)
    return found


def _help(seat: _Shared) -> None:
    board, idle = _Shared(seat.pointer(_BOARD)), Cell(0)
    with as_long_as(lambda: True):
        idle.value += 1
        with when(seat[_NUMBER] < board[_HELPERS]), when(_try_task(board, from_front=False)):
            idle.value = 0
        with when(idle.value > 0):
            _give_way()
        with when(idle.value > _LOOKS_BEFORE_SLEEP):
            seat[_ASLEEP], idle.value = 1, 0
            call("PyThread_acquire_lock", INT32, seat.pointer(_ALARM), constant(1, INT32))


def _rouse(board: _Shared, number: Value) -> None:
    """Start or wake a helper. If that fails, the others do its share."""
    seat = _Shared(board.moved(8 * (_SEATS + _SEAT_SIZE * number)).address)
    with when(number == board[_STARTED]):
        alarm = call("PyThread_allocate_lock", POINTER)
        call("PyThread_acquire_lock", INT32, alarm, constant(1, INT32))
        seat[_BOARD], seat[_NUMBER], seat[_ALARM] = board.as_integer(), number, alarm.cast("ptrtoint", INT64)
        call("PyThread_start_new_thread", INT64, Value("@help", POINTER), seat.address)
        board[_STARTED] = number + 1
    with when(seat[_ASLEEP] == 1):
        seat[_ASLEEP] = 0
        call("PyThread_release_lock", None, seat.pointer(_ALARM))


def _dispatch(schedule: Pointer, task: Value, frame: Value) -> None:
    board, tasks, helpers = _Shared(schedule[1].cast("inttoptr", POINTER)), schedule[2], schedule[3]
    busy = board.update("xchg", _BUSY, 1) == 1
    with when(busy):  # another caller has the helpers
        write(f"call void {task.text}({frame}, i64 0, i64 1)")
    with when(~busy):
        board[_TASK], board[_FRAME] = task.cast("ptrtoint", INT64), frame.cast("ptrtoint", INT64)
        board[_TASKS], board[_HELPERS], board[_DONE] = tasks, helpers, 0
        board[_WAITING] = tasks << 32
        for number in loop(helpers):
            _rouse(board, number)
        with as_long_as(lambda: board[_DONE] < tasks), when(~_try_task(board, from_front=True)):
            _give_way()
        board[_BUSY] = 0


def _ir(target: Target) -> str:
    with tracing(target) as trace:
        with trace.function("internal void @help(ptr %seat)"):
            _help(_Shared(Value("%seat", POINTER)))
            write("ret void")
        with trace.function("void @dispatch(ptr %schedule, ptr %task, ptr %frame)"):
            _dispatch(
                Pointer(Value("%schedule", POINTER), INT64), Value("%task", POINTER), Value("%frame", POINTER)
            )
            write("ret void")
    return trace.text()


@functools.cache
def _dispatcher() -> int:
    return loading.native("pool", _ir, "dispatch")


@functools.cache
def _board() -> int:
    """Never freed, as helpers read it until the process ends."""
    allocate = loading.c_api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    return allocate(_SEATS + _SEAT_SIZE * _MOST_HELPERS, 8)


at_fork(after_in_child=_board.cache_clear)  # a child has none of the helpers


def schedule(most_tasks: int) -> bytes:
    """For one launch, on as many threads as are allowed at present."""
    global _tasks_seen
    _tasks_seen += most_tasks
    workers = min(threads.count(), most_tasks, _MOST_HELPERS + 1)
    if workers < 2 or _tasks_seen < _WORTH_STARTING:
        return loading.SERIAL
    return _SCHEDULE.pack(_dispatcher(), _board(), min(most_tasks, _TASKS_PER_THREAD * workers), workers - 1)
