import copy
import gc
import math
import pickle
import subprocess
import sys
import threading
import weakref

import autograd
import autograd.numpy as anp
import numpy as np
import pytest

from nnparams import dtypes
from nnparams.autodiff import NotDifferentiableError, Variable, input, new_parameter, no_grad, parameter


@pytest.fixture
def w():
    return parameter(np.array([1, 2, 3], np.float32))


def test_wrapping_copies_nothing():
    array = np.ones(2)
    wrapped = [parameter(array), input(array), no_grad(array), Variable(array), parameter(input(array))]
    assert all(variable.data is array and variable.grad is None for variable in wrapped)
    assert [variable.requires_grad for variable in wrapped] == [True, False, False, False, True]
    assert [variable.is_parameter for variable in wrapped] == [True, False, False, False, True]


def test_it_reads_as_an_array(w):
    assert (w.shape, w.ndim, w.size, w.dtype, w.device, w.xp, len(w)) == ((3,), 1, 3, "float32", "cpu", np, 3)
    assert (w.sum().item(), float(w.detach()[1]), int(w[2]), f"{w.mean():.1f}") == (6, 2, 3, "2.0")
    assert repr(w) == "Variable([1., 2., 3.], dtype=float32, requires_grad=True)"
    assert (w > 1).tolist() == [False, True, True]
    assert w.argmax() == 2
    assert 2 in w
    assert w.numpy().tolist() == [1, 2, 3] and not np.shares_memory(w.numpy(), w.data)
    assert np.asarray(w.detach()) is w.data
    assert not hasattr(w, "__cuda_array_interface__")


def test_gradients_accumulate_until_they_are_cleared(w):
    loss = (w * w).sum()
    loss.backward(retain_graph=True)
    first = w.grad
    loss.backward()
    assert (first.tolist(), w.grad.tolist()) == ([2, 4, 6], [4, 8, 12])
    w.zero_grad()
    assert w.grad is None


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (5000,)])
def test_gradients_own_their_memory(shape, create_graph):
    a, b, c, d = (parameter(np.ones(shape)) for _ in range(4))
    seed = np.ones(shape)
    (a + b.T.T).backward(seed, create_graph)
    (c + d).sum().backward(create_graph=create_graph)
    arrays = [seed, *(v.grad.data if create_graph else v.grad for v in (a, b, c, d))]
    for array in arrays:
        assert type(array) is np.ndarray
        array += 1
    assert all((array == 2).all() for array in arrays)


def test_a_linear_layers_gradient_is_contiguous_without_a_copy():
    weight = parameter(np.ones((4, 3)))
    (np.ones((5, 2, 3)) @ weight.T).sum().backward()
    assert weight.grad.flags.c_contiguous
    assert weight.grad.base is not None  # still a view of the product


def test_each_gradient_has_its_variables_dtype(w):
    wide = parameter(np.ones(3))
    (w * wide).sum().backward()
    assert (w.grad.dtype, wide.grad.dtype) == (np.float32, np.float64)


def test_moving_between_devices_is_differentiable(w, two_gpus):
    first, second = two_gpus
    moved = w.to(second)
    assert (moved.device, moved.xp.__name__, type(moved.numpy())) == (second, "cupy", np.ndarray)
    assert w.to("cpu") is w
    ((moved * moved).to(first).sum() + moved.to("cpu").sum().to(first)).backward()
    assert type(w.grad) is np.ndarray
    assert w.grad.tolist() == [3, 5, 7]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
@pytest.mark.parametrize("requires_grad", [True, False])
def test_it_copies_and_pickles(duplicate, requires_grad):
    original = new_parameter(np.ones(2, dtypes.resolve("bfloat16")), requires_grad, "recipe")
    original.grad = original.data * 2
    twin = duplicate(original)
    assert (twin.requires_grad, twin.is_parameter, twin.initializer) == (requires_grad, True, "recipe")
    assert (twin.dtype, twin.tolist(), twin.grad.tolist()) == (original.dtype, [1, 1], [2, 2])
    assert not np.shares_memory(twin.data, original.data)
    assert not np.shares_memory(twin.grad, original.grad)


def test_no_grad_stops_recording_on_its_own_thread_only(w):
    elsewhere = []
    with no_grad():
        thread = threading.Thread(target=lambda: elsewhere.append(w * 2))
        thread.start()
        thread.join()
        assert not (w * 2).requires_grad
        assert np.median(w) == 2
    assert elsewhere[0].requires_grad
    assert (w * 2).requires_grad


