"""Random programs of slices and arithmetic, replayed by windows, against PyTorch running them."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nnparams import Key
from nnparams.interop.torch import deferred, initialize, plan
from nnparams.interop.torch.planning import Planner
from nnparams.interop.torch.record import windows
from tests.interop.builders import Holder
from tests.support import traced_memory

SHAPE = 4, 6, 5
VIEWS = [
    lambda x: x,
    lambda x: x.permute(2, 0, 1),
    lambda x: x.view(24, 5),
    lambda x: x.view(2, 2, 30),
    lambda x: x.view(-1),
    lambda x: x[1],
    lambda x: x[:, :, 2],
    lambda x: x.diagonal(0, 0, 1),
]
FIXED = [
    lambda part, whole: part.fill_(3),
    lambda part, whole: part.mul_(0.5),
    lambda part, whole: part.copy_(torch.arange(part.numel()).view(part.shape)),
    lambda part, whole: part.add_(torch.arange(part.shape[-1])),
    lambda part, whole: part.copy_(part.flip(0)),
    lambda part, whole: part.copy_(part * part - 1),
    lambda part, whole: part.sub_(whole[0, 0, 0].clone()),
    lambda part, whole: torch.neg(torch.ones(part.shape), out=part),
]
RANDOM = [
    lambda part, whole: part.normal_(),
    lambda part, whole: part.exponential_(),
    lambda part, whole: part.add_(torch.rand(part.shape[-1]).sigmoid(), alpha=0.3),
    lambda part, whole: part.copy_(torch.randn(part.numel()).view(part.shape).abs() ** 0.7),
]
spans = st.builds(slice, st.integers(0, 2), st.sampled_from([None, None, 3, -1]), st.sampled_from([1, 1, 2]))


def programs(actions):
    steps = st.tuples(st.sampled_from(VIEWS), st.lists(spans, max_size=3), st.sampled_from(actions))
    return st.tuples(st.lists(steps, max_size=5), st.sampled_from(VIEWS))


def run(start, steps, last):
    whole = start(SHAPE)
    for view, index, action in steps:
        part = view(whole)
        action(part[tuple(index[: part.ndim])], whole)
    return Holder(w=last(whole))


@pytest.fixture(autouse=True, scope="module")
def nothing_is_small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "SMALL", 0)
        yield


def window_of(model, window):
    (task,) = Planner(model, None, "", None).tasks
    out = torch.full([span.stop - span.start for span in window], math.nan)
    task.source.writer(Key(7))(out, window)
    return out


def any_window(data, shape):
    starts = [data.draw(st.integers(0, size - 1)) for size in shape]
    return tuple(
        slice(start, data.draw(st.integers(start + 1, size)))
        for start, size in zip(starts, shape, strict=True)
    )


@settings(max_examples=150)
@given(programs(FIXED), st.data())
def test_a_window_is_that_of_the_ordinary_build(program, data):
    expected = run(torch.ones, *program).w
    window = any_window(data, expected.shape)
    assert torch.equal(window_of(deferred(run, torch.ones, *program), window), expected[window])


@settings(max_examples=150)
@given(programs(FIXED + RANDOM * 2), st.data())
def test_a_window_has_the_bits_of_the_whole(program, data):
    model = deferred(run, torch.randn, *program)
    window = any_window(data, model.w.shape)
    part = window_of(model, window)
    initialize(model, rng=7, device="cpu")
    assert torch.equal(part, model.w[window])


@settings(max_examples=150)
@given(programs([FIXED[0], FIXED[2], FIXED[7]]))
def test_a_tensor_is_refused_just_if_an_element_is_unwritten(program):
    is_complete = not run(lambda shape: torch.full(shape, math.nan), *program).w.isnan().any()
    model = deferred(run, torch.empty, *program)
    if is_complete:
        assert plan(model)
    else:
        with pytest.raises(ValueError, match="unwritten"):
            plan(model)


def test_a_corner_of_an_enormous_tensor_costs_only_itself():
    def build():
        weight = (torch.rand(10**6, 10**6) + 1).log()
        for rows, columns in itertools.product(weight.chunk(2), repeat=2):
            rows[:, :2] *= 2
            columns[-1] = 0
        return Holder(w=weight)

    with traced_memory() as memory:
        corner = window_of(deferred(build), (slice(10**6 - 3, 10**6), slice(0, 4)))
    assert corner[:2].all() and not corner[2].any() and memory.peak < 10**8
