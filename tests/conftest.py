import sys

import hypothesis
import pytest

from nnparams import devices
from nnparams.random import loading
from tests import fake_cupy as stand_in

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def fake_cupy(monkeypatch):
    """The strict stand-in, which `import cupy` finds for the length of one test."""
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    return stand_in


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            devices.resolve("cuda")
        except RuntimeError as error:
            pytest.skip(str(error))


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request, monkeypatch):
    """A CUDA device's name: first the stand-in's, with the kernels emulated, and then a real GPU's."""
    if request.param == "real":
        return "cuda:0"
    from tests import cuda_emulator

    request.getfixturevalue("fake_cupy")
    monkeypatch.setattr(loading, "_load_cuda", cuda_emulator.load)
    return "cuda:1"