@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_the_hand_written_update_is_in_place(dtype):
    w = same = parameter(np.ones(2, dtypes.resolve(dtype)))
    array = w.data
    (w * w).sum().backward()
    w -= np.float64(0.25) * w.grad
    with no_grad():
        w *= w
        w[0] += 1
    assert w is same
    assert w.data is array
    assert (w.tolist(), w.dtype) == ([1.25, 0.25], dtype)


@pytest.mark.parametrize(
    "write",
    [
        lambda v: v.overwrite(),
        lambda v: v.__isub__(1),
        lambda v: exec("v.data -= 1", {"v": v}),
        lambda v: v.__setitem__(0, 1),
        lambda v: v.detach().overwrite(),
        lambda v: input(v.data[::2]).overwrite(),
        lambda v: input(np.lib.stride_tricks.as_strided(v.data, (1,))).overwrite(),
    ],
)
@pytest.mark.parametrize("frozen", [False, True])
def test_a_backward_pass_through_overwritten_values_raises(w, write, frozen):
    other = parameter(np.ones(3))
    w.requires_grad = not frozen
    loss = (w[::-1] * other).sum() + other.sum()
    vjp, _ = autograd.make_vjp(lambda other: (other * w.T).sum())(other)
    write(w)
    for backward in (loss.backward, lambda: vjp(1.0)):
        with pytest.raises(RuntimeError, match=r"multiply.*overwritten"):
            backward()
    assert other.grad is None


def test_an_overwrite_spares_passes_that_do_not_need_the_values(w):
    other = parameter(np.ones(3))
    loss = (w + other * other).sum()
    w -= 1
    loss.backward()
    assert (w.grad.tolist(), other.grad.tolist()) == ([1, 1, 1], [2, 2, 2])


def test_indices_masks_and_lists_may_change_after_use(w):
    index, mask, factors = np.array([0, 0]), np.array([False, True, False]), [0, 0, 5]
    loss = w[index].sum() + np.take(w, index).sum() + np.where(mask, w, 0).sum() + (w * factors).sum()
    index[:], mask[:], factors[:] = 2, True, [9, 9, 9]
    loss.backward()
    assert w.grad.tolist() == [4, 1, 5]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (np.median, "median"),
        (anp.median, "median"),
        (np.asarray, "asarray"),
        (np.fft.fft, "fft"),
        (np.add.reduce, "add.reduce"),
        (lambda w: np.array([w, w]), "stack"),
        (lambda w: anp.convolve(w, w), "convolve"),
        (lambda w: np.sum(w, where=w > 1), "sum.*where="),
        (lambda w: anp.sum(w, where=w > 1), "sum.*where="),
        (lambda w: w.max(initial=5), "max.*initial="),
        (lambda w: w.sum(dtype=int), "sum.*dtype=int"),
        (lambda w: np.exp(w, out=np.ones(3)), "exp.*out="),
        (lambda w: anp.exp(w, np.ones(3)), "exp.*out="),
        (lambda w: np.ones(3).__iadd__(w), "add.*out="),
        (lambda w: np.exp(np.ones(3), out=w.detach()), "exp.*overwrite"),
        (lambda w: np.copyto(w.detach(), 0), "copyto.*overwrite"),
        (lambda w: np.pad(w, 1, "mean"), "pad.*mode='mean'"),
        (lambda w: np.pad(w, 1, "reflect", reflect_type="odd"), "pad.*reflect_type="),
        (lambda w: np.pad(w, 1, constant_values=w[0]), "pad.*constant_values"),
        (lambda w: np.full_like(w, w[0]), "full_like"),
        (lambda w: np.nan_to_num(w, nan=w[0]), "nan_to_num"),
        (lambda w: w * 1j, "multiply.*complex"),
        (lambda w: w.astype(complex), "astype.*complex"),
        (lambda w: input(np.ones(3)).__setitem__(0, w[0]), "assignment"),
    ],
)
def test_what_has_no_rule_raises_and_is_named(w, call, named):
    with pytest.raises(NotDifferentiableError, match=named):
        call(w)
    with pytest.raises(NotDifferentiableError, match=named):
        autograd.grad(call)(w)


