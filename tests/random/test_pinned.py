"""Pinned outputs. A failure here means that users' weights have changed: mend the code, not the pins."""

import hashlib
import json
import math
import platform

import numpy as np
import pytest

from nnparams import Generator, Key, init
from tests.support import DTYPES, ROOT, run_python

PINS = json.loads((ROOT / "tests" / "fixtures" / "stream.json").read_text())
EXACT = [
    init.Uniform(),
    init.Uniform(low=-(2.0**-60), high=2.0**-23),
    init.Normal(),
    init.Normal(mean=2.0**-60, std=1e-6),
    init.TruncatedNormal(),
    init.TruncatedNormal(std=0.02, cutoff=(-1, 4)),
    init.TruncatedNormal(mean=-3, cutoff=(6.7, math.inf)),
    init.LecunUniform(),
    init.LecunNormal(),
    init.GlorotUniform(gain=1.3),
    init.GlorotNormal(),
    init.HeUniform(),
    init.HeNormal(mode="fan_out"),
    init.VarianceScaling(scale=0.3, mode="fan_geo_avg", distribution="truncated_normal"),
    init.Sparse(sparsity=0.3),
]


def checksum(initializer, dtype):
    drawn = initializer.generate((301, 203), dtype=dtype, rng=Key(Generator(2027))["layer.0"])
    return hashlib.sha256(drawn.tobytes()).hexdigest()[:16]


def checksums(dtypes=DTYPES):
    return {
        f"{initializer!r} {dtype}": checksum(initializer, dtype) for initializer in EXACT for dtype in dtypes
    }


def orthogonal_samples(dtype):
    return {
        "Orthogonal": init.Orthogonal().generate((70, 90), dtype=dtype, rng=2027)[::23, ::29],
        "DeltaOrthogonal": init.DeltaOrthogonal().generate((5, 3, 3, 3), dtype=dtype, rng=2027)[..., 1, 1],
    }


def test_every_random_initializer_is_pinned():
    kinds = {kind for kind in init.config.registered.values() if kind.__module__.startswith("nnparams.init")}
    assert {kind for kind in kinds if kind.random} == {
        *map(type, EXACT),
        init.Orthogonal,
        init.DeltaOrthogonal,
    }


def test_the_bits_are_the_released_ones():
    assert checksums() == PINS["checksums"]


@pytest.mark.parametrize(("dtype", "tolerance"), [*zip(DTYPES, [5e-4, 4e-3, 2e-6, 1e-13], strict=True)])
def test_orthogonal_matrices_are_the_released_ones(dtype, tolerance):
    for name, drawn in orthogonal_samples(dtype).items():
        np.testing.assert_allclose(drawn.astype(float), PINS[name], rtol=0, atol=tolerance)


@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_an_older_cpu_gives_the_same_bits(cpu):
    if cpu == "haswell" and platform.machine() != "x86_64":
        pytest.skip("needs x86")
    code = "from tests.random.test_pinned import *; print(checksums() == PINS['checksums'])"
    assert run_python(code, NUMBA_CPU_NAME=cpu) == "True"


def test_flush_to_zero_changes_nothing():
    code = """
        import torch
        from tests.random.test_pinned import *
        tiny = [
            init.Normal(std=2.0**-60),
            init.Uniform(low=-(2.0**-59), high=0),
            init.TruncatedNormal(cutoff=2.0**-60),
            init.TruncatedNormal(std=2.0**-60, cutoff=(0, 13.2)),
        ]
        assert torch.set_flush_denormal(True)
        flushed = [checksum(initializer, dtype) for initializer in tiny for dtype in DTYPES[1:]]
        print(checksums() == PINS["checksums"])
        torch.set_flush_denormal(False)
        fresh = [init.get(initializer.to_config()) for initializer in tiny]
        print(flushed == [checksum(initializer, dtype) for initializer in fresh for dtype in DTYPES[1:]])
    """
    assert run_python(code).split() == ["True", "True"]
