"""Helper threads change no result, and survive crowds, forks and the interpreter's exit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nnparams import threads
from tests.jit import formulas
from tests.jit.test_elementwise import normal
from tests.support import assert_same_bits, needs_fork, run_python

X = normal(701, 1103)


def results():
    sums = np.zeros(len(X), "f")
    formulas.add_row_sums(X, out=sums)
    return formulas.gelu_gradient(X, X), formulas.softmax(X), *formulas.totals(X, axis=0), sums


@pytest.mark.parametrize("count", [2, 3, 7])
def test_any_number_of_threads_gives_the_same_bits(count):
    with threads.limit(1):
        expected = results()
    with threads.limit(count):
        for actual, wanted in zip(results(), expected, strict=True):
            assert_same_bits(actual, wanted)


def test_every_task_runs_once_however_many_callers_there_are():
    def count_up(number):
        total = np.zeros(100_003 + number, "f")
        with threads.limit(2 + number % 3):
            for _ in range(300):
                formulas.axpy(1.0, 1.0, total, out=total)
        return set(total.tolist())

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(count_up, range(8))) == [{300}] * 8


def test_idle_helpers_go_to_sleep():
    code = """
        import time, numpy as np
        from nnparams import threads
        from tests.jit import formulas
        with threads.limit(3):
            formulas.copy(np.ones(10**6))
        for _ in range(100):
            before = time.process_time()
            time.sleep(0.1)
            if time.process_time() - before < 0.002:
                print("asleep")
                break
    """
    assert run_python(code) == "asleep"


@needs_fork
def test_a_forked_child_and_an_exiting_interpreter_run_large_kernels():
    code = """
        import atexit, os, numpy as np
        from nnparams import threads
        from tests.jit import formulas

        def report():
            with threads.limit(2):
                print(formulas.copy(np.ones(10**6)).sum(), flush=True)

        report()
        atexit.register(report)
        if os.fork():
            assert os.wait()[1] == 0
    """
    assert run_python(code).split() == ["1000000.0"] * 3
