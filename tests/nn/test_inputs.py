import numpy as np
import pytest

import nnparams
from nnparams import devices, nn, parameter
from tests.nn.cases import close, sample
from tests.support import assert_same_bits


def test_a_wrong_width_names_the_layer_and_both_shapes():
    model = nn.Sequential({"head": nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 2))})
    with pytest.raises(ValueError, match=r"layer 'head.1', Linear\(5, 2\): .*\(7, 4\).*\(2, 5\)"):
        model(sample(7, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3)(sample(2, 8, 8, 3)), r"Conv2d.*\(2, 8, 8, 3\).*\(4, 3, 3, 3\)"),
        (lambda: nn.Conv2d(1, 4, 5)(sample(2, 1, 3, 8)), "too small"),
        (lambda: nn.MaxPool2d(2)(sample(8, 8)), "batch, channels"),
        (lambda: nn.LayerNorm(4)(sample(4, 1)), r"LayerNorm.*\(4, 1\).*\(4,\)"),
        (lambda: nn.BatchNorm(4)(sample(4, 1)), r"BatchNorm.*\(4, 1\).*\(4,\)"),
        (lambda: nn.BatchNorm(4)(sample(1, 4)), "larger batch"),
        (lambda: nn.PReLU(4)(sample(4, 1)), r"PReLU.*\(4, 1\)"),
        (lambda: nn.Embedding(4, 2)([1, 4]), r"Embedding\(4, 2\).* 4, which is out of range"),
        (lambda: nn.Embedding(4, 2)([-1]), "-1, which is out of range"),
        (lambda: nn.Embedding(4, 2)([1.5]), "pass integers"),
        (lambda: nn.Embedding(4, 2, padding_idx=4), "padding_idx=4"),
        (lambda: nn.cross_entropy(sample(2, 3), [0, 3]), "target holds 3"),
        (lambda: nn.cross_entropy(sample(2, 3), [0, -1]), "target holds -1"),
        (lambda: nn.cross_entropy(sample(2, 3), [[0], [1]]), r"labels of shape \(2,\)"),
        (lambda: nn.cross_entropy(sample(2, 1), [[3], [7]]), "one class"),
        (lambda: nn.cross_entropy(sample(2, 1), [[0.0], [1.0]]), "with_logits"),
        (lambda: nn.cross_entropy(sample(1, 3), [[0, 2, 1]]), r"holds 2.*labels need the shape \(1,\)"),
        (lambda: nn.mse_loss(sample(3, 1), sample(3)), r"\(3,\).*\(3, 1\)"),
        (lambda: nn.mse_loss(sample(3), sample(3), reduction="average"), "reduction='average'"),
        (lambda: nn.binary_cross_entropy([2.0], [1]), "with_logits"),
        (lambda: nn.binary_cross_entropy_with_logits([2.0], [-1]), "target holds -1"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups=2"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), "stride=2"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), "kernel_size"),
        (lambda: nn.MaxPool2d(2, padding=2), "padding=2"),
        (lambda: nn.Linear(3.0, 4), "in_features=3.0"),
        (lambda: nn.Linear(3, 4, "he_normal"), "bias='he_normal'"),
        (lambda: nn.Linear(3, 4, weight_init="he_nromal"), "did you mean"),
        (lambda: nn.Dropout(50), "p=50"),
        (lambda: nn.Sequential(nn.ReLU), r"write ReLU\("),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("x", [[[1, 2]], np.uint8([[1, 2]]), np.float64([[1, 2]]), parameter([[1.0, 2.0]])])
def test_data_takes_the_layers_dtype(x):
    layer = nn.Linear(np.int64(2), 3)
    assert_same_bits(layer(x).data, layer(np.float32([[1, 2]])).data)
    assert nn.mse_loss(layer(x), np.zeros((1, 3))).dtype == np.float32


def test_host_data_goes_to_the_layers_device(cuda):
    layer = nn.Linear(2, 3, device=cuda, rng=1)
    close(layer(sample(4, 2)).data, nn.Linear(2, 3, rng=1)(sample(4, 2)).data, 1e-6)


def test_an_empty_batch_passes():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2, 3))
    loss = nn.cross_entropy(model(np.zeros((0, 1, 4, 4))), [])
    loss.backward()
    assert loss.item() == 0 and not model[0].weight.grad.any()


