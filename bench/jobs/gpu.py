"""The constructors on a GPU, each call waited for. There are no jobs where there is no GPU."""

import math

import torch

import nnparams
from bench import peers
from bench.job import FILL, OURS, Job, label, ready
from nnparams import devices


def waited_for(name, contestants, synchronize):
    def waiting(set_up):
        def set_up_to_wait():
            call = set_up()
            return lambda: (call(), synchronize())

        return set_up_to_wait

    if not torch.cuda.is_available():
        del contestants["PyTorch"]
    if len(contestants) > 1:
        yield Job(name, {who: waiting(set_up) for who, set_up in contestants.items()})


def jobs():
    try:
        cupy = devices.module_for(devices.resolve("cuda"))
    except RuntimeError:
        return
    synchronize, generator = cupy.cuda.runtime.deviceSynchronize, cupy.random.default_rng(0)
    by_cupy = {"uniform": generator.random, "normal": generator.standard_normal}
    for law, fill in peers.TORCH_FILLS.items():
        for dtype in "float32", "bfloat16":
            for shape in (10,), (317, 316), (3163, 3162), (10_007, 9_997), (31_623, 31_623):
                contestants = {
                    OURS: ready(getattr(nnparams, law), shape, dtype=dtype, device="cuda"),
                    "PyTorch": peers.by_torch(fill, shape, dtype, "cuda"),
                }
                if dtype == "float32" and law in by_cupy:
                    contestants["CuPy"] = ready(by_cupy[law], shape, dtype=dtype)
                if math.prod(shape) >= 10**7:
                    contestants[FILL] = ready(nnparams.ones, shape, dtype=dtype, device="cuda")
                yield from waited_for(f"{law} {dtype} {label(shape)}", contestants, synchronize)
    for shape in (64, 64), (1024, 1024), (4096, 4096), (50_000, 12):
        contestants = {
            OURS: ready(nnparams.orthogonal, shape, device="cuda"),
            "PyTorch": peers.by_torch(torch.nn.init.orthogonal_, shape, device="cuda"),
            "CuPy": ready(lambda shape: cupy.linalg.qr(generator.standard_normal(shape, dtype="f")), shape),
        }
        yield from waited_for(f"orthogonal {label(shape)}", contestants, synchronize)
