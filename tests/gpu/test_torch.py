"""The adapter's CUDA path with no CUDA build of PyTorch. An emulated GPU's memory is the host's, so a CPU
tensor can pose as a CUDA one."""

from types import SimpleNamespace

import pytest
import torch

from nnparams import init
from nnparams.interop.torch import fill_
from tests.gpu.comparing import each_dtype

pytestmark = pytest.mark.emulated

TORCH_STREAM = 99
VIEWS = {"whole": lambda t: t, "transposed": lambda t: t.T, "stepped": lambda t: t[1:, 2::2]}


class OnSecondGpu(torch.Tensor):
    is_cpu, is_cuda, device = False, True, torch.device("cuda:1")


@pytest.fixture(autouse=True)
def torch_stream(monkeypatch):
    stream = SimpleNamespace(__cuda_stream__=lambda: (0, TORCH_STREAM))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)


@each_dtype
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "initializer", [init.Normal(), init.Ones(), init.Sparse(sparsity=0.5), init.Identity()], ids=repr
)
def test_a_view_is_filled_and_nothing_else(initializer, view, dtype):
    expected, actual = (torch.zeros(6, 7, dtype=getattr(torch, dtype)) for _ in range(2))
    fill_(VIEWS[view](expected), initializer, rng=1)
    fill_(VIEWS[view](actual).as_subclass(OnSecondGpu), initializer, rng=1)
    assert torch.equal(actual, expected)


def test_the_kernel_is_launched_on_the_tensors_gpu_and_torchs_stream():
    from tests.hostgpu import driver

    fill_(torch.zeros(6, 7).as_subclass(OnSecondGpu), init.Normal(), rng=1)
    assert driver.last_launch() == {"device": 1, "stream": TORCH_STREAM}
