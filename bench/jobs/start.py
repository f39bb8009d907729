"""Whole processes, from `python` to the first parameter."""

import os
import subprocess
import sys

from bench.job import OURS, Job, ready

FIRST_PARAMETER = "import nnparams; nnparams.glorot_uniform(256, 784)"
IN_TORCH = "import torch; torch.nn.Parameter(torch.nn.init.xavier_uniform_(torch.empty(256, 784)))"


def process(code, **environment):
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
    return ready(subprocess.run, [sys.executable, "-c", code], check=True, env=os.environ | environment)


def jobs():
    yield Job("first parameter, cache warm", {OURS: process(FIRST_PARAMETER), "PyTorch": process(IN_TORCH)})
    cold = process(FIRST_PARAMETER, NNPARAMS_CACHE_DIR=os.devnull)
    yield Job("first parameter ever, cache cold", {OURS: cold, "PyTorch": process(IN_TORCH)})
