"""The samplers and the loops that run them. The first fill imports this package."""

import functools

from nnparams.jit import entries
from nnparams.jit.memory import Pointer
from nnparams.jit.tracing import current
from nnparams.jit.values import Value
from nnparams.random.kernels import cpu_loop, cuda_loop
from nnparams.random.kernels.job import JOB_SIZE, Job
from nnparams.random.kernels.philox import DigestWords


def _fill(sampler: str, dtype: str, layout: Pointer, out: Value, key: DigestWords) -> None:
    job = Job(layout, sampler, dtype)
    (cuda_loop if current().target.gpu else cpu_loop).fill(Pointer(out, job.item), key, job)


def program(sampler: str, dtype: str) -> entries.Program:
    body = functools.partial(_fill, sampler, dtype)
    return entries.Program(f"{sampler}-{dtype}", body, (entries.ARRAY, entries.KEY), JOB_SIZE)
