"""A variable on a GPU is copied, changed and shown as one on the CPU is."""

import copy
import pickle

import numpy as np
import pytest

import nnparams
from tests.autodiff.test_rules import parameters
from tests.gpu.comparing import CURRENT, assert_alike, each_dtype
from tests.nn.cases import sample
from tests.support import assert_same_bits

pytestmark = pytest.mark.gpu

CLONES = {"copy": copy.copy, "deepcopy": copy.deepcopy, "pickle": lambda x: pickle.loads(pickle.dumps(x))}
STATEMENTS = [
    "w += 1", "w -= numpy.float64(0.5)", "w *= w.data", "w /= [1, 2, 4]", "w **= 2", "w -= 0.1 * w.grad",
    "w[0] = 5", "w[0] = [1, 2, 3]", "w[0] = numpy.ones(3)", "w[...] = numpy.ones((2, 3), w.dtype)",
    "w[[0], [1]] = 2", "w[w > 0] = 0", "w[0, 0] = numpy.float64(2)", "w[...] = w.detach() * 2",
    "w[0] = nnparams.ones(3).detach()",
    "repr(w), str(w), f'{w.sum():.3f}', round(w.sum()), int(w.sum()), bool(w.sum()), w.tolist()",
    "numpy.testing.assert_equal(numpy.asarray(w.detach()).shape, (2, 3))", "w = w.data * w",
    "w = w.data.T @ w", "w = w * (w.data < w)", "w = w * (w == None)", "w = w.to('cpu').to(w.device)",
]  # fmt: skip


@pytest.mark.parametrize("clone", CLONES)
def test_a_copy_stays_on_its_gpu(clone, cuda):
    for device in CURRENT, cuda:
        weight = nnparams.normal(3, dtype="bfloat16", device=device, rng=0)
        twin = CLONES[clone](weight)
        assert_same_bits(twin.data, weight.data)
        assert twin.device == device


@each_dtype
@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_statement_does_what_it_does_on_the_cpu(statement, dtype):
    def compute(device):
        (w,) = parameters([sample(2, 3)], dtype, device)
        (w * w).sum().backward()
        names = {"w": w, "numpy": np, "nnparams": nnparams}
        exec(statement, names)
        return [names["w"].data]

    assert_alike(compute, dtype, CURRENT)


def test_variables_on_two_devices_are_named(cuda):
    here = nnparams.ones(2)
    for a, b in (here, here.to(cuda)), (here.to(cuda), here):
        with pytest.raises(ValueError, match=f"multiply got values on cpu and {cuda}"):
            a * b
