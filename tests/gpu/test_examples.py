"""Under `default_device("cuda")` each example trains as on the CPU, where tests/test_examples.py checks that
it learns. The runs are cut short, since an emulated GPU takes minutes over a whole one."""

import runpy

import pytest
import tqdm

import nnparams
from tests.gpu.comparing import CURRENT
from tests.support import ROOT

ROUNDS = {"xor": 100, "digits_mlp": 10, "digits_cnn": 1, "transformer": 5}  # steps, or the CNN's epochs


@pytest.mark.gpu
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_reaches_the_cpus_loss(path, monkeypatch):
    monkeypatch.setattr(tqdm, "trange", lambda _: tqdm.tqdm(range(ROUNDS[path.stem])))
    expected = runpy.run_path(path)["loss"]
    with nnparams.default_device("cuda"):
        loss = runpy.run_path(path)["loss"]
    assert loss.device == CURRENT
    assert loss.item() == pytest.approx(expected.item(), rel=0.01)
