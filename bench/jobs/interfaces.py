"""One law through each other way in."""

import numpy as np
import torch

from bench import peers
from bench.job import FILL, OURS, Job, label, ready
from nnparams import init
from nnparams.compat import arrayfire, mindspore
from nnparams.compat import chainer as our_chainer
from tests.compat.peers import chainer

NORMAL = init.Normal()


def in_place(fill, shape, order="C"):
    def set_up():
        array = np.ones(shape, "f", order)
        return lambda: fill(array)

    return set_up


def in_place_by_torch(shape, order):
    return lambda: torch.from_numpy(np.ones(shape, "f", order)).normal_


def jobs():
    for shape in (4, 3), (1000, 784):
        drawn, size = peers.on_cpu("normal", shape, "float32"), label(shape)
        yield Job(f"Normal().generate {size}", {OURS: ready(NORMAL.generate, shape), **drawn})
        yield Job(f"arrayfire.normal {size}", {OURS: ready(arrayfire.normal, shape), **drawn})
        yield Job(
            f"mindspore.initializer {size}", {OURS: ready(mindspore.initializer, "normal", shape), **drawn}
        )
        ours, theirs = (
            in_place(module.HeNormal(), shape) for module in (our_chainer, chainer().initializers)
        )
        yield Job(f"chainer.HeNormal() {size}", {OURS: ours, "Chainer": theirs})

    generator = np.random.Generator(np.random.SFC64(0))
    for shape, order in ((4, 3), "C"), ((5000, 4001), "C"), ((5000, 4001), "F"):
        contestants = {
            OURS: in_place(NORMAL, shape, order),
            "PyTorch": in_place_by_torch(shape, order),
            "NumPy": in_place(lambda array: generator.standard_normal(dtype="f", out=array), shape, order),
        }
        if shape[0] > 4:
            contestants[FILL] = in_place(init.Ones(), shape, order)
        yield Job(f"Normal() in place {label(shape)}{', transposed' * (order == 'F')}", contestants)
    for shape in (1000, 784), (5000, 4001):
        contestants = {OURS: in_place(NORMAL, shape, "F"), "row-major": in_place(NORMAL, shape, "C")}
        yield Job(f"Normal() transposed, against row-major, {label(shape)}", contestants)


def window_jobs():
    whole = 10**6, 10**6
    for rows, columns in (512, 8000), (8000, 512), (8000, 513), (500_000, 8):
        window = np.s_[7 : 7 + rows, 1001 : 1001 + columns]
        ours, peer = ready(NORMAL.generate, whole, window=window), ready(NORMAL.generate, (rows, columns))
        yield Job(f"{rows}×{columns} of {label(whole)}", {OURS: ours, "whole array": peer})
