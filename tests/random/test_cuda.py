"""The CUDA path: all that a CPU can check, and the CPU's bits where there is a GPU."""

import itertools
import math
import re

import numpy as np
import pytest

import nnparams
from nnparams import devices, init
from nnparams.random.kernels import program, samplers
from tests.jit.assembling import exact_ptx
from tests.support import DTYPES, assert_same_bits

KERNELS = [("words", "uint32")] + [
    (name, dtype) for name in samplers.SAMPLERS if name != "words" for dtype in DTYPES
]
LAWS = [
    init.Uniform(low=-0.3),
    init.Normal(mean=0.1, std=1e-3),
    *(init.TruncatedNormal(cutoff=cut) for cut in (2, 4, (6.7, math.inf))),
]


@pytest.mark.parametrize(("sampler", "dtype"), KERNELS)
def test_every_kernel_is_exact_ptx_with_wide_stores(tmp_path, sampler, dtype):
    code = exact_ptx(program(sampler, dtype), tmp_path)
    assert re.search(r"st\.global\.v[24]", code)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("law", LAWS, ids=repr)
def test_the_gpu_gives_the_cpus_bits(cuda, law, dtype):
    for shape, window in (
        ((1001, 33), None),
        ((40, 50, 6), np.s_[3:, 1:45, 1:]),
        ((2**25, 2**25), np.s_[-9:, 3:40]),
    ):
        drawn = law.generate(shape, dtype=dtype, device=cuda, rng=1, window=window)
        assert devices.device_of(drawn) == cuda
        assert_same_bits(drawn, law.generate(shape, dtype=dtype, rng=1, window=window))


@pytest.mark.parametrize("view", [np.s_[1:-1], np.s_[4:-3], np.s_[::-3], np.s_[5:6]], ids=str)
def test_a_gpu_view_is_filled_and_nothing_else(cuda, view):
    expected, memory = np.zeros(999, "f"), devices.to_device(np.zeros(999, "f"), cuda)
    for array in expected, memory:
        init.Normal()(array[view], rng=2)
    assert_same_bits(memory, expected)


def test_default_device_reaches_constructors_and_ends_with_its_block(cuda):
    with nnparams.default_device(cuda.upper()):
        assert nnparams.glorot_uniform(3, 4).device == nnparams.zeros(3).device == cuda
        assert nnparams.ones(3, device="cpu").device == "cpu"
    assert nnparams.glorot_uniform(3, 4).device == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize(("law", "dtype"), list(zip(LAWS, itertools.cycle(DTYPES))), ids=str)
def test_a_large_draw_on_a_side_stream_gives_the_cpus_bits(law, dtype):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        drawn = law.generate(2**26 + 3, dtype=dtype, device="cuda", rng=3).get()
    assert_same_bits(drawn, law.generate(2**26 + 3, dtype=dtype, rng=3))


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements_on_a_gpu():
    size, end = 2**31 + 5, np.s_[-1000:]
    drawn = init.Uniform().generate(size, dtype="float16", device="cuda", rng=4)
    assert_same_bits(drawn[end], init.Uniform().generate(size, dtype="float16", rng=4, window=end))
