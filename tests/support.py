"""Helpers that many test modules share."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import textwrap
import tracemalloc
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from nnparams import devices

ROOT = Path(__file__).parent.parent
DTYPES = ["float16", "bfloat16", "float32", "float64"]

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform has no fork")
needs_resource = pytest.mark.skipif(
    not importlib.util.find_spec("resource"), reason="this platform has no resource module"
)


def assert_same_bits(actual, expected):
    actual, expected = (devices.to_device(array, "cpu") for array in (actual, expected))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    bits = f"u{min(actual.itemsize, 8)}"  # complex128 takes two
    np.testing.assert_array_equal(actual[..., None].view(bits), expected[..., None].view(bits))


@contextlib.contextmanager
def traced_memory():
    """Once the block ends, the bytes that it still `held`, and its `peak`."""
    memory = types.SimpleNamespace()
    tracemalloc.start()
    try:
        with mock.patch("nnparams.buffers._users", set()):  # another test's optimizer would hide allocations
            yield memory
        memory.held, memory.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def start_python(code, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, **environment):
    """What `code` prints in a new process."""
    return output_of(start_python(code, **environment))
