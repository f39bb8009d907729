import importlib.util
import sys

import hypothesis
import pytest

NEED_A_GPU = {"cuda", "two_gpus", "emulated", "torch_cuda"}  # fixtures and markers

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)  # ahead of the selection by `-m`
def pytest_collection_modifyitems(items):
    for item in items:
        if NEED_A_GPU & {*item.fixturenames, *(marker.name for marker in item.iter_markers())}:
            item.add_marker("gpu")


def pytest_runtest_setup(item):
    # A CuPy that is installed but does not work fails its tests: skipping them would hide the fault.
    if item.get_closest_marker("gpu"):
        if not importlib.util.find_spec("cupy"):
            pytest.skip("needs CuPy; `python dev.py emulate` runs it with no GPU")
        importlib.import_module("cupy")
    if item.get_closest_marker("emulated") and "tests.hostgpu.driver" not in sys.modules:
        pytest.skip("needs the emulated GPUs")
    if item.get_closest_marker("torch_cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch, and a GPU")


def gpu_count():
    import cupy

    return cupy.cuda.runtime.getDeviceCount()


@pytest.fixture(scope="session")
def cuda():
    """A GPU's name: where there are two, the one that is not current."""
    return "cuda:1" if gpu_count() > 1 else "cuda:0"


@pytest.fixture(scope="session")
def two_gpus():
    """The names of the current GPU and of another."""
    if gpu_count() < 2:
        pytest.skip("needs two GPUs")
    return "cuda:0", "cuda:1"
