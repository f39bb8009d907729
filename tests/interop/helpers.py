"""What the adapters' tests share."""

import torch

from nnparams import dtypes


def host(tensor):
    """A tensor's values as a NumPy array of the same dtype, by a route that the adapter does not use."""
    dtype = dtypes.resolve(str(tensor.dtype).removeprefix("torch."))
    return tensor.detach().cpu().to(torch.float64).numpy().astype(dtype)


def assert_same_state(actual, expected):
    assert list(actual) == list(expected)
    for name in actual:
        assert torch.equal(actual[name], expected[name]), name
