"""The fused operations on the inputs that loops get wrong, and what they keep."""

import weakref

import numpy as np
import pytest
import torch

from nnparams import devices, init, nn, parameter, seed
from tests.gpu.comparing import assert_alike
from tests.nn.cases import FUNCTIONS, LAYERS, close, copy_into, sample
from tests.support import assert_same_bits

ROW_LAYERS = [
    "relu",
    "leaky relu",
    "elu",
    "sigmoid",
    "tanh",
    "gelu",
    "gelu by tanh",
    "silu",
    "threshold",
    "prelu",
]
ROW_LAYERS += ["layer norm", "rms norm bare", "group norm bare"]
ODD = sample(5, 4)
ODD[0, 1], ODD[1, 2], ODD[2, 0] = np.inf, -np.inf, np.nan
INPUTS = {"not finite": ODD, "empty": sample(0, 4), "strided": sample(8, 15)[::-2, ::3].T}


CASES = [(name, kind) for name in [*ROW_LAYERS, "softmax", "log softmax"] for kind in INPUTS]
OVER_THE_BATCH = "mse", "l1", "cross entropy", "binary from logits", "logsumexp", "batch norm"
CASES += [(name, kind) for name in OVER_THE_BATCH for kind in ("not finite", "strided")]


LIMITS_WHERE_PYTORCH_HAS_NAN = [("log softmax", "not finite"), ("binary from logits", "not finite")]


def test_infinite_logits_give_the_limits():
    assert nn.log_softmax(np.array([[0, np.inf], [0, -np.inf]]))[:, 0].tolist() == [-np.inf, 0]
    logits = np.array([np.inf, -np.inf, np.inf, -np.inf, np.nan])
    losses = nn.binary_cross_entropy_with_logits(logits, [1, 0, 0.5, 0.5, 1], reduction="none")
    np.testing.assert_array_equal(losses, [0, 0, np.inf, np.inf, np.nan])


@pytest.mark.parametrize(
    ("name", "kind"), [each for each in CASES if each not in LIMITS_WHERE_PYTORCH_HAS_NAN]
)
def test_awkward_inputs_give_pytorchs_results(name, kind):
    x = INPUTS[kind]
    if name in LAYERS:
        function = LAYERS[name][0]("float64")
        twin = copy_into(LAYERS[name][1](), function)
    else:
        function, twin, _ = FUNCTIONS[name]
    ours, theirs = parameter(x), torch.tensor(x.copy(), requires_grad=True)
    result, expected = function(ours), twin(theirs)
    close(result.data, expected)
    result.backward(sample(*result.shape))
    expected.backward(torch.tensor(sample(*result.shape)))
    usual = np.isfinite(x).all(axis=1)
    close(ours.grad[usual], theirs.grad.numpy()[usual])


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_awkward_inputs_give_the_cpus_results_on_a_gpu(name, kind, cuda):
    def compute(device):
        seed(0)
        function = LAYERS[name][0]("float64").to(device) if name in LAYERS else FUNCTIONS[name][0]
        with devices.activate(device):
            x = parameter(devices.to_device(np.repeat(INPUTS[kind], 2, axis=1), device)[:, ::2])
        result = function(x)
        result.backward(sample(*result.shape))
        return [result.data, x.grad]

    assert_alike(compute, "float64", cuda)


@pytest.mark.parametrize(
    "loss",
    [nn.mse_loss, nn.l1_loss, nn.binary_cross_entropy, nn.binary_cross_entropy_with_logits, nn.cross_entropy],
)
def test_an_empty_batch_costs_nothing(loss):
    x = parameter(np.zeros((0, 4)))
    (total := loss(x, np.zeros((0, 4)))).backward()
    assert total.item() == 0 and x.grad.shape == (0, 4)


def test_binary_cross_entropy_takes_strided_probabilities_and_passes_nan_on():
    chances = np.array([[0.0, 1.0, 0.3], [np.nan, 0.5, 0.9]]).T
    losses = nn.binary_cross_entropy(chances, np.ones((3, 2)), reduction="none")
    np.testing.assert_allclose(losses, [[100, np.nan], [0, np.log(2)], -np.log([0.3, 0.9])])


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_dropout_mask_is_the_uniform_draw_in_any_memory_order(order):
    expected = 2 * (init.Uniform().generate((37, 3, 5), rng=4) >= 0.5).astype("f")
    assert_same_bits(np.ascontiguousarray(nn.dropout(np.ones((37, 3, 5), "f", order), rng=4)), expected)


def test_images_keep_the_batch_last_in_memory():
    x = parameter(sample(3, 5, 5, 8).astype("f").transpose(3, 0, 1, 2))
    assert nn.Sequential(nn.BatchNorm(3), nn.ReLU(), nn.Dropout())(x).data.strides == x.data.strides


@pytest.mark.parametrize("function", [nn.relu, nn.softmax, nn.dropout])
def test_an_input_that_no_rule_reads_is_let_go(function):
    hidden = parameter(sample(100, 100)) * 2
    watched, result = weakref.ref(hidden.data), function(hidden)
    del hidden
    assert watched() is None and result.requires_grad


def test_no_result_depends_on_the_thread_count(monkeypatch):
    found = []
    for count in 1, 3:
        monkeypatch.setattr("nnparams.threads.count", lambda count=count: count)
        x = parameter(sample(600, 500).astype("f"))
        model = nn.Sequential(
            nn.Linear(500, 500, rng=0), nn.LayerNorm(500), nn.GELU(), nn.Dropout(rng=0), nn.BatchNorm(500)
        )
        nn.cross_entropy(model(x), np.arange(600) % 500).backward()
        found.append([weight.grad for weight in (x, *model.parameters())])
    for pair in zip(*found, strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("dtype", [">f2", ">f4", ">f8"])
def test_data_in_the_other_byte_order_is_read(dtype):
    assert_same_bits(nn.relu(np.array([-1, 2], dtype)), np.array([0, 2], dtype[1:]))
