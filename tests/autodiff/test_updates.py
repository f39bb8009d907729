"""Writes to Variables, and to the plain arrays that recorded operations have seen."""

import contextlib
import copy
import operator
import pickle

import autograd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnparams import devices, nn
from nnparams.autodiff import NotDifferentiableError, input, no_grad, operation, parameter

OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
VIEWS = [lambda w: w.T, lambda w: w[::-1], lambda w: w.reshape(4).reshape(2, 2), lambda w: w[None][0]]
RESULTS = [lambda w: w * 1, lambda w: w[[1, 0]], lambda w: (w + 1).T, lambda w: w.copy()]
UNTRACKED = [np.array, np.ndarray.tolist, input, lambda b: parameter(b).detach(), lambda b: input(b) * 1]
TRACKED = [parameter, lambda b: parameter(b) * 1, lambda b: parameter(b).T.T, lambda b: list(parameter(b))]
matrices = st.lists(st.integers(1, 4), min_size=4, max_size=4).map(lambda v: np.reshape(v, (2, 2)) / 2)


@settings(max_examples=400)
@given(
    name=st.sampled_from(OPERATORS),
    start=matrices,
    other=matrices,
    is_trainable=st.booleans(),
    left=st.sampled_from([lambda w: w, *VIEWS, *RESULTS]),
    right=st.sampled_from(UNTRACKED + TRACKED),
)
def test_an_augmented_assignment_means_one_thing_or_raises(name, start, other, is_trainable, left, right):
    wanted = getattr(operator, name)(left(start), other)
    is_unrecordable = left not in RESULTS and (right in TRACKED or (is_trainable and left in VIEWS))
    for is_recording in True, False:
        leaf = (parameter if is_trainable else input)(start.copy())
        with contextlib.nullcontext() if is_recording else no_grad():
            a, b = left(leaf), right(other)
            if is_recording and is_unrecordable:
                with pytest.raises(NotDifferentiableError, match=r"no_grad\(\).*a = a "):
                    getattr(operator, f"i{name}")(a, b)
                np.testing.assert_array_equal(leaf.data, start)
                continue
            result = getattr(operator, f"i{name}")(a, b)
        np.testing.assert_allclose(result.data, wanted)
        if left in RESULTS:
            assert result.requires_grad == (is_recording and (is_trainable or right in TRACKED))
            np.testing.assert_array_equal(a.data, left(start))
        else:
            assert result is a
            np.testing.assert_allclose(left(leaf.data), wanted)


@pytest.mark.parametrize("name", ["and", "or", "xor", "lshift", "rshift"])
def test_integers_update_in_place(name):
    counts, update = input(np.array([12, 6])), getattr(operator, f"i{name}")
    assert update(counts, 2) is counts
    assert counts.tolist() == update(np.array([12, 6]), 2).tolist()


def test_a_hand_written_weight_decay_is_never_dropped():
    p = parameter([1.0])
    p.sum().backward()
    with pytest.raises(NotDifferentiableError, match="b needs a gradient"):
        p -= 0.1 * (p.grad + 0.01 * p)


def test_a_moving_average_tends_to_its_source():
    targets, source = [input(np.zeros(2))], parameter(np.ones(2))
    for _ in range(200):
        for t in targets:
            t *= 0.9
            t += 0.1 * source.detach()
    np.testing.assert_allclose(targets[0].data, 1)


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
def test_rows_and_elements_update_in_place(shape):
    w = parameter(np.ones(shape))
    with no_grad():
        for row in w:
            row *= 0
    assert not w.data.any()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_a_results_copy_is_a_leaf(duplicate):
    twin = same = duplicate(parameter([1.0]) * 2)
    twin += 1
    assert twin is same and twin.tolist() == [3]


def test_a_batch_may_be_refilled_before_the_backward_pass():
    layer, batch, loss = nn.Linear(1, 1), np.empty((1, 1), np.float32), 0
    for value in 1, 2, 3:
        batch[...] = value
        loss += layer(batch).sum()
    loss.backward()
    assert layer.weight.grad.item() == 6


@pytest.mark.parametrize(
    "function",
    [
        lambda w, a: w * a,
        lambda w, a: w * np.broadcast_to(a[0], (3, 2, 2)),
        lambda w, a: a @ w,
        lambda w, a: a / w + w**a,
        lambda w, a: np.maximum(w, a),
        lambda w, a: np.clip(a, w, a + 1),
        lambda w, a: np.einsum("ij,jk", w, a),
        lambda w, a: np.linalg.solve(a, w),
        lambda w, a: nn.binary_cross_entropy_with_logits(w, a),
        operation("scaled", lambda w, a: w * a, lambda g, z, w, a: g * a),
        lambda w, a: operation("listed", lambda w, a: w * a[0], lambda g, z, w, a: g * a[0])(w, [a]),
    ],
)
def test_a_plain_array_may_change_after_use(function):
    w, array = parameter(np.array([[0.5, 0.1], [0.2, 0.9]])), np.array([[0.25, 0.5], [0.75, 0.125]])
    expected = autograd.grad(lambda w: function(w, array).sum())(w)
    loss, (vjp, _) = function(w, array).sum(), autograd.make_vjp(lambda w: function(w, array).sum())(w)
    array[...] = [[1, 0], [0, 1]]
    loss.backward()
    np.testing.assert_array_equal(w.grad, expected)
    np.testing.assert_array_equal(vjp(1.0), expected)


def test_only_what_a_rule_reads_is_copied():
    seen = []

    def rule(g, z, x, read, unread, own):
        seen.extend((read, unread, own))
        return g

    arrays = np.ones(1), np.ones(1), np.ones(1)
    operation("peek", lambda x, *_: +x, rule, reads="read own", private="own")(
        parameter(1.0), *arrays
    ).backward()
    assert list(map(operator.is_, seen, arrays)) == [False, True, True]


@pytest.mark.parametrize("wrap", [lambda i: i, input])
def test_a_slices_bounds_may_change_after_use(wrap):
    w, i = parameter(np.ones((3, 3))), np.array(0)
    loss = w[wrap(i) : i + 1].sum() + np.triu(w, i).sum()
    i += 1
    loss.backward()
    assert w.grad.tolist() == [[2, 2, 2], [0, 1, 1], [0, 0, 1]]


def test_lists_update_and_compare_on_a_gpu(cuda):
    w = parameter(devices.to_device(np.ones(2), cuda))
    w[:] = [3, 4]
    w /= [1, 2]
    w @= [[0, 1], [1, 0]]
    assert (w.tolist(), (w > [0, 3]).tolist()) == ([2, 3], [True, False])
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        w[[5]] = 0
    with no_grad(), pytest.raises(ValueError, match="broadcast"):
        operator.iadd(np.broadcast_to(w, (3, 2)), 1)


def test_adding_into_a_plain_array_names_the_cure():
    total = np.zeros(2)
    with pytest.raises(NotDifferentiableError, match=r"a = a \+ b"):
        total += parameter(np.ones(2))


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize(
    "derive", [lambda w: w + 2, lambda w: np.concatenate([w.T, w[::-1]]), lambda w: -w.T[0]]
)
def test_a_value_from_before_the_loop_is_refused_once_it_is_out_of_date(derive, size):
    w = parameter(np.ones((size, size)))
    view, derived = w.T[0], derive(w)
    for _ in range(2):
        (view.sum() + derived.sum()).backward()
    w -= w.grad
    view.sum().backward()
    with pytest.raises(RuntimeError, match="run the forward pass again"):
        derived.sum().backward()
