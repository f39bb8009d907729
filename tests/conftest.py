import sys

import hypothesis
import pytest

from nnparams import devices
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
