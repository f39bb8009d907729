"""What only a new process can show: peak memory, and the time of a first training step."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from bench.job import BYTES, LIVE, OURS, SECONDS, WARM, Job, ready
from bench.jobs.deferred import HEAVY
from bench.libraries import libraries_for
from bench.models import MODELS, TYPICAL
from bench.probes import first_step, model_peak, peak

# With this, glibc hands each large block back when it is freed, so resident memory follows what is in use.
EXACT = {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "0", "NUMPY_MADVISE_HUGEPAGE": "0"}


def in_new_process(measure, name, who, **environment):
    command = [sys.executable, "-m", "bench.probes", measure.__name__, name, who]
    return float(
        subprocess.check_output(command, cwd=Path(__file__).parents[2], env=os.environ | environment)
    )


def memory_jobs():
    for model in MODELS.values() if sys.platform == "linux" else ():
        contestants = {who: ready(in_new_process, peak, model.name, who) for who in libraries_for(model)}
        contestants[LIVE] = ready(in_new_process, peak, model.name, "PyTorch", **EXACT)
        yield Job(model.name, contestants, BYTES)


def model_memory_jobs():
    for name, contestants in HEAVY.items() if sys.platform == "linux" else ():
        measure = partial(in_new_process, model_peak, name, PYTHONMALLOC="malloc")  # which can be trimmed
        yield Job(name, {who: ready(measure, who) for who in contestants}, BYTES)


def first_step_jobs():
    def with_warm_cache(model):
        in_new_process(first_step, model.name, OURS)
        return ready(in_new_process, first_step, model.name, OURS)()

    for model in TYPICAL:
        contestants = {
            OURS: ready(in_new_process, first_step, model.name, OURS, NNPARAMS_CACHE_DIR=os.devnull),
            "PyTorch": ready(in_new_process, first_step, model.name, "PyTorch"),
            WARM: lambda model=model: with_warm_cache(model),
        }
        yield Job(model.name, contestants, SECONDS)
