import functools

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import nnparams
from nnparams import init
from nnparams.interop.torch import fill_
from tests.interop.helpers import host
from tests.support import DTYPES, assert_same_bits, traced_memory

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.torch_cuda)]
VIEWS = {
    "whole": lambda base: base,
    "transposed": lambda base: base.permute(2, 0, 1),
    "stepped": lambda base: base[1:, ::2, 3::3],
    "row": lambda base: base[2, 3],
    "scalar": lambda base: base[1, 2, 3],
    "empty": lambda base: base[:, :0],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_gets_the_plain_result_and_nothing_else_is_touched(view, dtype, device):
    base = torch.full((4, 6, 10), 99, dtype=getattr(torch, dtype), device=device)
    tensor = view(base)
    assert fill_(tensor, init.Normal(), rng=5) is tensor
    assert_same_bits(host(tensor), init.Normal().generate(tensor.shape, dtype=dtype, rng=5))
    assert (base == 99).sum() == base.numel() - tensor.numel()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("spec", ["zeros", "Identity", 0.5, init.Sparse(sparsity=0.5), np.arange(4)])
def test_any_initializer(spec, device):
    tensor = fill_(torch.ones(4, 6, dtype=torch.bfloat16, device=device).T, spec, rng=1)
    assert_same_bits(host(tensor), init.get(spec).generate((6, 4), dtype="bfloat16", rng=1))


def test_a_tensor_is_a_constant():
    row = torch.nn.Parameter(torch.tensor([1.5, -2], dtype=torch.bfloat16))
    assert fill_(torch.empty(2, 2), row).tolist() == [[1.5, -2]] * 2


def test_no_copy_is_made_and_the_storage_stays_ordinary():
    tensor = fill_(torch.empty(1000, 1000).T, "normal")
    address = tensor.data_ptr()
    with traced_memory() as memory:
        fill_(tensor, "normal")
    assert memory.peak < tensor.nbytes / 100
    assert tensor.data_ptr() == address
    assert tensor.untyped_storage().resizable()


def test_a_backward_pass_notices_the_overwrite():
    weight = torch.nn.Parameter(torch.ones(3))
    loss = (weight * weight).sum()
    fill_(weight, "normal")
    assert weight.is_leaf and weight.requires_grad
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_inference_tensor():
    with torch.inference_mode():
        assert fill_(torch.empty(2), 3).tolist() == [3, 3]


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: np.zeros(3), TypeError, "not a torch.Tensor"),
        (lambda: torch.nn.Linear(2, 2), TypeError, "use initialize"),
        (lambda: torch.zeros(3, dtype=torch.int64), TypeError, "dtype torch.int64"),
        (lambda: torch.zeros(3, dtype=torch.float8_e4m3fn), TypeError, "float8"),
        (lambda: torch.eye(3).to_sparse(), TypeError, "sparse_coo"),
        (lambda: torch.ones(3, dtype=torch.complex64).conj().imag, TypeError, "plain array"),
        (lambda: FakeTensorMode().from_tensor(torch.ones(3)), TypeError, "FakeTensor"),
        (lambda: torch.empty(3, device="meta"), ValueError, "device meta"),
        (lambda: torch.zeros(3).expand(2, 3), ValueError, "share memory"),
        (torch.nn.UninitializedParameter, ValueError, "lazy layer"),
        (freed, ValueError, "storage freed"),
    ],
)
def test_what_cannot_be_filled_is_refused_and_takes_no_draw(make, error, message):
    rng = nnparams.Generator(0)
    with pytest.raises(error, match=message):
        fill_(make(), "normal", rng=rng)
    assert rng.state == nnparams.Generator(0).state


@pytest.mark.parametrize("spec", [torch.nn.init.normal_, functools.partial(torch.nn.init.normal_, std=2)])
def test_torchs_own_initializers_are_refused(spec):
    with pytest.raises(TypeError, match=r"twin from nnparams\.init"):
        fill_(torch.empty(3), spec)


@pytest.mark.torch_cuda
def test_a_fill_is_ordered_on_a_side_stream():
    stream = torch.cuda.Stream()
    fill_(torch.empty(8, device="cuda"), "normal")  # loading a kernel may synchronise
    with torch.cuda.stream(stream):
        tensor = torch.empty(1 << 20, device="cuda")
        torch.cuda._sleep(10**8)
        tensor.zero_()
        copy = fill_(tensor, "normal", rng=1).clone()
    stream.synchronize()
    assert_same_bits(host(copy), init.Normal().generate(1 << 20, rng=1))


def test_a_hand_cut_shard_is_that_block_of_the_whole():
    whole = fill_(torch.empty(9, 8), "he_normal", rng=7)
    shard = fill_(torch.empty(9, 3), "he_normal", rng=7, shape=whole.shape, window=np.s_[:, 2:5])
    assert torch.equal(shard, whole[:, 2:5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": np.s_[:2]}, "pass shape="),
        ({"shape": (9, 8), "window": np.s_[:3]}, r"has shape \(3, 8\), but tensor has \(2, 8\)"),
        ({"shape": (9, 8), "window": np.s_[:2], "rng": nnparams.Generator()}, "unseeded"),
    ],
)
def test_a_bad_window_changes_nothing(options, message):
    shard = torch.zeros(2, 8)
    with pytest.raises(ValueError, match=message):
        fill_(shard, "normal", **{"rng": 7} | options)
    assert not shard.any()


def test_a_torch_generator_advances_with_each_draw_and_no_other_call():
    ours, twin = (torch.Generator().manual_seed(3) for _ in range(2))
    fill_(torch.empty(4), 1, rng=ours)
    with pytest.raises(ValueError, match="fans"):
        fill_(torch.empty(4), "he_normal", rng=ours)
    for _ in range(2):
        key = nnparams.Key.from_digest(bytes(torch.randint(256, (16,), generator=twin).tolist()))
        assert_same_bits(host(fill_(torch.empty(4), "normal", rng=ours)), init.Normal().generate(4, rng=key))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_tensor_gets_the_arrays_bits(dtype):
    tensor = fill_(torch.empty(5, 3, dtype=getattr(torch, dtype)).T, "lecun_normal", rng=7)
    np.testing.assert_array_equal(tensor.numpy(), init.LecunNormal().generate((3, 5), dtype=dtype, rng=7))
    with pytest.raises(TypeError, match="does not hold its values"):
        fill_(tensor.conj(), 1)
