"""Pinned outputs. A failure here means that users' weights have changed: mend the code, not the pins."""

import hashlib
import itertools
import json
import math
import platform

import numpy as np
import pytest

from nnparams import Generator, Key, init
from tests.support import DTYPES, ROOT, run_python

PINS = json.loads((ROOT / "tests" / "fixtures" / "stream.json").read_text())
LATER_PINS = json.loads((ROOT / "tests" / "fixtures" / "stream_composed.json").read_text())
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


COMPOSED = [
    0.3 * init.HeNormal(),
    init.Uniform(low=1, high=3) / -7,
    0.3 * init.TruncatedNormal(mean=1),
    0.3 * init.Sparse(sparsity=0.3),
    init.Uniform().map(np.sqrt),
    init.Blocks(*["he_normal", 0, "uniform"] * 2, 1.5),
    init.Icnr(init.HeUniform(layout="io"), 2),
]
COMPLEX = [init.Normal(mean=1), init.Uniform(), init.TruncatedNormal(), init.HeUniform(), *EXACT[-2:]]


def checksum(initializer, dtype, shape=(301, 203)):
    drawn = initializer.generate(shape, dtype=dtype, rng=Key(Generator(2027))["layer.0"])
    return hashlib.sha256(drawn.tobytes()).hexdigest()[:16]


def checksums(dtypes=DTYPES):
    return {
        f"{initializer!r} {dtype}": checksum(initializer, dtype) for initializer in EXACT for dtype in dtypes
    }


def later_checksums():
    cases = [*itertools.product(COMPOSED, DTYPES), *itertools.product(COMPLEX, ["complex64", "complex128"])]
    return {
        f"{initializer!r} {dtype}": checksum(initializer, dtype, (301, 204)) for initializer, dtype in cases
    }


def later_samples():
    unitary = init.Orthogonal().generate((70, 90), dtype="complex128", rng=2027)
    return {
        "unitary": unitary[::23, ::29].copy().view(float),
        "grouped": init.Orthogonal(groups=3).generate((12, 5), dtype="float64", rng=2027)[::3],
    }


def orthogonal_samples(dtype):
    return {
        "Orthogonal": init.Orthogonal().generate((70, 90), dtype=dtype, rng=2027)[::23, ::29],
        "DeltaOrthogonal": init.DeltaOrthogonal().generate((5, 3, 3, 3), dtype=dtype, rng=2027)[..., 1, 1],
    }


def test_every_random_initializer_is_pinned():
    kinds = {kind for kind in init.config.registered.values() if kind.__module__.startswith("nnparams.init")}
    assert {kind for kind in kinds if kind.random} == {
        *map(type, EXACT + COMPOSED),
        init.Orthogonal,
        init.DeltaOrthogonal,
    }


def test_the_bits_are_the_released_ones():
    assert checksums() == PINS["checksums"]


def test_composed_and_complex_draws_are_the_released_ones():
    assert later_checksums() == LATER_PINS["checksums"]
    for name, drawn in later_samples().items():
        np.testing.assert_allclose(drawn, LATER_PINS[name], rtol=0, atol=1e-13)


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
