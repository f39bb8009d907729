"""Constructors that do odd things. Each gives the tensors of one layer, and is run natively as the oracle."""

import copy
import math

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrizations

BUILDERS = {}


class Holder(nn.Module):
    """Floats become parameters, unless their name begins with `_`, and the rest buffers."""

    def __init__(self, **members):
        super().__init__()
        for name, value in members.items():
            if isinstance(value, nn.Module | nn.Parameter) or name.startswith("_"):
                setattr(self, name, value)
            elif value.is_floating_point():
                setattr(self, name, nn.Parameter(value))
            else:
                self.register_buffer(name, value)


def builder(function):
    BUILDERS[function.__name__] = lambda: Holder(**function())
    return function


@builder
def built_in_layers():
    layers = (
        nn.Conv2d(8, 16, 3, groups=2),
        nn.BatchNorm2d(16),
        nn.LSTM(20, 30, 2, bidirectional=True),
        nn.Embedding(300, 300, padding_idx=3),
        nn.Transformer(32, 4, 2, 2, 64, batch_first=True),
    )
    return {"layers": nn.ModuleList(layers)}


@builder
def torch_init():
    return {
        "orthogonal": nn.init.orthogonal_(torch.empty(30, 50), gain=2),
        "tall": nn.init.orthogonal_(torch.empty(300, 10, 25)),
        "dirac": nn.init.dirac_(torch.empty(8, 4, 3, 3), groups=2),
        "eye": nn.init.eye_(torch.empty(4, 6)),
        "sparse": nn.init.sparse_(torch.empty(200, 6), 0.6),
        "truncated": nn.init.trunc_normal_(torch.empty(3000), mean=1, std=2, a=0, b=2),
        "far": nn.init.trunc_normal_(torch.empty(3000), a=1.5, b=3),
        "kaiming": nn.init.kaiming_normal_(torch.empty(40, 50), mode="fan_out"),
        "no_spread": nn.init.normal_(torch.empty(5), 3, 0),
        "no_range": nn.init.uniform_(torch.empty(5), 2, 2),
    }


@builder
def other_laws():
    size = 3000
    return {
        "bernoulli": torch.empty(size).bernoulli_(0.3),
        "by_element": torch.bernoulli(torch.linspace(0, 0.5, size)),
        "randint": torch.randint(-3, 9, (size,)),
        "random": torch.empty(size).random_(5),
        "like": torch.randint_like(torch.empty(size), 2, 4),
        "sorted": torch.randperm(size).sort().values,
        "randperm": torch.randperm(size),
        "exponential": torch.empty(size).exponential_(3),
        "log_normal": torch.empty(size).log_normal_(0.5, 0.25),
        "cauchy": torch.empty(size).cauchy_(1, 2),
        "geometric": torch.empty(size).geometric_(0.3),
        "means": torch.normal(torch.linspace(0, 5, size), 0.5),
        "deviations": torch.normal(1.0, torch.linspace(0.1, 5, size)),
        "sized": torch.normal(2.0, 3.0, (size,)),
        "out": torch.rand(size, out=torch.empty(0)),
        "dropout": nn.functional.dropout(torch.ones(size), 0.25),
        "laplace": torch.distributions.Laplace(0.0, 2.0).sample((size,)),
    }


@builder
def sinusoids():
    table, places = torch.empty(700, 256), torch.arange(700)[:, None]
    rates = torch.exp(torch.arange(0, 256, 2) * (-math.log(1e4) / 256))
    table[:, 0::2], table[:, 1::2] = torch.sin(places * rates), torch.cos(places * rates)
    return {"table": table[None], "_rates": 1 / 1e4 ** (torch.arange(0, 14, 2) / 14)}


@builder
def slices():
    packed, experts, flat = nn.Linear(300, 900), torch.empty(4, 200, 100), torch.zeros(300, 300)
    with torch.no_grad():
        for block, std in zip(packed.weight.chunk(3), (1, 2, 3), strict=True):
            block.normal_(0, std)
        packed.bias.zero_()[300:600] = 1
        packed.bias[[0, 5]] = torch.tensor([2.0, 3.0])
        packed.bias[np.array([7, 8])] = 4
    for number, expert in enumerate(experts):
        nn.init.xavier_uniform_(expert).mul_(number + 1)
    flat.view(-1)[:450] = 1
    flat.diagonal().fill_(2)
    return {"packed": packed, "experts": experts, "flat": flat}


@builder
def arithmetic_on_a_draw():
    step = torch.exp(torch.rand(100_000) * math.log(100) + math.log(1e-3)).clamp(min=1e-4)
    masked = torch.randn(3000)
    masked[torch.rand(3000) < 0.5] = 0
    return {
        "step": step + torch.log(-torch.expm1(-step)),
        "scaled": 0.02 * torch.randn(120_000).view(400, 300),
        "by_column": (torch.randn(400, 300) * torch.arange(300)).T,
        "unit": nn.functional.normalize(torch.randn(400, 300)),
        "joined": torch.cat([torch.zeros(1000), torch.rand(2000)]),
        "masked": masked,
        "rounded": torch.randn(3000).bfloat16().float(),
    }


