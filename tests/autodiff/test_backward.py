"""What a backward pass costs, and how it gets on with threads, forks and signals."""

import functools
import sys
import tracemalloc

import autograd
import numpy as np
import pytest

from nnparams import devices
from nnparams.autodiff import gradients, parameter
from tests.support import assert_same_bits, needs_fork, run_python


def work_of(function):
    """The bytes that `function` allocates, by their peak between any two calls, and its calls."""
    work = np.zeros(2)

    def note(*_):
        nonlocal level
        now, peak = tracemalloc.get_traced_memory()
        work[:] += peak - level, 1
        level = now
        tracemalloc.reset_peak()

    level = 0
    tracemalloc.start()
    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return work


def second_order(loss, w):
    loss(w).backward(create_graph=True)
    w.grad.sum().backward()


@pytest.mark.parametrize(
    "differentiate", [lambda f, w: f(w).backward(), lambda f, w: autograd.grad(f)(w), second_order]
)
@pytest.mark.parametrize(
    "regroup",
    [
        lambda w: np.stack(np.unstack(w)),
        lambda w: np.concatenate(np.split(w, len(w))),
        lambda w: np.vstack([w[[i]] for i in range(len(w))]),
    ],
)
def test_the_gradient_of_many_parts_is_linear_in_their_count(regroup, differentiate):
    def run(count):
        w = parameter(np.ones((count, 2000)))
        return work_of(lambda: differentiate(lambda w: (regroup(w) ** 2).sum(), w))

    run(2)
    assert (run(30) < 6 * run(6)).all()


@pytest.mark.parametrize(
    "index",
    [([2, 0, 2, -1, 2, 2, 0],), ([[0], [0]], [1, 1, 3]), (slice(None), [1, 1]), ([],), (np.array(1),)],
    ids=str,
)
def test_a_gpu_scatters_without_atomic_sums(index, cuda, monkeypatch):
    w = parameter(np.zeros((3, 4), np.float32))
    weights = np.random.default_rng(0).integers(9, size=w[index].shape)
    on_gpu = parameter(w.to(cuda))
    w[index].backward(weights)
    monkeypatch.setattr(on_gpu.xp, "add", functools.partial(on_gpu.xp.add))  # which has no `at`
    on_gpu[index].backward(weights)
    assert_same_bits(on_gpu.grad, w.grad)


def test_a_scatter_is_numpys_on_any_memory_order():
    total, index = np.ones((3, 4)).T, (np.array([0, -1, 0]), slice(1, None))
    expected, values = total.copy(), np.arange(6.0).reshape(3, 2)
    np.add.at(expected, index, values)
    gradients.add_at(total, index, values)
    assert_same_bits(devices.copy_of(total), expected)


@needs_fork
def test_a_child_forked_during_a_backward_pass_can_make_its_own():
    program = """
        import os, signal, threading, time
        import numpy as np
        from nnparams import parameter

        class Slow:  # holds the pass up while it adds to `.grad`
            __array_ufunc__ = None
            def __radd__(self, g):
                inside.set()
                time.sleep(0.2)
                return g

        w, inside = parameter([1.0]), threading.Event()
        w.grad = Slow()
        threading.Thread(target=w.sum().backward).start()
        inside.wait()
        if not os.fork():
            signal.alarm(10)
            w.sum().backward()
            os._exit(int(w.grad[0]))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(program) == "2"


def test_a_signal_handler_may_write_a_variable():
    program = """
        import faulthandler, signal
        from nnparams import overwrites, parameter

        faulthandler.dump_traceback_later(10, exit=True)
        w, tick = parameter([1.0]), overwrites.tick

        def interrupted():  # in the middle of noting a write
            overwrites.tick = tick
            signal.raise_signal(signal.SIGINT)
            return tick()

        signal.signal(signal.SIGINT, lambda *_: w.__iadd__(10))
        overwrites.tick = interrupted
        w += 1
        print(w.item())
    """
    assert run_python(program) == "12.0"
