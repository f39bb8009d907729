import gc
import itertools
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnparams import buffers, nn, normal, optim

FLOAT = np.dtype("f")


class User:
    pass


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    monkeypatch.setattr(buffers, "_users", set())
    gc.collect()
    buffers.release()


def slab_of(array):
    return weakref.ref(array.base.base.obj.base)


def test_memory_is_lent_again_only_once_its_last_view_has_gone():
    buffers.keep_for(user := User())
    corner = buffers.empty((300, 200), FLOAT)[:1, :1]
    second = buffers.empty((200, 300), FLOAT)
    assert not np.shares_memory(corner, second)
    memory = slab_of(corner)
    del corner
    assert slab_of(buffers.empty((30_000,), np.dtype("d")))() is memory() is not None
    del user
    assert memory() is None


def test_changing_sizes_do_not_pile_up():
    user = User()
    buffers.keep_for(user)
    memories = [slab_of(buffers.empty((size, 1000), FLOAT)) for size in range(40, 60)]
    assert sum(memory() is not None for memory in memories) == 1


def test_a_slab_is_cut_up_and_joined_again():
    buffers.keep_for(user := User())
    slab = slab_of(buffers.empty((4, 40_000), FLOAT))
    parts = [buffers.empty((40_000,), FLOAT) for _ in range(4)]
    assert all(slab_of(part)() is slab() for part in parts)
    for place in 1, 3, 0, 2:
        parts[place] = None
    assert slab_of(buffers.empty((160_000,), FLOAT))() is slab() is not None
    del user


def test_a_small_array_does_not_pin_a_huge_slab():
    buffers.keep_for(user := User())
    slab = slab_of(buffers.empty((100, 40_000), FLOAT))
    assert slab_of(buffers.empty((40_000,), FLOAT))() is not slab()
    del user


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(32_768, 200_000)), max_size=40))
def test_live_arrays_are_aligned_and_never_overlap(requests):
    buffers.keep_for(user := User())
    live = {}
    for name, size in requests:
        live.pop(name, None)
        new = buffers.empty((size,), FLOAT)
        assert new.ctypes.data % 64 == 0 and not any(np.may_share_memory(new, old) for old in live.values())
        live[name] = new[::-1]
    del user


def test_a_signal_handler_never_gets_the_array_that_it_interrupted():
    buffers.keep_for(user := User())

    def overlaps(moment):
        lent, events = [], itertools.count()

        def interrupt(*_):
            if next(events) == moment:
                lent.append(buffers.empty((300, 200), FLOAT))

        buffers.empty((300, 200), FLOAT)
        sys.setprofile(interrupt)
        try:
            mine = buffers.empty((300, 200), FLOAT)
        finally:
            sys.setprofile(None)
        return any(np.shares_memory(mine, other) for other in lent)

    assert not [moment for moment in range(30) if overlaps(moment)]
    del user


def test_training_overwrites_nothing_that_is_held():
    model = nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU())
    optimizer, held = optim.SGD(model.parameters(), lr=0.1), []
    for hold in np.asarray, np.transpose, memoryview, np.from_dlpack, np.lib.stride_tricks.as_strided:
        optimizer.zero_grad()
        output = model(normal(256, 256).data)
        (output * output).mean().backward()
        held += [(hold(array), np.array(hold(array))) for array in (output.data, model[0].weight.grad)]
        del output
        optimizer.step()
    assert buffers._watchers and all(np.array_equal(*pair) for pair in held)
