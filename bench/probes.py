"""Measurements of a training step that need a process of their own, in which one library is loaded."""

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


def peak(model, who):
    """The most that a step adds to the weights, the optimizer's state, the data and the library's code."""
    step, optimizer = trainer(model, who, count=1)
    step(), step()
    optimizer.zero_grad()
    if buffers := sys.modules.get("nnparams.buffers"):
        buffers.release()  # what one step hands on to the next is that step's memory too
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # so is what the C library has kept
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    step(), step()
    return resident("VmHWM") - before


def first_step(model, who):
    step, _ = trainer(model, who, count=1)
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


if __name__ == "__main__":
    measure, name, who = sys.argv[1:]
    print({"peak": peak, "first_step": first_step}[measure](MODELS[name], who))
