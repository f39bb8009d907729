import weakref

import numpy as np
import pytest

from nnparams import buffers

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
