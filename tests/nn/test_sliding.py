"""Convolution and pooling, by each of the ways that their shapes select."""

import numpy as np
import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from nnparams import devices, nn, parameter, threads
from nnparams.nn.sliding import products
from nnparams.nn.sliding.windows import as_rows
from tests.nn.cases import close, copy_into, sample
from tests.support import assert_same_bits, traced_memory


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def agree(name, x, *args, device="cpu", dtype="float64", tolerance=1e-9):
    """The result, the gradients, and the gradients of their squares."""
    kind = getattr(nn, name)
    layer = kind(*args, **({"dtype": dtype, "device": device, "rng": 0} if "Conv" in name else {}))
    twin = copy_into(getattr(torch.nn, name)(*args).double(), layer)
    ours = [parameter(devices.to_device(x.astype(dtype), device)), *layer.parameters()]
    theirs = [torch.tensor(x, requires_grad=True), *twin.parameters()]
    result, expected = layer(ours[0]), twin(theirs[0])
    close(result.data, expected, tolerance)
    (result**3).mean().backward(create_graph=True)
    slopes, wanted = (
        [v.grad for v in ours],
        torch.autograd.grad((expected**3).mean(), theirs, create_graph=True),
    )
    for variable in ours:
        variable.grad = None
    for all_slopes in slopes, wanted:
        sum((slope**2).sum() for slope in all_slopes).backward()
    for slope, other, variable, tensor in zip(slopes, wanted, ours, theirs, strict=True):
        close(slope.data, other, tolerance)
        close(variable.grad, tensor.grad, tolerance)


@settings(max_examples=60)
@given(
    st.booleans(),
    st.sampled_from([1, 3, 8, 9, 16]),
    st.sampled_from([(1, 1), (1, 2), (3, 7), (6, 5), (10, 19)]),
    st.integers(1, 2),
    pairs(1, 3),
    st.one_of(st.just((1, 1)), pairs(1, 3)),
    pairs(0, 2),
    pairs(1, 2),
)
@example(False, 16, (10, 19), 2, (3, 3), (2, 2), (1, 1), (1, 1))
@example(True, 9, (10, 19), 2, (3, 2), (1, 1), (1, 2), (1, 2))
def test_convolutions(transposed, batch, channels, groups, size, stride, padding, dilation):
    inputs, outputs = (groups * count for count in channels)
    x, common = sample(batch, inputs, 5, 31), (inputs, outputs, size, stride, padding)
    if transposed:
        agree("ConvTranspose2d", x, *common, (stride[0] - 1, 0), groups, True, dilation)
    else:
        agree("Conv2d", x, *common, dilation, groups)


@given(st.sampled_from([1, 5, 16]), pairs(1, 3), pairs(1, 3), pairs(0, 1), st.booleans(), st.booleans())
def test_pools(batch, size, stride, padding, ceil_mode, count_include_pad):
    assume(all(2 * pixels <= taps for pixels, taps in zip(padding, size, strict=True)))
    x = np.round(sample(batch, 2, 6, 19))
    agree("MaxPool2d", x, size, stride, padding, (2, 1))
    agree("AvgPool2d", x, size, stride, padding, ceil_mode, count_include_pad)


CASES = [
    ("Conv2d", sample(16, 3, 4, 6), 3, 8, 3, 1, 1),
    ("Conv2d", sample(2, 2, 6, 8)[:, :, ::-1, ::2].copy("F"), 2, 2, 3, 2, 1, 1, 2),
    ("Conv1d", sample(2, 4, 9), 4, 6, 3, 2, 1),
    ("ConvTranspose2d", sample(2, 4, 3, 3), 4, 3, 3, 2, 1, 1),
    ("MaxPool2d", sample(2, 2, 5, 5), 3, 2, 1),
    ("AvgPool2d", sample(2, 5, 5), 3, 2, 1, True, False),
]


@pytest.mark.parametrize("case", CASES)
def test_float32_in_small_bands(case, monkeypatch):
    monkeypatch.setattr(products, "_BAND_BYTES_ON_CPU", 300)
    agree(*case, dtype="float32", tolerance=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_on_a_gpu(case, cuda, monkeypatch):
    monkeypatch.setattr(products, "_BAND_BYTES_ON_GPU", 600)
    agree(*case, device=cuda)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("batch", [0, 1, 16])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("MaxPool2d", (2,)),
        ("AvgPool2d", (3, 2, 1)),
        ("Conv2d", (3, 4, 3, 1, 1)),
        ("Conv2d", (3, 3, 3, 2, 1, 1, 3)),
        ("ConvTranspose2d", (3, 4, 2, 2)),
    ],
)
def test_infinities_and_nan_in_a_strided_or_empty_batch(name, args, batch):
    x = sample(batch, 3, 6, 12)[..., ::2]
    x[:, 0, 0, :2], x[:, 1, :2, 4:], x[:, 2, 5, 5] = np.nan, -np.inf, np.inf
    layer = getattr(nn, name)(*args, **({"dtype": "float64"} if "Conv" in name else {}))
    twin = copy_into(getattr(torch.nn, name)(*args).double(), layer)
    ours, theirs = parameter(x), torch.tensor(x, requires_grad=True)
    for result in layer(ours), twin(theirs):
        result.sum().backward()
    close(layer(ours).data, twin(theirs))
    close(ours.grad, theirs.grad)


def test_results_do_not_depend_on_the_threads():
    def run(count):
        layers = nn.Conv2d(8, 16, 3, padding=1, rng=0), nn.Conv2d(16, 16, 3, groups=16, rng=0)
        model, x = nn.Sequential(*layers, nn.MaxPool2d(3, 2)), parameter(sample(16, 8, 20, 20))
        with threads.limit(count):
            (model(x) ** 2).sum().backward()
        return [variable.grad for variable in (x, *model.parameters())]

    for alone, shared in zip(run(1), run(3), strict=True):
        assert_same_bits(alone, shared)


def test_a_convolution_holds_no_patches():
    layer, x = nn.Conv2d(8, 8, 5, padding=2), parameter(sample(16, 8, 32, 32).astype("f"))
    layer(x)
    with traced_memory() as memory:
        layer(x)
    assert memory.peak < 2.5 * x.data.nbytes


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("shape", [(2, 3, 80, 81), (37, 3, 19, 17), (16, 1, 64, 64), (40_001, 1, 1, 2)])
def test_large_images_are_turned_batch_last(shape, dtype):
    images = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    expected = np.moveaxis(images, 0, -1).reshape(*shape[1:3], -1)
    np.testing.assert_array_equal(as_rows(images), expected, strict=True)
