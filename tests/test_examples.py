"""Every example learns its task, and the papers' results come out as the docs say."""

import re
import runpy

import numpy as np
import pytest

from nnparams import init
from tests.support import ROOT, run_python

LEAST_ACCURACY = {"xor": 100, "digits_mlp": 95, "digits_cnn": 97, "transformer": 95}


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_learns(path):
    output = run_python(path.read_text(encoding="utf-8"))
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= LEAST_ACCURACY[path.stem]


@pytest.fixture(scope="module")
def papers():
    return runpy.run_path(ROOT / "scripts" / "draw_papers.py")


def test_glorot_keeps_singular_values_nearer_one(papers):
    for weights, mean in [("glorot_uniform", 0.8), (papers["PLAIN_UNIFORM"], 0.5)]:
        assert papers["jacobian_singular_values"](weights, width=300).mean() == pytest.approx(mean, abs=0.04)


def test_thirty_relu_layers_train_from_he_and_stall_from_glorot(papers):
    (_, from_he, _), (report, from_glorot, _) = map(papers["deep_relu_run"], ["he_normal", "glorot_normal"])
    assert np.median(from_he[-100:]) < 0.7 and np.median(from_glorot[-100:]) > 2.25
    assert "vanishes" in report.verdict


def test_gaussian_products_collapse_and_orthogonal_ones_do_not(papers):
    gaussian, orthogonal = (
        papers["product_singular_values"](weights, 100, width=64)
        for weights in (init.LecunNormal(), init.Orthogonal())
    )
    assert np.median(gaussian) < 1e-10
    np.testing.assert_allclose(orthogonal, 1)
