import functools

import numpy as np

from nnparams import nn, zeros


class Model(nn.Module):
    def __init__(self, width, scale=1.0, table=None):
        self.width, self.scale, self.table, self.gain = width, scale, table, zeros(1000)
        self.register_buffer("calls", np.zeros((), "int64"))
        self.first = nn.Linear(width, 2, bias=False, dtype="float16")
        self.rest = nn.Sequential(nn.relu, functools.partial(nn.softmax, axis=0), self.first)
        self.tied = [self.gain]


def test_every_member_is_shown_with_its_arguments():
    model = Model(3, table=np.ones(2))
    model.first.weight.requires_grad = False
    model.rest.parent = model
    assert repr(model).splitlines() == [
        "Model(3)",
        "  gain: parameter (1000,) float32",
        "  calls: buffer () int64",
        "  first: Linear(3, 2, bias=False)",
        "    first.weight: frozen parameter (2, 3) float16",
        "  rest: Sequential()",
        "    rest.0: relu",
        "    rest.1: softmax(axis=0)",
        "    rest.2: the same as first",
        "    rest.parent: the model itself",
        "  tied.0: the same as gain",
        "1,006 parameters, 6 of them frozen",
    ]


def test_only_arguments_that_differ_from_their_defaults_are_shown():
    assert repr(nn.ReLU()) == "ReLU()"
    assert nn.Linear(3, 2).describe() == "Linear(3, 2)"
    assert nn.BatchNorm(3, momentum=None).describe() == "BatchNorm(3, momentum=None)"
    assert nn.PReLU(init=0.5).describe() == "PReLU(init=0.5)"
    assert nn.GRU(3, 2, 2, bias=False).describe() == "GRU(3, 2, num_layers=2, bias=False)"
