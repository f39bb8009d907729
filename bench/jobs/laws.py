"""The three laws through their constructors, allocation included."""

import math

import nnparams
from bench import peers
from bench.job import FILL, OURS, Job, label, ready

EVERY_DTYPE = [(317, 316), (3163, 3162)]
FLOAT32_ONLY = [(10,), (33, 31), (256, 128, 5, 5), (1_000_003, 3), (10_007, 9_973)]
BILLION = (31_623, 31_623)


def job(law, shape, dtype):
    contestants = {OURS: ready(getattr(nnparams, law), shape, dtype=dtype), **peers.on_cpu(law, shape, dtype)}
    if math.prod(shape) >= 10**7:
        contestants[FILL] = ready(nnparams.ones, shape, dtype=dtype)
    if shape == BILLION:
        del contestants["JAX"]  # its temporaries would not fit in memory
    return Job(f"{law} {dtype} {label(shape)}", contestants)


def jobs():
    for law in peers.TORCH_FILLS:
        for shape in sorted(EVERY_DTYPE + FLOAT32_ONLY, key=math.prod):
            yield job(law, shape, "float32")
        if law != "truncated_normal":  # nor would either peer's
            yield job(law, BILLION, "float32")
        for dtype in "bfloat16", "float16", "float64":
            for shape in EVERY_DTYPE:
                yield job(law, shape, dtype)