def test_a_batch_of_ignored_labels_costs_nothing():
    logits = parameter(sample(2, 3))
    loss = nn.cross_entropy(logits, [-100, -100])
    loss.backward()
    assert loss.item() == 0 and not logits.grad.any()


def test_one_hot_integers_equal_labels():
    logits = sample(2, 3)
    close(nn.cross_entropy(logits, [[0, 0, 1], [1, 0, 0]]), nn.cross_entropy(logits, [2, 0]))


def test_labels_may_be_reused_before_the_backward_pass():
    logits, labels = parameter(np.zeros((1, 2))), np.array([0])
    loss = nn.cross_entropy(logits, labels)
    labels[0] = 1
    loss.backward()
    assert logits.grad.tolist() == [[-0.5, 0.5]]


def test_a_bfloat16_bias_sums_its_gradient_in_float32():
    layer = nn.Linear(1, 1, dtype="bfloat16")
    layer(np.ones((4096, 1))).sum().backward()
    assert layer.bias.grad[0] == 4096


def test_dropout_keeps_the_mean_and_masks_the_gradient():
    x, layer = parameter(np.ones(100_000, np.float32)), nn.Dropout(0.2)
    y = layer(x)
    y.sum().backward()
    assert set(y.data.tolist()) == {0, 1.25} and abs(y.data.mean() - 1) < 0.01
    assert_same_bits(x.grad, y.data)
    assert (layer(x) != y).any()
    assert layer.eval()(y) is y and not np.shares_memory(layer(x).data, x.data)
    assert not nn.dropout(x, 1).data.any()


def test_dropout_masks_are_the_same_on_any_device(cuda):
    masks = []
    for device in ("cpu", cuda):
        nnparams.seed(5)
        masks.append(nn.dropout(devices.to_device(np.ones((9, 7), np.float32), device)))
    assert_same_bits(*masks)


def test_a_seeded_dropout_layer_repeats_a_sequence_and_not_a_mask():
    first, second = (
        [layer(np.ones(64)) for _ in range(2)] for layer in (nn.Dropout(rng=1), nn.Dropout(rng=1))
    )
    assert np.array_equal(first, second) and not np.array_equal(*first)


def test_relu_of_a_large_strided_array():
    x = np.random.default_rng(0).normal(size=(300, 200)).T[::2]
    np.testing.assert_array_equal(nn.relu(x), np.where(x > 0, x, 0))


def test_a_model_split_over_two_gpus_trains_as_on_the_cpu(two_gpus):
    def gradients(first, second):
        nnparams.seed(0)
        model = nn.Sequential(
            nn.Conv2d(2, 3, 2, padding=1, device=first),
            nn.MaxPool2d(2),
            nn.Conv2d(3, 2, 2, device=second),
            nn.BatchNorm(2, affine=False, device=first),
            nn.Flatten(),
            nn.Linear(2, 3, device=second),
        )
        nn.cross_entropy(model(sample(4, 2, 4, 4)), [0, 1, 2, 0]).backward()
        return [weight.grad for weight in model.parameters()]

    for got, wanted in zip(gradients(*two_gpus), gradients("cpu", "cpu"), strict=True):
        close(got, wanted, 1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row", [[-np.inf, -np.inf], [np.nan, 0], [0, np.inf], [-np.inf, 0]])
def test_an_ignored_row_gets_no_gradient_whatever_it_holds(row):
    logits = parameter(np.array([[0, 0], row]))
    loss = nn.cross_entropy(logits, [1, -100])
    loss.backward()
    close(loss.data, np.log(2))
    assert logits.grad.tolist() == [[0.5, -0.5], [0, 0]]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("layer", "x", "gradient"),
    [
        (nn.ReLU(), [-1.0, 4], [0, 0.25]),
        (nn.ThresholdReLU(), [0.5, 4], [0, 0.25]),
        (nn.Dropout(1), [1.0, 4], [0, 0]),
        (nn.MaxPool2d((1, 2)), [[[-1.0, 0]]], [[[0, np.inf]]]),
    ],
)
def test_what_a_layer_drops_gets_no_gradient_even_from_an_infinite_one(layer, x, gradient):
    x = parameter(np.array(x))
    np.sqrt(layer(x)).sum().backward()
    assert x.grad.tolist() == gradient


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_padding_row_gets_no_gradient_even_from_an_infinite_one():
    table = nn.Embedding(2, 1, padding_idx=0, weight_init=4)
    np.sqrt(table([0, 1])).sum().backward()
    assert table.weight.grad.tolist() == [[0], [0.25]]
