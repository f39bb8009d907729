import numpy as np
import pytest
import torch

from nnparams import Variable, init, nn, no_grad, zeros
from nnparams.interop.torch import initialize
from nnparams.nn import recurrence
from tests.nn.cases import assert_same_state, close, copy_into, sample
from tests.nn.twins import assert_agrees, leaves
from tests.support import traced_memory

DEEP = {"num_layers": 2, "bidirectional": True}
CASES = {
    "plain": ("LSTM", {}, (4, 2, 3), False),
    "long": ("LSTM", {}, (17, 1, 3), True),
    "deep": ("LSTM", DEEP | {"batch_first": True}, (2, 3, 3), True),
    "projected": ("LSTM", DEEP | {"proj_size": 2}, (3, 2, 3), True),
    "unbatched": ("LSTM", {"bias": False, "batch_first": True}, (1, 3), True),
    "gru": ("GRU", {}, (4, 2, 3), False),
    "deep gru": ("GRU", DEEP | {"batch_first": True}, (2, 3, 3), True),
    "unbatched gru": ("GRU", {"bias": False}, (3, 3), True),
}
KINDS = pytest.mark.parametrize("kind", ["LSTM", "GRU"])


def pair(kind, *sizes, device=None, **options):
    layer = getattr(nn, kind)(*sizes, **options, dtype="float64", device=device)
    return layer, copy_into(getattr(torch.nn, kind)(*sizes, **options).double(), layer)


def check(case, device):
    kind, options, shape, has_state = CASES[case]
    layer, twin = pair(kind, 3, 19, device=device, **options)
    inputs = [sample(*shape)]
    if has_state:
        finals = leaves(twin(torch.tensor(inputs[0]))[1])
        inputs += [sample(*final.shape, seed=seed) for seed, final in enumerate(finals, 1)]

    def calling(model):
        return lambda x, *state: model(x, state if len(state) == 2 else state[0] if state else None)

    assert_agrees(calling(layer), calling(twin), inputs, layer.parameters(), twin.parameters(), device)


@pytest.mark.parametrize("fewest_rows", [512, 2])
@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_pytorch_to_second_order(case, fewest_rows, monkeypatch):
    monkeypatch.setattr(recurrence, "_FEWEST_ROWS", fewest_rows)
    check(case, "cpu")


@pytest.mark.parametrize("case", ["projected", "gru"])
def test_it_agrees_with_pytorch_on_a_gpu(case, cuda):
    check(case, cuda)


@KINDS
@pytest.mark.parametrize("rules", [None, {"weight_hh*": "orthogonal", "weight_ih*": "glorot_uniform"}])
def test_equal_names_give_equal_weights(kind, rules):
    given = {"recurrent_init": "orthogonal", "weight_init": init.GlorotUniform()} if rules else {}
    twin = getattr(torch.nn, kind)(3, 4, **DEEP)
    initialize(twin, rules, rng=5)
    expected = {name: tensor.numpy() for name, tensor in twin.state_dict().items()}
    assert_same_state(getattr(nn, kind)(3, 4, **DEEP, **given, rng=5).state_dict(), expected)


@KINDS
def test_infinities_and_nan_stay_in_their_own_sample(kind):
    layer, twin = pair(kind, 1, 5)
    x = sample(3, 4, 2)[:, :, ::2]
    x[1, :3, 0] = np.inf, -np.inf, np.nan
    output = layer(x)[0].data
    close(output, twin(torch.tensor(x))[0])
    assert np.isnan(output[1:, 2]).all() and np.isfinite(output[:, [0, 1, 3]]).all()


@KINDS
def test_an_empty_batch_gives_zero_gradients(kind):
    layer = getattr(nn, kind)(3, 4, **DEEP)
    output, _ = layer(np.zeros((2, 0, 3)))
    assert output.shape == (2, 0, 8)
    output.sum().backward()
    assert not any(parameter.grad.any() for parameter in layer.parameters())


@KINDS
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_rounded_once(kind, dtype):
    narrow, wide = getattr(nn, kind)(3, 4, 2, dtype=dtype), getattr(nn, kind)(3, 4, 2)
    wide.load_state_dict(narrow.state_dict())
    x = sample(5, 2, 3).astype(narrow.weight_ih_l0.dtype)
    for actual, expected in zip(leaves(narrow(x)), leaves(wide(x)), strict=True):
        assert actual.dtype == x.dtype and (actual.data == expected.data.astype(x.dtype)).all()
    narrow(x)[0].sum().backward()
    assert all(parameter.grad.dtype == x.dtype for parameter in narrow.parameters())


def test_dropout_comes_between_layers_in_training_only():
    layer, twin = pair("LSTM", 3, 4, 2, dropout=1.0)
    x = sample(3, 2, 3)
    close(layer(x)[0].data, twin(torch.tensor(x))[0])
    close(layer.eval()(x)[0].data, twin.eval()(torch.tensor(x))[0])


def test_the_two_biases_do_not_share_a_gradient():
    layer = nn.LSTM(3, 4)
    layer(sample(2, 1, 3))[0].sum().backward()
    assert not np.shares_memory(layer.bias_ih_l0.grad, layer.bias_hh_l0.grad)


def test_a_sequence_keeps_six_values_for_each_unit_and_step():
    layer, x = nn.LSTM(8, 64), Variable(np.zeros((200, 16, 8), "f"))
    layer(x)
    with traced_memory() as memory:
        output, _ = layer(x)
    assert memory.held < 6.2 * output.data.nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.GRU(3, 4, proj_size=2), "proj_size=2 is only for an LSTM"),
        (lambda: nn.LSTM(3, 4, proj_size=4), "proj_size=4 is not below"),
        (lambda: nn.LSTM(3, 4)(np.zeros((2, 1, 4))), r"give it \(time, batch, 3\)"),
        (lambda: nn.LSTM(3, 4)(np.zeros((0, 1, 3))), "no time steps"),
        (lambda: nn.LSTM(3, 4)(np.zeros((2, 1, 3)), np.zeros((2, 1, 1, 4))), r"pass \(h_0, c_0\)"),
        (lambda: nn.GRU(3, 4)(np.zeros((2, 5, 3)), np.zeros((5, 4))), r"h_0 has shape \(5, 4\)"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_replaced_parameter_of_another_shape_is_refused():
    layer = nn.LSTM(3, 4)
    layer.bias_hh_l0 = zeros(4)
    with pytest.raises(ValueError, match=r"bias_hh_l0 has shape \(4,\); give it \(16,\)"):
        layer(np.zeros((2, 3)))


def test_only_an_overwritten_weight_of_its_own_stops_the_backward_pass():
    layer, other, x = nn.LSTM(3, 4), zeros(2), sample(2, 3)
    first, second = layer(x)[0].sum(), layer(x)[0].sum()
    with no_grad():
        other += 1
    first.backward()
    with no_grad():
        layer.weight_hh_l0 *= 2
    with pytest.raises(RuntimeError, match="recurrence"):
        second.backward()
