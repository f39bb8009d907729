"""Each layer and loss beside its PyTorch twin."""

import numpy as np
import torch
from torch.nn import functional

from nnparams import devices, nn
from tests.support import assert_same_bits


def sample(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def close(actual, expected, tolerance=1e-10):
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else expected
    actual, expected = (np.asarray(devices.to_device(x, "cpu"), np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_same_state(actual, expected):
    assert actual.keys() == expected.keys()
    for name in actual:
        assert_same_bits(actual[name], expected[name])


def copy_into(twin, model):
    state = model.state_dict()
    assert list(state) == list(twin.state_dict())
    twin.load_state_dict({name: torch.tensor(devices.to_device(x, "cpu")) for name, x in state.items()})
    return twin


def _layer(name, x, *args, twin=None, **kwargs):
    kind = getattr(nn, name)

    def ours(dtype):
        return kind(*args, **kwargs, **({"dtype": dtype} if hasattr(kind, "weight") else {}))

    return ours, lambda: getattr(torch.nn, twin or name)(*args, **kwargs).double(), x


IMAGES, ROWS, TOKENS = sample(3, 4, 7, 6), 2 * sample(5, 4), np.array([[0, 2, 2], [4, 1, 2]])
LAYERS = {
    "linear": _layer("Linear", ROWS, 4, 3),
    "linear on a stack": _layer("Linear", IMAGES, 6, 2, bias=False),
    "linear on a vector": _layer("Linear", ROWS[0], 4, 3),
    "conv": _layer("Conv2d", IMAGES, 4, 5, 3),
    "conv with everything": _layer("Conv2d", IMAGES, 4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
    "conv depthwise": _layer("Conv2d", IMAGES, 4, 4, 3, padding=1, groups=4, bias=False),
    "conv same": _layer("Conv2d", IMAGES, 4, 2, (2, 3), padding="same", dilation=(1, 2)),
    "conv on one image": _layer("Conv2d", IMAGES[0], 4, 2, 1, stride=2),
    "conv in one axis": _layer("Conv1d", IMAGES[0, :4].swapaxes(0, 1), 4, 2, 4, padding="same"),
    "conv transposed": _layer("ConvTranspose2d", IMAGES, 4, 6, 3, 2, 1, (1, 0), groups=2),
    "pool by means": _layer("AvgPool2d", IMAGES, 3, 2, 1, ceil_mode=True),
    "pool by a divisor": _layer("AvgPool2d", IMAGES, 2, divisor_override=3),
    "pool past the edge": _layer("MaxPool2d", IMAGES, 2, ceil_mode=True),
    "pool": _layer("MaxPool2d", IMAGES, 2),
    "pool with overlap": _layer("MaxPool2d", IMAGES - 3, 3, 2, 1),
    "pool dilated": _layer("MaxPool2d", IMAGES, 2, (1, 3), dilation=2),
    "flatten": _layer("Flatten", IMAGES),
    "flatten the middle": _layer("Flatten", IMAGES, 1, 2),
    "embedding": _layer("Embedding", TOKENS, 5, 3),
    "embedding with padding": _layer("Embedding", TOKENS, 5, 3, padding_idx=-3),
    "layer norm": _layer("LayerNorm", ROWS, 4),
    "layer norm on two axes": _layer("LayerNorm", IMAGES, [7, 6], bias=False),
    "layer norm bare": _layer("LayerNorm", ROWS, 4, elementwise_affine=False),
    "rms norm": _layer("RMSNorm", IMAGES, [7, 6]),
    "rms norm bare": _layer("RMSNorm", ROWS, 4, 0.1, elementwise_affine=False),
    "group norm": _layer("GroupNorm", IMAGES, 2, 4),
    "group norm bare": _layer("GroupNorm", ROWS, 1, 4, affine=False),
    "batch norm": _layer("BatchNorm", ROWS, 4, twin="BatchNorm1d"),
    "batch norm on images": _layer("BatchNorm", IMAGES, 4, momentum=None, twin="BatchNorm2d"),
    "batch norm bare": _layer("BatchNorm", IMAGES[:, :, 0], 4, affine=False, twin="BatchNorm1d"),
    "prelu": _layer("PReLU", ROWS),
    "prelu by channel": _layer("PReLU", IMAGES, 4, 0.1),
    "leaky relu": _layer("LeakyReLU", ROWS, 0.2),
    "elu": _layer("ELU", ROWS, 1.5),
    "gelu by tanh": _layer("GELU", ROWS, "tanh"),
    "threshold": (lambda dtype: nn.ThresholdReLU(0.5), lambda: torch.nn.Threshold(0.5, 0), ROWS),
    **{name.lower(): _layer(name, ROWS) for name in ("Sigmoid", "Tanh", "ReLU", "GELU", "SiLU")},
}


def _loss(name, x, target, **kwargs):
    return (
        lambda x: getattr(nn, name)(x, target, **kwargs),
        lambda x: getattr(functional, name)(x, torch.tensor(target), **kwargs),
        x,
    )


CHANCES = np.random.default_rng(1).uniform(0.1, 0.9, (2, 5, 4))
LABELS, PIXELS = np.array([0, 3, 1, 1, 2]), np.random.default_rng(2).integers(4, size=(3, 7, 6))
FUNCTIONS = {
    "mse": _loss("mse_loss", ROWS, CHANCES[0]),
    "mse summed": _loss("mse_loss", ROWS, CHANCES[0], reduction="sum"),
    "l1": _loss("l1_loss", ROWS, CHANCES[0]),
    "binary": _loss("binary_cross_entropy", *CHANCES),
    "binary from logits": _loss("binary_cross_entropy_with_logits", ROWS, CHANCES[0], reduction="none"),
    "cross entropy": _loss("cross_entropy", ROWS, LABELS),
    "cross entropy smoothed": _loss("cross_entropy", IMAGES, PIXELS, ignore_index=2, label_smoothing=0.2),
    "cross entropy of smoothed chances": _loss("cross_entropy", ROWS, CHANCES[0], label_smoothing=0.2),
    "cross entropy of one": _loss("cross_entropy", ROWS[0], 2),
    "cross entropy ignoring": _loss("cross_entropy", ROWS, np.array([0, -100, 1, 3, -100])),
    "cross entropy by pixel": _loss("cross_entropy", IMAGES, PIXELS, ignore_index=2, reduction="none"),
    "cross entropy with chances": _loss("cross_entropy", ROWS, CHANCES[0]),
    "cross entropy on the last axis": (
        lambda x: nn.cross_entropy(x, PIXELS, axis=-1),
        lambda x: functional.cross_entropy(x.movedim(-1, 1), torch.tensor(PIXELS)),
        sample(3, 7, 6, 4),
    ),
    "softmax": (nn.softmax, lambda x: x.softmax(-1), ROWS),
    "log softmax": (lambda x: nn.log_softmax(x, axis=1), lambda x: x.log_softmax(1), IMAGES),
    "logsumexp": (lambda x: nn.logsumexp(x, 0), lambda x: x.logsumexp(0), ROWS),
}
