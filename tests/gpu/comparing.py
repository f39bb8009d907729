"""The CPU's result is the reference for a GPU's."""

import numpy as np
import pytest

from nnparams import devices
from tests.support import DTYPES

CURRENT = "cuda:0"  # for code that does plain CuPy arithmetic, which works on no other GPU
TOLERANCE = {"float64": 1e-10, "float32": 1e-5, "float16": 2e-2, "bfloat16": 1e-1}

each_dtype = pytest.mark.parametrize("dtype", DTYPES)


def assert_close(actual, expected, dtype, device):
    assert (devices.device_of(actual), actual.shape, actual.dtype) == (device, expected.shape, expected.dtype)
    actual, expected = actual.get().astype(float), expected.astype(float)
    scale = 1 + np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, atol=TOLERANCE[dtype] * scale, rtol=0)


def assert_alike(compute, dtype, device):
    """`compute(device)` gives arrays on that device, which are close to those of `compute("cpu")`."""
    for expected, actual in zip(compute("cpu"), compute(device), strict=True):
        assert_close(actual, expected, dtype, device)
