import math

import pytest
import torch
from torch import nn

from nnparams import Key, init
from nnparams.interop.torch import initialize
from tests.interop.helpers import host
from tests.support import assert_same_bits

LAYERS = {
    "linear": lambda: nn.Linear(30, 500),
    "bilinear": lambda: nn.Bilinear(3, 7, 400),
    "conv1d": lambda: nn.Conv1d(6, 400, 5),
    "grouped": lambda: nn.Conv2d(8, 400, 3, groups=4),
    "transposed": lambda: nn.ConvTranspose3d(4, 400, 2),
    "grouped transposed": lambda: nn.ConvTranspose2d(8, 400, 3, groups=2),
    "embedding": lambda: nn.Embedding(40, 50, padding_idx=-2),
    "bag": lambda: nn.EmbeddingBag(40, 50, padding_idx=0),
    "norms": lambda: nn.Sequential(
        nn.LayerNorm((3, 4)),
        nn.LayerNorm(4, bias=False),
        nn.RMSNorm(4),
        nn.GroupNorm(2, 4),
        nn.BatchNorm2d(4),
        nn.SyncBatchNorm(4),
        nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
    ),
    "prelu": lambda: nn.PReLU(3, init=0.1),
    "attention": lambda: nn.MultiheadAttention(400, 2, add_bias_kv=True),
    "cross attention": lambda: nn.MultiheadAttention(32, 2, kdim=20, vdim=90),
    "lstm": lambda: nn.LSTM(5, 100, num_layers=2, bidirectional=True, proj_size=7),
    "gru": lambda: nn.GRU(5, 130, num_layers=2),
    "rnn": lambda: nn.RNN(5, 100, bias=False),
    "cells": lambda: nn.ModuleList([nn.RNNCell(5, 400), nn.GRUCell(5, 130), nn.LSTMCell(5, 100)]),
    "transformer": lambda: nn.Transformer(200, 2, 1, 1, 400, batch_first=True),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_a_built_in_layer_gets_pytorchs_distribution(make):
    torch.manual_seed(0)
    theirs = make().state_dict()
    with torch.device("meta"):
        layer = make()
    initialize(layer, rng=0, device="cpu")
    for name, ours in layer.state_dict().items():
        expected = theirs[name]
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        if expected.min() == expected.max():
            assert torch.equal(ours, expected), name
            continue
        assert torch.equal(ours == 0, expected == 0), name
        # Kolmogorov and Smirnov's distance, at a level of 1e-5.
        ours, expected = ours.flatten().sort().values, expected.flatten().sort().values
        distance = (torch.searchsorted(expected, ours) - torch.searchsorted(ours, ours)).abs().max()
        assert distance < 3.5 * math.sqrt(len(ours)), name


@pytest.mark.parametrize(
    ("layer", "name", "fans"),
    [
        (nn.Linear(3, 5), "weight", (3, 5)),
        (nn.Bilinear(2, 3, 5), "weight", (6, 5)),
        (nn.Conv2d(4, 4, 3, groups=4), "weight", (9, 9)),
        (nn.ConvTranspose2d(16, 4, 3), "weight", (144, 36)),
        (nn.ConvTranspose2d(16, 4, 3, groups=2), "weight", (72, 18)),
        (nn.MultiheadAttention(8, 2), "in_proj_weight", (8, 8)),
        (nn.MultiheadAttention(8, 2, kdim=3), "k_proj_weight", (3, 8)),
        (nn.Embedding(1000, 8), "weight", (8, 8)),
        (nn.LSTM(3, 5), "weight_ih_l0", (3, 5)),
        (nn.GRUCell(3, 5), "weight_hh", (5, 5)),
    ],
)
@pytest.mark.parametrize("mode", ["fan_in", "fan_out"])
def test_a_rules_fans_follow_the_layer(layer, name, fans, mode):
    initialize(layer, {name: init.HeNormal(mode=mode)}, rng=1)
    weight = getattr(layer, name)
    assert_same_bits(
        host(weight), init.HeNormal(mode=mode, fans=fans).generate(weight.shape, rng=Key(1)[name])
    )


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
@pytest.mark.parametrize("groups", [1, 2])
def test_dirac_passes_every_group_through(kind, groups):
    layer, signal = kind(4, 4, 3, padding=1, groups=groups, bias=False), torch.randn(1, 4, 7)
    initialize(layer, {"weight": "dirac"})
    torch.testing.assert_close(layer(signal), signal)


def test_the_padding_row_is_zero_under_a_rule_too():
    table = nn.Embedding(4, 3, padding_idx=2)
    initialize(table, {"weight": init.Uniform(low=1, high=2)})
    assert (table.weight == 0).all(dim=1).tolist() == [False, False, True, False]


class Adapted(nn.Linear):
    def __init__(self):
        super().__init__(3, 5)
        self.low_rank = nn.Parameter(torch.empty(2, 3))


class Transposed(nn.Linear):
    def __init__(self):
        super().__init__(3, 5)
        self.weight = nn.Parameter(torch.empty(3, 5))


class OffsetNorm(nn.LayerNorm):
    def reset_parameters(self):
        nn.init.zeros_(self.weight)


@pytest.mark.parametrize(
    ("layer", "unknown"),
    [
        (Adapted(), "low_rank"),
        (Transposed(), "weight"),
        (OffsetNorm(3, bias=False), "weight"),
        (nn.utils.parametrizations.orthogonal(nn.Linear(3, 5)), "parametrizations.weight.original"),
    ],
)
def test_nothing_is_assumed_of_what_a_layer_has_changed(layer, unknown):
    with pytest.raises(ValueError, match=f"no initializer is known for {unknown}[;,]"):
        initialize(layer)
    initialize(layer, {unknown: 0.5})
    assert (layer.get_parameter(unknown) == 0.5).all()


def test_an_unknown_layout_must_be_given():
    layer = Transposed()
    with pytest.raises(ValueError, match="layout='io'"):
        initialize(layer, {"weight": "he_normal"})
    initialize(layer, {"weight": init.HeNormal(layout="io")}, rng=0)
    assert_same_bits(host(layer.weight), init.HeNormal(fans=(3, 5)).generate((3, 5), rng=Key(0)["weight"]))