@builder
def linalg_in_place():
    values, vectors = torch.linalg.eigh(torch.arange(16.0).view(4, 4) + 20 * torch.eye(4))
    q, r = torch.linalg.qr(torch.arange(12.0).view(4, 3).sin())
    q *= r.diagonal().sign()
    q.t_()
    inverse = torch.linalg.inv(r + torch.eye(3), out=torch.empty(0))
    return {"values": values.mul_(2), "vectors": vectors.abs_(), "q": q, "inverse": inverse}


@builder
def data_from_outside():
    array, rows = np.zeros(4, "float32"), torch.empty(3, 4)
    shared = torch.from_numpy(array)
    for number, row in enumerate(rows):
        array[:] = number
        row.copy_(shared)
    return {
        "rows": rows,
        "listed": torch.tensor([[1.0, 2], [3, 4]]).T,
        "legacy": torch.Tensor([1, 2, 3]),
        "sized": torch.FloatTensor(2, 3).fill_(0.1),
        "new": rows.new_tensor([5, 6]),
        "newer": rows.new([7, 8]),
        "typed": torch.arange(3).type(torch.FloatTensor),
        "flags": torch.as_tensor([True, False]),
        "from_numpy": torch.from_numpy(np.linspace(0, 1, 5))[1:],
        "of_tensors": torch.tensor([rows[1, 0], rows.sum()]),
        "of_a_tensor": torch.as_tensor(rows, dtype=torch.float64),
    }


@builder
def looks_at_fixed_values():
    rates, mask = torch.linspace(0, 0.1, 4), torch.arange(10) % 3 == 0
    assert mask.any() and torch.equal(rates, rates) and f"{rates[3]:.1f}" == "0.1"
    return {
        "rates": torch.tensor([rate.item() for rate in rates] + rates.tolist()),
        "through_numpy": torch.tensor(np.sqrt(rates.numpy()) + np.asarray(rates)),
        "places": mask.nonzero(),
        "picked": torch.arange(10)[mask],
        "distinct": torch.unique(torch.arange(10) // 3),
        "repeated": torch.arange(3).repeat_interleave(torch.tensor([1, 2, 3])),
        "applied": torch.arange(4.0).apply_(math.sqrt),
        "addresses": torch.tensor(len({each.data_ptr() for each in (rates, rates.data, rates[1:], mask)})),
        "one_hot": nn.functional.one_hot(torch.arange(4)),
    }


@builder
def ties_and_copies():
    first, second, third = nn.Linear(40, 50), nn.Linear(40, 50), nn.Linear(40, 50)
    second.weight, third.weight.data = first.weight, torch.ones(50, 40)
    return {"first": first, "second": second, "third": third, "copied": copy.deepcopy(first)}


@builder
def dtypes_and_devices():
    torch.set_default_dtype(torch.float64)
    try:
        wide = {"thirds": torch.arange(5) / 3, "ramp": torch.linspace(0, 1, 7), "layer": nn.Linear(50, 50)}
    finally:
        torch.set_default_dtype(torch.float32)
    with torch.device("cpu"):
        layer = nn.Linear(50, 50).to("cpu", torch.bfloat16)
    layer.bias.data.cpu().to(layer.weight.device).zero_()
    with torch.inference_mode():
        frozen = torch.arange(6).reshape(2, 3).T.contiguous().to(torch.int32)
    return wide | {
        "narrow": layer,
        "frozen": frozen,
        "_turns": torch.polar(torch.ones(4), torch.arange(4.0)).conj(),
    }


@builder
def runs_itself():
    layers = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.LazyLinear(40))
    norm = nn.BatchNorm1d(3)
    norm(torch.arange(12.0).view(4, 3))
    norm.bias.data = norm.eval()(torch.ones(1, 3))[0].detach()
    return {"layers": layers, "head": nn.Linear(layers(torch.zeros(1, 1, 8, 8)).shape[1], 50), "norm": norm}


@builder
def seeds_a_generator():
    generator = torch.Generator().manual_seed(3)
    return {
        "first": torch.randn(5, 5, generator=generator),
        "second": nn.init.trunc_normal_(torch.empty(9), generator=generator),
        "order": torch.randperm(9, generator=generator),
        "third": nn.init.orthogonal_(torch.empty(3, 3), generator=generator),
    }


@builder
def parametrized():
    return {
        "by_length": parametrizations.weight_norm(nn.Conv1d(30, 40, 3)),
        "by_spectrum": parametrizations.spectral_norm(nn.Linear(40, 50)),
        "old": nn.utils.spectral_norm(nn.Linear(40, 50)),
        "skipped": nn.init.ones_(nn.utils.skip_init(nn.Linear, 3, 4).weight),
    }
