"""Threads, forks and interrupts: nothing hangs, crashes or gives wrong weights."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nnparams import glorot_normal, sparse, threads
from tests.support import needs_fork, run_python


def test_many_threads_draw_at_once():
    def draw(seed):
        return (
            glorot_normal(900, 801, rng=seed).data.tobytes()
            + sparse(600, 500, sparsity=0.5, rng=seed).data.tobytes()
        )

    expected = [hash(draw(seed)) for seed in range(32)]
    with ThreadPoolExecutor(16) as pool:
        assert list(map(hash, pool.map(draw, range(32)))) == expected


@needs_fork
def test_threads_and_a_fork_meet_a_cold_cache(tmp_path):
    code = """
        import os, threading, time
        from nnparams import normal
        results = []
        draw = lambda: results.append(normal(9, rng=1).data[0])
        workers = [threading.Thread(target=draw) for _ in range(8)]
        for worker in workers:
            worker.start()
        time.sleep(0.05)
        if not os.fork():
            print(normal(9, rng=1).data[0], flush=True)
            os._exit(0)
        for worker in workers:
            worker.join()
        print(*results, os.wait()[1])
    """
    *values, status = run_python(code, NNPARAMS_CACHE_DIR=tmp_path).split()
    assert len(values) == 9 and len(set(values)) == 1 and status == "0"


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_a_child_process_draws_after_the_parent_has(method):
    code = f"""
        import functools, multiprocessing
        from nnparams import init
        draw = functools.partial(init.Normal().generate, rng=1)
        expected = draw(2_000_000)
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            print([bool((drawn == expected).all()) for drawn in pool.map(draw, [2_000_000] * 2)])
    """
    assert run_python(code) == "[True, True]"


def test_ctrl_c_stops_a_large_fill_and_all_its_threads():
    code = """
        import os, signal, threading, time, numpy
        from nnparams import init
        slow = init.TruncatedNormal(cutoff=(9, 99))
        expected, array = slow.generate(10**6, rng=1), numpy.zeros(10**9, "f")

        def interrupt():
            while not array[0]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            slow(array)
        except KeyboardInterrupt:
            written = numpy.count_nonzero(array[::100_000])
            time.sleep(0.2)
            print(written == numpy.count_nonzero(array[::100_000]) < 10_000)
        print((slow.generate(10**6, rng=1) == expected).all())
    """
    assert run_python(code).split() == ["True", "True"]


def test_a_large_fill_works_while_the_interpreter_exits():
    code = """
        import atexit, nnparams
        expected = nnparams.normal(10**6, rng=1).data
        atexit.register(lambda: print((nnparams.normal(10**6, rng=1).data == expected).all()))
    """
    assert run_python(code) == "True"


def test_a_helper_threads_error_reaches_the_caller():
    with threads.limit(2), pytest.raises(ZeroDivisionError):
        threads.for_each(lambda number: 1 / number, range(-50, 50))
