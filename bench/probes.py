"""Measurements that need a process of their own, in which little else is loaded."""

import ctypes
import gc
import re
import sys
import time
from pathlib import Path

from bench.libraries import trainer
from bench.models import MODELS


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1])


def rise(call):
    """The most that `call` adds to the process's memory. What is kept from earlier calls is freed first."""
    gc.collect()
    if buffers := sys.modules.get("nnparams.buffers"):
        buffers.release()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    call()
    return resident("VmHWM") - before


def peak(model, who):
    """What a step needs beyond the weights, the optimizer's state, the data and the library's code."""
    step, optimizer = trainer(MODELS[model], who, count=1)
    step(), step()
    optimizer.zero_grad()
    return rise(lambda: (step(), step()))


def model_peak(name, who):
    from bench.jobs.deferred import HEAVY

    call = HEAVY[name][who]()
    call()  # for its imports
    return rise(call)


def first_step(model, who):
    step, _ = trainer(MODELS[model], who, count=1)
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


if __name__ == "__main__":
    measure, name, who = sys.argv[1:]
    print({"peak": peak, "first_step": first_step, "model_peak": model_peak}[measure](name, who))
