"""What only a new process can show of a training step: its peak memory, and the time of the first."""

import os
import subprocess
import sys
from pathlib import Path

from bench.job import BYTES, OURS, SECONDS, WARM, Job, ready
from bench.libraries import libraries_for
from bench.models import MODELS, TYPICAL
from bench.probes import first_step, peak

# With this, glibc hands each large block back when it is freed, so resident memory follows what is in use.
EXACT = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0", "NUMPY_MADVISE_HUGEPAGE": "0"}


def in_new_process(measure, model, who, **environment):
    command = [sys.executable, "-m", "bench.probes", measure.__name__, model.name, who]
    return float(
        subprocess.check_output(command, cwd=Path(__file__).parents[2], env=os.environ | environment)
    )


def memory_jobs():
    for model in MODELS.values() if sys.platform == "linux" else ():
        contestants = {who: ready(in_new_process, peak, model, who, **EXACT) for who in libraries_for(model)}
        yield Job(model.name, contestants, BYTES)


def first_step_jobs():
    def with_warm_cache(model):
        in_new_process(first_step, model, OURS)
        return ready(in_new_process, first_step, model, OURS)()

    for model in TYPICAL:
        contestants = {
            OURS: ready(in_new_process, first_step, model, OURS, NNPARAMS_CACHE_DIR=os.devnull),
            "PyTorch": ready(in_new_process, first_step, model, "PyTorch"),
            WARM: lambda model=model: with_warm_cache(model),
        }
        yield Job(model.name, contestants, SECONDS)
