import copy
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnparams
from nnparams import Generator, Key, init, normal
from tests import reference
from tests.support import assert_same_bits, needs_fork, run_python


def test_digests_follow_the_specification():
    root = reference.digest(b"seed:7")
    assert Key(7).digest == root
    assert Key(-(2**70)).digest == reference.digest(b"seed:-1180591620717411303424")
    assert Key(7)["é.3"].digest == reference.digest(
        b"name:" + reference.digest(b"name:" + root + "é".encode()) + b"3"
    )
    first = int.from_bytes(reference.digest(b"generator:" + root), "little")
    generator = Generator(7)
    assert [int.from_bytes(Key(generator).digest, "little") for _ in range(3)] == [
        first,
        first + 1,
        first + 2,
    ]


def test_spellings_of_one_key_agree():
    key = Key(7)
    assert key == Key(np.int32(7)) == Key(key) == pickle.loads(pickle.dumps(key)) == copy.deepcopy(key)
    assert key["a.b"] == key["a"]["b"] != key["ab"]
    assert key[3] == key["3"] == key[np.uint8(3)]
    assert len({key, Key(7), key["a"], key["b"], Key(8)["a"]}) == 4
    assert_same_bits(normal(9, rng=7).data, normal(9, rng=key).data)


def test_a_key_is_immutable_and_not_a_sequence():
    with pytest.raises(AttributeError):
        Key(1).digest = bytes(16)
    with pytest.raises(TypeError):
        list(Key(1))


@pytest.mark.parametrize("make", [Generator, np.random.default_rng, np.random.RandomState])
def test_a_generator_advances_and_repeats(make):
    one, two = make(5), make(5)
    draws = [normal(4, rng=one).data.tobytes() for _ in range(3)]
    assert len(set(draws)) == 3
    assert draws == [normal(4, rng=two).data.tobytes() for _ in range(3)]


def test_seed_resets_the_global_generator():
    nnparams.seed(3)
    generator = Generator(3)
    assert [Key(None), Key(None)] == [Key(generator), Key(generator)]


def test_only_a_random_call_that_succeeds_takes_a_draw():
    nnparams.seed(3)
    nnparams.zeros(3), nnparams.identity(2, 2)
    with pytest.raises(ValueError):
        normal(3, std=1e5, dtype="float16")
    assert Key(None) == Key(Generator(3))


@pytest.mark.parametrize("seed", [None, 1])
def test_a_generator_pickles_with_its_position(seed):
    generator = Generator(seed)
    Key(generator)
    assert Key(pickle.loads(pickle.dumps(generator))) == Key(generator)


def test_threads_never_share_a_draw():
    generator = Generator(0)
    with ThreadPoolExecutor(8) as pool:
        batches = pool.map(lambda _: [Key(generator) for _ in range(2000)], range(8))
    assert len({key for batch in batches for key in batch}) == 16000


def test_one_unseeded_initializer_gives_independent_layers():
    initializer = init.GlorotUniform()
    first, second = initializer.generate((100, 100)), initializer.generate((100, 100))
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.07


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timer signals")
def test_a_signal_handler_may_draw_and_never_shares_a_draw():
    code = """
        import signal
        from nnparams import Key
        handled, interrupted = [], []
        signal.signal(signal.SIGALRM, lambda *_: handled.append(Key()))
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        while len(handled) < 500:
            interrupted.append(Key())
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(len({*handled, *interrupted}) == len(handled) + len(interrupted))
    """
    assert run_python(code) == "True"


@needs_fork
def test_forked_children_draw_their_own_values_unless_seeded():
    lines = run_python("""
        import os
        from nnparams import Generator, Key
        unseeded, seeded = Generator(), Generator(1)
        for _ in range(3):
            if not os.fork():
                print(*(Key(rng).digest.hex() for rng in (None, unseeded, seeded)), flush=True)
                os._exit(0)
            os.wait()
    """).splitlines()
    assert [len(set(column)) for column in zip(*map(str.split, lines), strict=True)] == [3, 3, 1]


@pytest.mark.parametrize("rng", [1.5, "7", True, [1, 2], np.random])
def test_a_bad_rng_is_named(rng):
    with pytest.raises(TypeError, match=r"rng=.*pass an integer"):
        normal(3, rng=rng)


@pytest.mark.parametrize(("name", "error"), [("", ValueError), ("a..b", ValueError), (1.0, TypeError)])
def test_a_bad_name_is_refused(name, error):
    with pytest.raises(error, match="name"):
        Key(0)[name]


def test_a_bad_state_leaves_the_generator_alone():
    generator = Generator(0)
    with pytest.raises(ValueError, match="state="):
        generator.state = {"next": "abcd", "seeded": True}
    assert Key(generator) == Key(Generator(0))