def test_any_function_works_where_no_gradient_is_needed():
    x, labels = input(np.array([3.0, 1.0, 2.0])), input(np.array([2, 0, 0], np.int8))
    assert np.median(x) == anp.median(x) == 2
    assert np.sum(x, where=x > 1) == 5
    assert np.bincount(labels).tolist() == [2, 0, 1]
    assert x[labels].tolist() == [2, 3, 3]
    assert (labels + 100).prod() == 1_020_000


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: parameter(np.arange(3)), TypeError, "requires_grad=True.*int64.*astype"),
        (lambda w: setattr(input([1]), "requires_grad", True), TypeError, "requires_grad=True.*int64"),
        (lambda w: setattr(w * 2, "requires_grad", False), RuntimeError, "detach"),
        (lambda w: Variable(w, "no"), TypeError, "requires_grad='no'"),
        (lambda w: input("text"), TypeError, "data='text'"),
        (lambda w: no_grad(None), TypeError, "data=None"),
        (lambda w: input(np.ma.ones(2)), TypeError, "masked"),
        (lambda w: w.backward(), ValueError, r"shape \(3,\) needs grad="),
        (lambda w: w.backward(np.ones(2)), ValueError, r"grad has shape \(2,\).*\(3,\)"),
        (lambda w: w.detach().sum().backward(), RuntimeError, "requires_grad=True"),
        (lambda w: (w * 2).overwrite(), RuntimeError, "only a leaf"),
        (lambda w: w @ 2, ValueError, "matmul needs two arrays"),
        (lambda w: w[w], IndexError, "dtype float32"),
        (lambda w: w.to("tpu"), ValueError, "device='tpu'"),
        (lambda w: np.einsum("ij", w), ValueError, "do not fit"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(w, call, error, message):
    with pytest.raises(error, match=message):
        call(w)
    assert (w.tolist(), w.grad, w.requires_grad) == ([1, 2, 3], None, True)


def test_a_graph_is_freed_without_the_cycle_collector(w):
    gc.disable()
    try:
        hidden = anp.tanh(np.einsum("i,i->i", w, w))
        watcher = weakref.ref(hidden.data)
        np.concatenate([hidden, w]).sum().backward()
        del hidden
        assert watcher() is None
    finally:
        gc.enable()


def test_a_very_deep_graph_runs_backward_and_is_freed():
    program = """
import nnparams.autodiff as ad
y = x = ad.parameter([1.0])
for _ in range(100_000):
    y = y + x
y.backward()
del y
print(x.grad)
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert finished.stdout.strip() == "[100001.]"


def test_threads_can_share_a_parameter(w):
    def work():
        for _ in range(200):
            w.sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert w.grad.tolist() == [800, 800, 800]


def test_a_conversion_that_would_drop_a_gradient_raises(w):
    plain = np.zeros(2)
    for convert in float, math.exp:
        with pytest.raises(NotDifferentiableError, match=r"use \.item"):
            convert(w[0])
    with pytest.raises(ValueError) as refusal:  # NumPy's own error, with ours as its cause
        plain[0] = w[0]
    assert "use .item" in str(refusal.value.__cause__) and not plain.any()
    with no_grad():
        assert float(w[1]) == 2
    assert round(w[0] / 4, 1) == 0.2


def test_pytorchs_keywords_are_named():
    with pytest.raises(TypeError, match="sum has no dim=; use axis="):
        parameter(np.ones(2)).sum(dim=0)


def test_unstack_differentiates():
    w = parameter(np.ones((3, 2)))
    first, second = np.unstack(w, axis=1)
    (first + 2 * second).sum().backward()
    assert w.grad.tolist() == [[1, 2]] * 3


def test_a_type_checker_can_follow_a_variable(tmp_path):
    mypy = pytest.importorskip("mypy.api")
    program = """
from typing import assert_type
from nnparams.autodiff import Variable, parameter

w = parameter([[1.0]])
w -= 1
for row in w:
    assert_type(row, Variable)
assert_type((2 * -w.T @ w[0]).reshape(1).sum(axis=0).to("cpu").detach(), Variable)
assert_type(w.shape, tuple[int, ...])
"""
    report, _, status = mypy.run(
        ["--config-file=", f"--cache-dir={tmp_path}", "--follow-imports=silent", "-c", program]
    )
    assert status == 0, report
