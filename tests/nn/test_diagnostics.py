import io
import re

import matplotlib
import numpy as np
import pytest
import torch

from nnparams import init, lsuv, nn, no_grad, probe
from nnparams.random import global_generator
from tests.nn.cases import assert_same_state, close, copy_into, sample

X = sample(64, 32)


def deep(initializer, activation=nn.ReLU, depth=20):
    pairs = [(nn.Linear(32, 32, weight_init=initializer), activation()) for _ in range(depth)]
    return nn.Sequential(layer for pair in pairs for layer in pair)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.ReLU(),
        nn.BatchNorm(4),
        nn.Dropout(),
        nn.Dropout(rng=1),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


def test_the_readings_are_what_pytorch_measures():
    model = nn.Sequential(nn.Linear(32, 8, bias_init=[-99] * 2 + [0] * 6), nn.ReLU(), nn.Linear(8, 3))
    twin = copy_into(
        torch.nn.Sequential(torch.nn.Linear(32, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)), model
    )
    hidden = twin[:2](torch.tensor(X).float())
    (gradient,) = torch.autograd.grad(twin[2](hidden).square().sum(), hidden)
    report = probe(model, X, loss=lambda y: (y**2).sum())
    assert [reading.name for reading in report] == ["0", "1", "2"]
    reading = report[1]
    expected = [hidden.mean(), hidden.std(correction=0), gradient.square().mean().sqrt()]
    close([reading.mean, reading.std, reading.grad_std], torch.stack(expected), 1e-5)
    assert reading.dead == 0.25 and "25%" in str(report)


@pytest.mark.parametrize(
    ("initializer", "activation", "verdict"),
    [
        ("he_normal", nn.ReLU, r"^The signal and the gradient keep their scale\.$"),
        (None, nn.ReLU, r"signal vanishes at layer \d \(.*gradient vanishes"),
        ("normal", nn.ReLU, r"signal explodes at layer [46] \(Linear\)"),
        (init.Normal(std=1e10), nn.ReLU, r"signal explodes at layer 0 "),
        (init.Normal(std=3), nn.Tanh, r"layer 1 \(Tanh\) is \d+% saturated"),
        ("zeros", nn.Sigmoid, "signal vanishes at layer 0 "),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_verdict_says_where(initializer, activation, verdict):
    report = probe(deep(initializer, activation), X)
    assert re.search(verdict, report.verdict) and str(report).endswith(report.verdict)


def test_a_probe_leaves_no_trace(cuda):
    model, x = convolutional().to(cuda), sample(8, 2, 4, 4)
    model[0].weight.requires_grad = model[0].bias.requires_grad = False
    pending = model(x).sum()
    state, positions = model.state_dict(), (global_generator.state, model[4].generator.state)
    with no_grad():
        report = probe(model, x)
    assert report[0].grad_std > 0 and list(probe(model, x)) == list(report)
    assert_same_state(model.state_dict(), state)
    assert (global_generator.state, model[4].generator.state) == positions
    assert model.training and all(parameter.grad is None for parameter in model.parameters())
    pending.backward()


def test_a_plot_keeps_names_as_text():
    matplotlib.use("agg")
    report = probe(nn.Sequential({r"$\nonsense$": nn.Embedding(4, 2), "b": nn.Tanh()}), [[0, 1], [2, 3]])
    figure = report.plot(label=r"$\nonsense$")
    assert report.plot(figure.axes) is figure
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_xticklabels()[0].get_text() == r"$\nonsense$ (Embedding)"
    close(figure.axes[1].lines[1].get_ydata(), [reading.grad_std for reading in report])


def test_lsuv_restores_the_signal_and_not_only_the_variance():
    model = deep(init.Normal(std=1e-3))
    before = model[0].weight.data.copy()
    factors = lsuv(model, X)
    report = probe(model, X)
    close([reading.std for reading in report[::2]], np.ones(20), 1e-4)
    close(model[0].weight.data, before * factors["0"], 1e-6)
    assert "keep their scale" in report.verdict


def test_lsuv_changes_only_trainable_weights_and_biases(cuda):
    model, x = convolutional().to(cuda), sample(8, 2, 4, 4)
    model[6].weight.requires_grad = False
    before = model[1:].state_dict()
    assert list(lsuv(model, x)) == ["0"]
    close(model[0](x).numpy().std(), 1, 1e-5)
    assert_same_state(model[1:].state_dict(), before)


def test_a_failed_lsuv_changes_nothing():
    model = nn.Sequential(nn.Linear(32, 4), nn.Linear(4, 4, weight_init=0))
    before = model.state_dict()
    with pytest.raises(ValueError, match="layer '1'"):
        lsuv(model, X)
    assert_same_state(model.state_dict(), before)


def test_a_probe_leaves_a_recurrent_state_and_a_numpy_generator():
    class Cell(nn.Module):
        def __init__(self):
            self.layer, self.h, self.generator = nn.Linear(32, 32), 0, np.random.default_rng(0)

        def forward(self, x):
            self.h = self.last = self.layer(x) + self.h + self.generator.random()
            return self.h

    cell = Cell()
    probe(cell, X)
    assert cell.h == 0 and not hasattr(cell, "last")
    assert cell.generator.random() == np.random.default_rng(0).random()


def test_inputs_and_outputs_may_be_dicts_and_tuples():
    class Tagger(nn.Module):
        def __init__(self):
            self.lstm, self.head = nn.LSTM(32, 8), nn.Linear(8, 3, weight_init=0.5)

        def forward(self, features):
            states, last = self.lstm(features)
            return {"last": last, "logits": self.head(states)}

    model, x = Tagger(), {"features": sample(5, 4, 32)}
    report = probe(model, x)
    assert report[0].name == "lstm" and report[0].grad_std > 0
    assert "units of layer head (Linear) are identical" in report.verdict
    assert list(lsuv(model, x)) == ["head"]
