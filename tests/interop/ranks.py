"""The checks that each rank of a gloo group runs. Starting a group is slow, so one runs them all."""

import datetime
import functools
import itertools
import math
import os

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import nnparams
from nnparams.interop.torch import deferred, fill_, initialize, mup
from tests.interop.builders import BUILDERS, Holder
from tests.interop.helpers import assert_same_state

RULES = {"up.weight": "he_normal"}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 6, padding_idx=5)
        self.up, self.down = nn.Linear(6, 10), nn.Linear(10, 6)
        self.norm = nn.BatchNorm1d(6)
        self.slope = nn.PReLU()
        self.head = nn.Linear(6, 7)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.slope(self.norm(self.down(self.up(self.embed(tokens))))))


def empty(shape, mesh, placements, dtype=torch.float32):
    return torch.distributed.tensor.full(
        shape, math.nan, dtype=dtype, device_mesh=mesh, placements=placements
    )


def gathered(model):
    state = model.state_dict()
    return {name: x.full_tensor() if isinstance(x, DTensor) else x for name, x in state.items()}


def check_tensors(mesh):
    cases = [
        ((12, 8), "he_normal", torch.float32),
        ((5, 7), "truncated_normal", torch.bfloat16),
        ((1, 2), "uniform", torch.float64),
        ((5, 3), "identity", torch.float16),
        ((5, 3), "orthogonal", torch.float32),
    ]
    for placements in itertools.product([Shard(0), Shard(1), Replicate()], repeat=mesh.ndim):
        for shape, spec, dtype in cases:
            tensor = empty(shape, mesh, placements, dtype)
            with CommDebugMode() as traffic:
                fill_(tensor, spec, rng=3)
            assert traffic.get_total_counts() == 0
            expected = fill_(torch.empty(shape, dtype=dtype), spec, rng=3)
            assert torch.equal(tensor.full_tensor(), expected), (placements, shape, spec)


def check_generators(mesh):
    tensor = empty((1, 4), mesh, [Shard(0)])
    for rng in (None, nnparams.Generator()):
        with pytest.raises(ValueError, match="unseeded"):
            fill_(tensor, "normal", rng=rng)
    with pytest.raises(ValueError, match="unseeded"):
        initialize(fully_shard(nn.Linear(2, 2), mesh=mesh))
    assert fill_(tensor, 2).full_tensor().tolist() == [[2] * 4]

    # Ranks whose shard is empty, or that are outside the mesh, stay in step.
    first_only = empty((4,), DeviceMesh("cpu", [0]), [Shard(0)])
    nnparams.seed(1)
    for target in (tensor, first_only):
        fill_(target, "normal")
    twin = nnparams.Generator(1)
    assert nnparams.Key() == [nnparams.Key(twin) for _ in range(3)][-1]


def check_refusals(mesh):
    with pytest.raises(ValueError, match="placement Partial"):
        fill_(DTensor.from_local(torch.ones(2), mesh, [Partial()]), 0)
    with pytest.raises(ValueError, match=r"split it as torch\.chunk does"):
        fill_(DTensor.from_local(torch.ones(9), mesh, [Shard(0)], shape=torch.Size([4]), stride=(1,)), 0)
    with pytest.raises(TypeError, match="use fully_shard"):
        initialize(FullyShardedDataParallel(nn.Linear(2, 2), device_id=torch.device("cpu")), rng=0)


