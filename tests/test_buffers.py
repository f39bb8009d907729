import itertools
import sys
import weakref

import numpy as np
import pytest

from nnparams import buffers, nn, normal, optim

FLOAT = np.dtype("f")


class User:
    pass


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    monkeypatch.setattr(buffers, "_kept", [])
    monkeypatch.setattr(buffers, "_users", set())


def test_memory_is_lent_again_only_once_its_last_view_has_gone():
    buffers.keep_for(user := User())
    corner = buffers.empty((300, 200), FLOAT)[:1, :1]
    second = buffers.empty((200, 300), FLOAT)
    assert not np.shares_memory(corner, second)
    memory = weakref.ref(corner.base)
    del corner
    assert buffers.empty((60_000,), FLOAT).base is memory() is not None
    del user
    assert memory() is None


def test_changing_sizes_do_not_pile_up():
    user = User()
    buffers.keep_for(user)
    memories = [weakref.ref(buffers.empty((size, 1000), FLOAT).base) for size in range(40, 60)]
    assert sum(memory() is not None for memory in memories) == 1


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
    assert buffers._kept and all(np.array_equal(*pair) for pair in held)
