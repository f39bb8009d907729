"""What a user's type checker makes of the constructors and the initializers."""

import re

import pytest

from tests.support import ROOT

RIGHT = """
from typing import assert_type
import numpy as np
from nnparams import Variable, constant, he_normal, init, sparse, zeros
assert_type(he_normal(3, 4, mode="fan_out", groups=3, dtype=np.float16, rng=1), Variable)
assert_type(sparse([3, 4], sparsity=0.5, device="cpu"), Variable)
assert_type(constant(1, 3) if zeros(3) else zeros((3,), requires_grad=False), Variable)
assert_type(0.5 * init.Blocks(0, "ones", init.HeNormal(gain=2).map(np.exp)) / 3, init.Initializer)
"""
WRONG = """\
he_normal(3, 4, std=1)
he_normal(3, 4, gain="2")
he_normal(3, 4, 0.02)
zeros(2.5)
sparse(3, 4)
zeros(3, requires_grad="no")
init.Normal(0, 1)
init.Blocks(object())
"""


def test_a_type_checker_takes_right_calls_and_finds_each_wrong_one(monkeypatch, tmp_path):
    api = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    (program := tmp_path / "program.py").write_text(RIGHT + WRONG, encoding="utf-8")
    report = api.run([str(program)])[0]
    first = RIGHT.count("\n") + 1
    faulted = set(map(int, re.findall(r"program.py:(\d+): error", report)))
    assert faulted == set(range(first, first + WRONG.count("\n"))), report
