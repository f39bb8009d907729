"""The machine code: vectors on this CPU, the same bits on others, and PTX that assembles."""

import platform
import re

import numpy as np
import pytest

from nnparams import jit
from nnparams.jit import calls, loading, targets
from tests.jit import formulas
from tests.jit.assembling import exact_ptx
from tests.support import run_python

X, HALF = np.ones((3, 80), "f"), np.ones((3, 80), "e")
CALLS = {
    "gelu": lambda: jit.elementwise(formulas.gelu_gradient.__wrapped__)(HALF, HALF),
    "softmax": lambda: jit.rowwise(formulas.softmax.__wrapped__)(X),
    "columns": lambda: jit.rowwise(formulas.norm.__wrapped__)(X, X[0], None, 0.1, axis=0),
    "fold": lambda: jit.kernel(formulas.fold.__wrapped__)(X[:, None], out=X.copy(), stride=1, padding=1),
}
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")


@pytest.fixture(params=CALLS)
def program(request, monkeypatch):
    programs = []
    monkeypatch.setattr(calls, "_kernel", calls._kernel.__wrapped__)
    monkeypatch.setattr(loading, "load", lambda program, _: programs.append(program) or (lambda *_: None))
    CALLS[request.param]()
    return programs[0]


def test_ptx_is_exact_and_assembles(program, tmp_path):
    assert ".global" in exact_ptx(program, tmp_path)


@on_x86
def test_arithmetic_is_in_vectors_with_no_gather_and_no_library(program):
    if "+fma" not in targets.host()[2]:
        pytest.skip("needs a CPU that fuses")
    task = targets.assembly(program).partition("kernel:")[0]
    assert re.search(r"v(add|mul)ps.*%[yz]mm", task)
    assert not re.search(r"gather|scatter|call", task)


@on_x86
def test_an_older_cpu_gives_the_same_bits():
    code = """
        import hashlib, numpy as np
        from nnparams import init
        from tests.jit import formulas
        x = init.Normal().generate((70, 99), dtype="float16", rng=1)
        every = np.arange(2**16, dtype="u2").view("e")
        beyond = np.float32([np.inf, np.nan, -65520, 65519, 1e30, 2**-25, 2**-25 * 1.01, 1 + 2**-11])
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(formulas.copy(every, dtype="f"), every.astype("f"))
            np.testing.assert_array_equal(formulas.copy(every), every)
            np.testing.assert_array_equal(formulas.copy(beyond, dtype="e"), beyond.astype("e"))
        results = init.Normal()(x.T, rng=2), formulas.softmax(x, dtype="f"), formulas.totals(x, axis=0)[0]
        print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
    """
    assert run_python(code, NUMBA_CPU_NAME="generic") == run_python(code)
