"""The disk cache speeds a start, and nothing that happens to it changes a weight."""

import os
import shutil

import numpy as np
import pytest

from nnparams import jit, uniform
from nnparams.jit import cache
from tests.support import ROOT, output_of, run_python, start_python

DRAW = """
    import sys, nnparams
    from unittest import mock
    from nnparams.jit import targets
    targets.optimised = mock.Mock(wraps=targets.optimised)
    print(nnparams.uniform(5, rng=1).data.tobytes().hex(), targets.optimised.called)
"""


def report(compiled):
    return f"{uniform(5, rng=1).data.tobytes().hex()} {compiled}"


def listing(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NNPARAMS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_processes_that_compile_at_once_leave_one_private_entry_for_later_ones(folder):
    for process in [start_python(DRAW) for _ in range(3)]:
        assert output_of(process) in (report(True), report(False))
    before = listing(folder)
    assert run_python(DRAW) == report(False)
    assert listing(folder) == before
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"old", b"odd")),
        lambda path: path.chmod(0o666),
    ],
    ids=["empty", "truncated", "changed", "writable by others"],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.fetch("kernel", "target", lambda: b"old")
    damage(*folder.iterdir())
    assert cache.fetch("kernel", "target", lambda: b"new") == b"new"
    assert cache.fetch("kernel", "target", lambda: b"newer") == b"new"


def test_an_entry_serves_only_its_own_kernel_and_target(folder):
    cache.fetch("one", "avx512", lambda: b"1")
    cache.fetch("two", "avx512", lambda: b"2")
    os.replace(*sorted(folder.iterdir()))
    assert cache.fetch("two", "avx512", lambda: b"2") == b"2"
    assert cache.fetch("two", "generic", lambda: b"3") == b"3"


def test_a_read_only_install_with_no_cache_works_and_an_edit_misses_the_cache(folder, tmp_path):
    package = shutil.copytree(ROOT / "nnparams", tmp_path / "site" / "nnparams")
    draw = f"    import sys; sys.path.insert(0, {str(package.parent)!r})" + DRAW
    before = sorted(package.rglob("*"))
    nowhere = package / "py.typed" / "cache"  # not even root can make a folder under a file
    assert run_python(draw, NNPARAMS_CACHE_DIR=nowhere, PYTHONDONTWRITEBYTECODE=1) == report(True)
    assert sorted(package.rglob("*")) == before

    assert run_python(draw) == report(True)
    source = package / "random" / "kernels" / "philox.py"
    source.write_text(source.read_text().replace("range(10)", "range(9)"))
    assert run_python(draw) not in (report(True), report(False))


def test_a_kernel_follows_its_source_wherever_that_lives(folder):
    def helper(x):
        return x * factor

    for factor in 2, 3, 2:
        assert jit.elementwise(lambda x: helper(x))(np.ones(1)) == factor
    assert len(list(folder.glob("_lambda*"))) == 2


def test_importing_the_package_and_defining_a_kernel_load_no_compiler():
    code = """
        import sys, nnparams.jit
        nnparams.jit.elementwise(abs)
        print("llvmlite" in sys.modules)
    """
    assert run_python(code) == "False"
