import autograd
import numpy as np
import pytest
import torch
from autograd.test_util import check_grads

from nnparams import Variable, devices, dtypes, nn, optim, parameter
from tests.nn.cases import FUNCTIONS, LAYERS, close, copy_into, sample

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def compare(function, twin, x, device):
    """Check the result and the input's gradient, and leave the gradients on both sides' parameters."""
    is_float = x.dtype.kind == "f"
    ours, theirs = Variable(devices.to_device(x, device), is_float), torch.tensor(x, requires_grad=is_float)
    result, expected = function(ours), twin(theirs)
    assert result.device == device
    close(result.data, expected)
    weights = sample(*result.shape, seed=3)
    result.backward(weights)
    expected.backward(torch.tensor(weights))
    if is_float:
        close(ours.grad, theirs.grad)


def train_both(name, device):
    make, make_twin, x = LAYERS[name]
    layer = make("float64").to(device)
    twin = copy_into(make_twin(), layer)
    compare(layer, twin, x, device)
    if layer.parameters():
        optimizers = optim.SGD(layer.parameters(), 0.01), torch.optim.SGD(twin.parameters(), 0.01)
        for _ in range(10):
            for ours, theirs in zip(layer.parameters(), twin.parameters(), strict=True):
                close(ours.grad, theirs.grad)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            compare(layer, twin, x, device)
    for key, array in layer.state_dict().items():
        close(array, twin.state_dict()[key])
    compare(layer.eval(), twin.eval(), x, device)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    train_both(name, "cpu")


@pytest.mark.parametrize("name", LAYERS)
def test_layer_on_a_gpu(name, cuda):
    train_both(name, cuda)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    compare(*FUNCTIONS[name], "cpu")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_on_a_gpu(name, cuda):
    compare(*FUNCTIONS[name], cuda)


def either(name, dtype):
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    make, make_twin, x = LAYERS[name]
    layer = make(dtype)
    return layer, copy_into(make_twin(), layer) if dtype == "float64" else None, x


WITH_REAL_INPUT = [name for name in LAYERS | FUNCTIONS if "embedding" not in name]


@pytest.mark.parametrize("name", WITH_REAL_INPUT)
def test_second_order_on_the_tape(name):
    function, twin, x = either(name, "float64")
    ours, theirs = parameter(x), torch.tensor(x, requires_grad=True)
    (function(ours) ** 3).sum().backward(create_graph=True)
    slope, ours.grad = ours.grad, None
    (slope**2).sum().backward()
    (slope,) = torch.autograd.grad((twin(theirs) ** 3).sum(), theirs, create_graph=True)
    (slope**2).sum().backward()
    close(ours.grad, theirs.grad, 1e-8)


@pytest.mark.parametrize("name", WITH_REAL_INPUT)
def test_autograd_grad_of_a_plain_array(name):
    function, twin, x = either(name, "float64")
    theirs = torch.tensor(x, requires_grad=True)
    (twin(theirs) ** 2).sum().backward()
    close(autograd.grad(lambda x: (function(x) ** 2).sum())(x), theirs.grad)


@pytest.mark.parametrize("name", ["linear", "conv with everything", "embedding", "layer norm", "prelu"])
def test_second_order_in_the_weight(name):
    make, _, x = LAYERS[name]
    layer = make("float64")

    def loss(weight):
        layer.weight = weight
        return nn.cross_entropy(nn.gelu(layer(x)).reshape(1, -1), [1])

    check_grads(loss, modes=["rev"], order=2)(layer.weight)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-2), ("bfloat16", 6e-2)])
@pytest.mark.parametrize("name", WITH_REAL_INPUT)
def test_narrow_dtypes_are_kept(name, dtype, tolerance):
    (narrow, _, x), (wide, _, _) = either(name, dtype), either(name, "float64")
    if name in LAYERS:
        wide.load_state_dict(narrow.state_dict())
    x = parameter(x.astype(dtypes.resolve(dtype)))
    result = narrow(x)
    result.sum().backward()
    assert result.dtype == x.grad.dtype == x.dtype
    close(result.data, wide(x.astype(np.float64)).data, tolerance)


def test_a_whole_network_trains_alike():
    def stack(nn, norm, **options):
        return nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, bias=False, **options),
            norm(4, **options),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 6, 2, **options),
            nn.GELU(),
            nn.Flatten(),
            nn.Linear(24, 3, **options),
        )

    model = stack(nn, nn.BatchNorm, dtype="float64")
    twin = copy_into(stack(torch.nn, torch.nn.BatchNorm2d).double(), model)
    x, labels = sample(8, 2, 6, 6), np.arange(8) % 3
    optimizers = optim.Adam(model.parameters(), 0.01), torch.optim.Adam(twin.parameters(), 0.01)
    for _ in range(10):
        nn.cross_entropy(model(x), labels).backward()
        torch.nn.functional.cross_entropy(twin(torch.tensor(x)), torch.tensor(labels)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    close(model.eval()(x).data, twin.eval()(torch.tensor(x)), 1e-8)


def test_the_first_of_equal_pixels_takes_the_gradient():
    compare(nn.MaxPool2d(3, 2), torch.nn.MaxPool2d(3, 2), np.round(sample(2, 2, 7, 7) / 2), "cpu")


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-7), (np.float64, 1e-15)])
def test_gelu_is_exact_to_its_dtype(dtype, tolerance):
    x = np.linspace(-50, 50, 100_001).astype(dtype)
    close(nn.gelu(x), torch.nn.functional.gelu(torch.tensor(x).double()), tolerance)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "x", "target"),
    [
        ("binary_cross_entropy", [0.0, 0.0, 1.0, 1.0], [0.0, 1.0, 0.0, 1.0]),
        ("binary_cross_entropy_with_logits", [-1e30, -1e4, 1e4, 1e30], [0.0, 1.0, 0.0, 1.0]),
        ("cross_entropy", [[1e30, -1e30, 0.0], [-np.inf, 1e4, -1e4]], [1, 2]),
    ],
)
def test_losses_stay_finite_at_the_extremes(name, x, target):
    x, target = np.array(x), np.array(target)
    twin = getattr(torch.nn.functional, name)
    ours, theirs = parameter(x), torch.tensor(x, requires_grad=True)
    loss, expected = getattr(nn, name)(ours, target), twin(theirs, torch.tensor(target))
    loss.backward()
    expected.backward()
    assert np.isfinite(loss.item()) and np.isfinite(ours.grad).all()
    close(loss.data, expected)
    close(ours.grad, theirs.grad, 1e-7)
