"""Puts host routines in place of CuPy's bindings to NVIDIA's libraries. One with no version here raises."""

import functools
import inspect
import sys

from tests.hostgpu import factorizations, products, sequences

LETTERS = {"s": "f", "d": "d", "c": "F", "z": "D"}
COMPLEX_NAMES = {"syevjBatched": "heevjBatched", "orgqr": "ungqr"}


def _in_each_dtype(**routines):
    """`gemm` as `sgemm`, `dgemm`, `cgemm` and `zgemm`."""
    return {
        letter + (COMPLEX_NAMES.get(name, name) if letter in "cz" else name): functools.update_wrapper(
            functools.partial(routine, dtype), routine
        )
        for name, routine in routines.items()
        for letter, dtype in LETTERS.items()
    }


def _returning(value, *names):
    return dict.fromkeys(names, lambda *_: value)


HANDLES = _returning(1, "create", "destroy", "setStream", "setMathMode", "setPointerMode")
CUBLAS = {
    **HANDLES,
    **_returning(120901, "getVersion"),
    "gemmEx": products.gemm_ex,
    "gemmStridedBatchedEx": products.gemm_strided,
    **_in_each_dtype(
        gemm=products.gemm,
        gemmBatched=products.gemm_batched,
        getrfBatched=factorizations.getrf_batched,
        getrsBatched=factorizations.getrs_batched,
        getriBatched=factorizations.getri_batched,
    ),
}
SOLVERS = _in_each_dtype(
    getrf=factorizations.getrf,
    getrs=factorizations.getrs,
    potrf=factorizations.potrf,
    potrfBatched=factorizations.potrf_batched,
    geqrf=factorizations.geqrf,
    orgqr=factorizations.orgqr,
    syevjBatched=factorizations.syevj_batched,
    gesvd=factorizations.gesvd,
    gesvdjBatched=factorizations.gesvdj_batched,
)
CUSOLVER = {
    **HANDLES,
    **SOLVERS,
    **_returning(1, *(f"{name}_bufferSize" for name in SOLVERS)),
    **_returning(1, "createParams", "createSyevjInfo", "createGesvdjInfo"),
    **_returning(None, "destroyParams", "destroySyevjInfo", "destroyGesvdjInfo"),
    **_returning((1, 1), "xsyevd_bufferSize"),
    "xsyevd": factorizations.xsyevd,
}
CALLED_FROM_C = {**SOLVERS, "cub": sequences.cub}


def _refuse(name, *arguments):
    raise NotImplementedError(f"the emulated GPUs have no {name}")


def _replace(module, routines):
    """A stub would report success and do nothing, so none is left."""
    for name, value in list(vars(module).items()):
        if inspect.isroutine(value) and not name.startswith("_"):
            setattr(module, name, functools.partial(_refuse, f"{module.__name__}.{name}"))
    vars(module).update(routines)


def _after(stub, routine):
    """CuPy's own wrapper of the stub checks the dtype."""

    def both(*arguments):
        stub(*arguments)
        routine(*arguments)

    return both


def install():
    from cupy._core import _routines_sorting
    from cupy.cuda import thrust
    from cupy_backends.cuda.libs import cublas, curand, cusolver

    _replace(cublas, CUBLAS)
    _replace(cusolver, CUSOLVER)
    _replace(curand, {})
    _replace(
        thrust,
        {"sort": _after(thrust.sort, sequences.sort), "argsort": _after(thrust.argsort, sequences.argsort)},
    )
    _routines_sorting._partition_kernel = _routines_sorting._argpartition_kernel = sequences.partition_kernels

    # A build on stubs cannot read a device's properties, and this is the only one that CuPy asks for.
    for name, module in list(sys.modules.items()):
        if name.startswith("cupy.") and name != "cupy.testing" and "_get_warpsize" in vars(module):
            module._get_warpsize = lambda: 32