def check_backward_notices(mesh):
    weight = nn.Parameter(empty((4,), mesh, [Shard(0)]))
    loss = (weight * weight).sum()
    fill_(weight, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def check_buffers(mesh):
    layer, table = nn.Identity(), torch.arange(10.0).view(5, 2)
    layer.register_buffer("table", torch.empty_like(empty((5, 2), mesh, [Shard(0)]), device="meta"))
    initialize(layer, device="cpu", buffers={"table": table})
    assert torch.equal(layer.table.full_tensor(), table)


def check_ddp():
    model, plain = nn.parallel.DistributedDataParallel(Model()), Model()
    with pytest.raises(ValueError, match="unseeded"):
        initialize(model, rng=nnparams.Generator())
    for each in (model, plain):
        initialize(each, RULES, rng=4)
    assert_same_state(model.module.state_dict(), plain.state_dict())


def check_model(device, data_mesh, tensor_mesh=None):
    plain, tokens = Model(), torch.arange(7)
    with torch.device(device):
        model = Model()
    if tensor_mesh:
        parallelize_module(model, tensor_mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    for layer in (model.up, model.down, model):
        fully_shard(layer, mesh=data_mesh)

    for seed in (4, 5):  # the second time, after a forward pass that leaves the root gathered
        with CommDebugMode() as traffic:
            initialize(model, RULES, rng=seed, device="cpu")
        assert traffic.get_total_counts() <= 2  # the key, along each axis of the mesh
        initialize(plain, RULES, rng=seed)
        assert model.head.weight is model.embed.weight
        assert_same_state(gathered(model.eval()), plain.state_dict())
        with torch.no_grad():
            torch.testing.assert_close(model(tokens), plain.eval()(tokens))

    for each in (model, plain):
        each(tokens).square().mean().backward()
        torch.optim.SGD(each.parameters(), lr=0.1).step()
    torch.testing.assert_close(gathered(model), dict(plain.state_dict()))


def check_disagreement(mesh):
    """Only the last rank is at fault, and every rank must hear of it."""
    odd = dist.get_rank() == dist.get_world_size() - 1
    sharded = fully_shard(deferred(nn.Linear, 4, 4), mesh=mesh)
    for model in sharded, nn.parallel.DistributedDataParallel(Model()):
        for rng in nnparams.Key(nnparams.Generator()), 7 + odd:
            with pytest.raises(ValueError, match="differs from another rank's"):
                initialize(model, rng=rng, device="cpu")
    assert sharded.weight.is_meta
    with pytest.raises(ValueError, match="recorded different values"):
        initialize(
            fully_shard(deferred(lambda: Holder(w=torch.tensor([1.0, odd]))), mesh=mesh), rng=7, device="cpu"
        )


def check_deferred(build, data_mesh, tensor_mesh=None, rules=None):
    model, plain = deferred(build), deferred(build)
    if tensor_mesh:
        styles = {
            "*.*.*.*.q_proj": ColwiseParallel(),
            "*.*.*.*.o_proj": RowwiseParallel(),
            "lm_head": ColwiseParallel(),
        }
        parallelize_module(model, tensor_mesh, styles)
        model.tie_weights()
    blocks = [layer for name, layer in model.named_modules() if name.rpartition(".")[2].isdecimal()]
    for layer in *reversed(blocks), model:
        fully_shard(layer, mesh=data_mesh)
    for each in model, plain:
        initialize(each, rules, rng=7, device="cpu")
    assert_same_state(gathered(model), plain.state_dict())
    assert_same_state(dict(model.named_buffers()), dict(plain.named_buffers()))


def check_architectures(data_mesh, tensor_mesh=None):
    from tests.interop.configs import MODELS

    for name in ["llama", "mixtral"] + ["mamba"] * (not tensor_mesh):
        check_deferred(functools.partial(*MODELS[name]), data_mesh, tensor_mesh)


def check_mup(mesh):
    def build(width):
        model = nn.Sequential(nn.Embedding(7, width, 0), nn.Linear(width, width), nn.Linear(width, 7))
        model[1].weight.data.normal_().clamp_(-1, 1)
        model[2].weight = model[0].weight
        return model

    sharded, plain = fully_shard(deferred(build, 12), mesh=mesh), deferred(build, 12)
    parametrizations = [mup(model, deferred(build, 4)) for model in (sharded, plain)]
    for parametrization in parametrizations:
        parametrization.initialize(rng=7, device="cpu")
    assert_same_state(gathered(sharded), plain.state_dict())
    for model, parametrization in zip((sharded, plain), parametrizations, strict=True):
        optimizer = torch.optim.SGD(parametrization.groups(0.01, "sgd"))
        model(torch.arange(7)).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(gathered(sharded), dict(plain.state_dict()))


def main(rank, size, store):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{store}", rank=rank, world_size=size, timeout=datetime.timedelta(seconds=90)
    )
    line = init_device_mesh("cpu", (size,))
    check_tensors(line)
    check_generators(line)
    check_refusals(line)
    check_backward_notices(line)
    check_buffers(line)
    check_ddp()
    check_mup(line)
    for device in ("meta", "cpu"):
        check_model(device, line)
    if size > 1:
        check_disagreement(line)
    check_architectures(line)
    check_deferred(BUILDERS["slices"], line)
    check_deferred(BUILDERS["parametrized"], line, rules={((nn.Conv1d, nn.Linear), "*.weight"): "he_normal"})
    if size == 4:
        square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
        check_tensors(square)
        check_model("meta", square)
        check_model("meta", square["data"], square["tensor"])
        check_disagreement(square)
        check_architectures(square["data"], square["tensor"])
    dist.barrier()
    dist.destroy_process_group()
    # gloo's workers outlive the group, and one that frees a tensor while Python finalizes aborts.
    os._exit(0)
