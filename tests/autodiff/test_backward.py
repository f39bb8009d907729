"""What a backward pass costs, and how it gets on with threads, forks and signals."""

import functools
import sys
import tracemalloc
import weakref

import autograd
import numpy as np
import pytest

import nnparams
from nnparams import devices
from nnparams.autodiff import gradients, operation, parameter
from tests.autodiff.test_rules import assert_all_close, eager_gradients, eager_hessian_times_ones, loss_of
from tests.nn.cases import FUNCTIONS, LAYERS
from tests.support import assert_same_bits, needs_fork, run_python


def test_a_step_keeps_only_what_its_rule_reads_and_only_until_it_has_run():
    w = parameter(np.ones(5000))
    values = [shifted := w + 1, grown := np.exp(shifted), doubled := grown * 2, np.sin(doubled)]
    loss, watchers = values[-1].sum(), [weakref.ref(value.data) for value in values]
    del values, shifted, grown, doubled
    assert [watcher() is not None for watcher in watchers] == [False, True, True, False]
    loss.backward()
    assert all(watcher() is None for watcher in watchers)


def test_a_pass_frees_each_step_before_the_next():
    w, tracing = parameter(np.ones(100_000)), []
    peek = operation("peek", np.positive, lambda g, *_: tracing.append(watcher()) or g, reads="")
    hidden = np.exp(peek(w))
    loss, watcher = hidden.sum(), weakref.ref(hidden.data)
    del hidden
    loss.backward()
    assert tracing == [None]


@pytest.mark.parametrize("keep", ["retain_graph", "create_graph"])
@pytest.mark.parametrize("function", [np.sum, lambda w: (w * w).sum() / 2])
def test_a_second_pass_needs_the_graph_kept(function, keep):
    w = parameter([1.0])
    loss = function(w)
    loss.backward(**{keep: True})
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        loss.backward()
    assert (w.grad.tolist(), float(loss)) == ([2], loss.item())


def test_a_state_carried_between_steps_is_refused_but_a_view_serves_them_all():
    w = parameter(np.ones((1, 1)))
    view, state = w.T, np.tanh(w)
    (state * view).sum().backward()
    with pytest.raises(RuntimeError, match=r"tanh.*detach"):
        (state * view).sum().backward()
    w.zero_grad()
    (3 * view).sum().backward()
    assert w.grad.item() == 3


@pytest.mark.parametrize("name", LAYERS | FUNCTIONS)
def test_the_layers_rules_read_only_what_they_name(name, request):
    def gradients_to_second_order():
        function, _, x = (LAYERS | FUNCTIONS)[name]
        leaves = [x := parameter(x)] if x.dtype.kind == "f" else []
        if name in LAYERS:
            nnparams.seed(0)
            function = function("float64")
            leaves += function.parameters()
        found = []
        for leaf in leaves:
            for other in leaves:
                other.requires_grad = other is leaf
            loss = loss_of(lambda _: function(x))
            found += eager_gradients(loss, [leaf]) + eager_hessian_times_ones(loss, [leaf])
        return found

    expected = gradients_to_second_order()
    request.getfixturevalue("keeps_no_unread_array")
    assert_all_close(gradients_to_second_order(), expected, 0)


def test_a_rule_that_reads_what_it_did_not_name_is_told():
    square = operation("square", np.square, lambda g, z, x: g * x * 2, reads="z")
    with pytest.raises(TypeError, match="reads="):
        square(parameter(np.ones(5000))).sum().backward()
    with pytest.raises(ValueError, match=r"reads='y'.*z, x"):
        operation("square", np.square, lambda g, z, x: g * x * 2, reads="y")


@pytest.mark.parametrize("by_tape", [True, False])
def test_a_fused_rule_serves_the_first_order_with_what_forward_saved(by_tape):
    calls = []

    def fused(wanted, g, z, x, y, sine):
        calls.append(wanted)
        return g * np.cos(x) * y, g * sine

    rules = lambda g, z, x, y, _: g * np.cos(x) * y, lambda g, z, x, y, _: g * np.sin(x)
    product = operation("product", lambda x, y: ((s := np.sin(x)) * y, s), *rules, saves=True, fused=fused)
    variables, loss = (parameter(1.0), parameter(2.0)), lambda v: product(*v)
    found = eager_gradients(loss, variables) if by_tape else autograd.grad(loss)(variables)
    np.testing.assert_allclose(found, [2 * np.cos(1), np.sin(1)])
    assert calls == [[True, True]]
    if by_tape:
        found = eager_hessian_times_ones(loss, variables)
    else:
        found = autograd.grad(lambda v: sum(autograd.grad(loss)(v)))(variables)
    np.testing.assert_allclose(found, [np.cos(1) - 2 * np.sin(1), np.cos(1)])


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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_gradients_that_meet_add_up(dtype):
    generator = np.random.default_rng(0)
    values, rows = generator.integers(9, size=(400, 200)).astype(dtype), generator.integers(-400, 400, 900)
    x = parameter(values)
    doubled = x + x.T.copy().T
    np.testing.assert_array_equal(doubled.data, 2 * values, strict=True)
    ((doubled[rows] * values[rows]).sum() + (doubled[:, 20:] + x[:, :-20]).sum() + doubled.sum()).backward()
    expected = np.full_like(values, 2)
    np.add.at(expected, rows, 2 * values[rows])
    expected[:, 20:] += 2
    expected[:, :-20] += 1
    np.testing.assert_array_equal(x.grad, expected, strict=True)
