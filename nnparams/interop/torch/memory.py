"""A tensor's own memory, as a NumPy or CuPy array."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator

import numpy as np
import torch

from nnparams import devices, dtypes
from nnparams.devices import Array

DTYPE_NAMES = {getattr(torch, name): name for name in dtypes.INEXACT_NAMES}

_Bytes = ctypes.c_char * sys.maxsize  # ctypes makes a class for each length, so one serves for all


def is_wrapper(kind: type[torch.Tensor]) -> bool:
    """Whether a subclass of tensor, such as `DTensor`, keeps its values in other tensors."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def check_dtype(name: str, dtype: torch.dtype) -> None:
    if dtype not in DTYPE_NAMES:
        raise TypeError(f"{name} has dtype {dtype}; only {', '.join(DTYPE_NAMES.values())} can be filled")


def check_kind(name: str, tensor: torch.Tensor) -> None:
    """Raise unless the tensor is a strided array of floats, or will be once it has memory."""
    check_dtype(name, tensor.dtype)
    if (
        is_wrapper(type(tensor))
        or tensor.layout is not torch.strided
        or tensor.is_nested
        or tensor.is_neg()
        or tensor.is_conj()
    ):
        raise TypeError(
            f"{name} is a {type(tensor).__name__} with layout {tensor.layout}, whose memory does not hold "
            "its values as a plain array; fill a dense tensor, and convert it afterwards"
        )


@functools.cache
def _numpy_dtype(dtype: torch.dtype) -> dtypes.DType:
    return dtypes.resolve(DTYPE_NAMES[dtype], dtypes.INEXACT_NAMES)


def array_of(name: str, tensor: torch.Tensor) -> Array:
    """A view of a plain tensor's elements. It is valid only while the tensor keeps its storage."""
    # `Tensor.numpy()` has no bfloat16, and would forbid the storage ever to be resized.
    check_kind(name, tensor)
    if not (tensor.is_cpu or tensor.is_cuda):
        fix = (
            "give it memory with torch.empty_like(tensor, device=...)" if tensor.is_meta else "fill it there"
        )
        raise ValueError(f"{name} is on the device {tensor.device}, not on the CPU or CUDA; {fix}")
    storage, dtype = tensor.untyped_storage(), _numpy_dtype(tensor.dtype)
    address, size, itemsize = storage.data_ptr(), storage.nbytes(), dtype.itemsize
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    if not size:
        raise ValueError(f"{name} has had its storage freed; fill it while it has memory")
    offset = tensor.storage_offset() * itemsize
    strides = None if tensor.is_contiguous() else tuple(step * itemsize for step in tensor.stride())
    if tensor.is_cpu:
        return np.ndarray(
            tensor.shape, dtype, memoryview(_Bytes.from_address(address))[:size], offset, strides
        )
    cupy = devices.module_for(devices.resolve(tensor.device))
    memory = cupy.cuda.UnownedMemory(address, size, storage, tensor.device.index)
    return cupy.ndarray(tuple(tensor.shape), dtype, cupy.cuda.MemoryPointer(memory, offset), strides)


@contextlib.contextmanager
def current_stream(array: Array) -> Iterator[None]:
    """A block in which CuPy queues its work on torch's current stream of the array's device."""
    stream = torch.cuda.current_stream(array.device.id)
    with array.device, devices.array_module(array).cuda.Stream.from_external(stream):
        yield
