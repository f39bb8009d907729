"""What the adapters' tests share."""

import re
from pathlib import Path

import torch
from scipy.stats import ks_2samp

from nnparams import dtypes


def host(tensor):
    """A tensor's values as a NumPy array of the same dtype, by a route that the adapter does not use."""
    dtype = dtypes.resolve(str(tensor.dtype).removeprefix("torch."))
    return tensor.detach().cpu().to(torch.float64).numpy().astype(dtype)


def assert_same_state(actual, expected):
    assert list(actual) == list(expected)
    for name in actual:
        assert torch.equal(actual[name], expected[name]), name


def all_tensors(model):
    """The parameters, buffers and plain tensor attributes, by each of their names."""
    found = {}
    for path, layer in model.named_modules(remove_duplicate=False):
        for name, value in (layer._parameters | layer._buffers | vars(layer)).items():
            if isinstance(value, torch.Tensor):
                found[f"{path}.{name}".lstrip(".")] = value
    return found


def unlike_native(model, first, second):
    """The names that are not equal where two ordinary builds are, nor alike in distribution elsewhere."""
    ours, natives, others = map(all_tensors, (model, first, second))

    def ties(tensors):
        owners = {}
        return [owners.setdefault(id(tensor), name) for name, tensor in tensors.items()]

    def is_like(name):
        mine, native = ours[name].detach(), natives[name].detach()
        if (mine.shape, mine.dtype, mine.device) != (native.shape, native.dtype, native.device):
            return False
        if torch.equal(native, others[name]):
            return torch.equal(mine, native)
        samples = (each.flatten()[:: max(each.numel() // 3000, 1) | 1].double() for each in (mine, native))
        return native.numel() < 16 or ks_2samp(*samples, method="asymp").pvalue > 1e-7

    assert list(ours) == list(natives) and ties(ours) == ties(natives)
    return [name for name in natives if not is_like(name)]


def peak_memory():
    """A function that gives how far the process's memory has risen, at most, since this call. For Linux."""

    def read(field):
        return 1024 * int(re.search(field + r":\s+(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read("VmRSS")
    return lambda: read("VmHWM") - before
