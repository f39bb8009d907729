"""Each row of docs/porting.md, read from the page, against the library that it speaks of."""

import re

import numpy as np
import pytest

import nnparams
from nnparams.compat import arrayfire, mindspore
from tests.compat import peers
from tests.compat.same_law import assert_same_law
from tests.support import ROOT

MATRIX, SQUARE = (160, 250), (200, 200)
KERNEL_LAST, KERNEL_FIRST = (80, 56, 3, 3), (3, 3, 56, 80)


def run_arrayfire(call, shape):
    return eval(call, vars(arrayfire) | {"shape": shape}).data


def run_mindspore(call, shape):
    return mindspore.initializer(eval(call, vars(mindspore).copy()), shape).data


def run_chainer(call, shape):
    initializers = peers.chainer().initializers
    np.random.seed(0)
    return initializers.generate_array(eval(call, vars(initializers).copy()), shape, np)


def run_pytorch(call, shape):
    import torch

    torch.manual_seed(0)
    return eval(call, vars(torch.nn.init) | {"w": torch.empty(shape)}).numpy()


def run_jax(call, shape):
    import jax

    return eval(call, vars(jax.nn.initializers).copy())(jax.random.key(0), shape, np.float32)


def run_keras(call, shape):
    keras = peers.keras()
    keras.utils.set_random_seed(0)
    return eval(call, vars(keras.initializers).copy())(shape)


# ArrayFire-ML and MindSpore are not installed: their dialects stand in, and are tested by formula.
LIBRARIES = {
    "ArrayFire": (run_arrayfire, [MATRIX]),
    "Chainer": (run_chainer, [MATRIX, SQUARE, KERNEL_LAST]),
    "MindSpore": (run_mindspore, [MATRIX, KERNEL_LAST]),
    "PyTorch": (run_pytorch, [MATRIX, KERNEL_LAST]),
    "JAX": (run_jax, [MATRIX, KERNEL_FIRST]),
    "Keras": (run_keras, [MATRIX, KERNEL_FIRST]),
}


def rows():
    sections = re.split(r"^## (.*)\n", (ROOT / "docs" / "porting.md").read_text(), flags=re.MULTILINE)
    for library, text in zip(sections[1::2], sections[2::2], strict=True):
        lines = re.findall(r"^\|.*", text, flags=re.MULTILINE)
        for line in lines[2:]:
            theirs, ours = (re.findall(r"`(.*?)`", cell) for cell in line.strip("|").split("|"))
            assert theirs and len(ours) == 1, line
            yield from ((library, call, *ours) for call in theirs)


ROWS = list(rows())


def test_every_library_has_a_table():
    assert {library for library, _, _ in ROWS} == LIBRARIES.keys()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("library", "theirs", "ours"), ROWS, ids=[" ".join(row[:2]) for row in ROWS])
def test_a_row_has_the_same_law(library, theirs, ours):
    run, shapes = LIBRARIES[library]
    shapes = [(8, 8, 2, 2)] if theirs.endswith("Filter()") else shapes
    compared = 0
    for shape in shapes:
        nnparams.seed(1)
        try:
            expected = run(theirs, shape)
        except ValueError:  # it is only for matrices, or only for kernels
            continue
        assert_same_law(eval(ours, vars(nnparams) | {"shape": shape}).data, expected)
        compared += 1
    assert compared


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("he_normal(shape)", "variance_scaling(shape, scale=2, distribution='truncated_normal')"),
        ("he_normal(shape)", "he_normal(shape, layout='...io')"),
        ("he_normal(shape)", "he_normal(shape, gain=1.04)"),
        ("he_normal(shape)", "he_uniform(shape)"),
        ("orthogonal(shape)", "lecun_normal(shape)"),
        ("sparse(shape, sparsity=0.5)", "sparse(shape, sparsity=0.52)"),
        ("identity(shape)", "identity(shape, gain=2)"),
    ],
)
def test_the_comparison_can_fail(right, wrong):
    nnparams.seed(1)
    draws = [eval(call, vars(nnparams) | {"shape": MATRIX}).data for call in (right, wrong)]
    with pytest.raises(AssertionError):
        assert_same_law(*draws)
