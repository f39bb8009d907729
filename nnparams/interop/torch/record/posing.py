"""Makes a build's meta tensors pass for real ones on the CPU.

Much code skips its initialization on meta, with no error: Hugging Face's `init_weights`, and PyTorch's
`orthogonal_`, `dirac_` and `sparse_`. And PyTorch itself drops a list's values when it is meant for meta.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from nnparams import init
from nnparams.interop.torch.filling import fill_
from nnparams.interop.torch.memory import DTYPE_NAMES, check_kind
from nnparams.interop.torch.record.ghosts import META
from nnparams.interop.torch.record.operations import CPU, tensors_in
from nnparams.interop.torch.record.recorder import Recorder

_ANSWERS = {
    Tensor.is_meta.__get__: False,
    Tensor.is_cpu.__get__: True,
    Tensor.device.__get__: CPU,
}
_CONSTANTS = {torch.empty: None, torch.zeros: 0, torch.ones: 1}


class Pose(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        handler = _HANDLERS.get(function)
        if kwargs and "device" in kwargs:  # whichever is named, and whether or not this machine has it
            kwargs = kwargs | {"device": CPU}
        if handler is not None:
            return handler(self._recorder, function, *args, **kwargs or {})
        return function(*args, **kwargs) if kwargs else function(*args)


def _answer(recorder: Recorder, function: Any, tensor: Tensor) -> Any:
    return _ANSWERS[function] if tensor.is_meta else function(tensor)


def _from_data(recorder: Recorder, function: Any, data: Any, *args: Any, **kwargs: Any) -> Tensor:
    if isinstance(data, list | tuple) and tensors_in(data):  # PyTorch would read them behind the recorder
        stacked = _stacked(data, args[0] if args else kwargs.get("dtype"))
        return stacked.detach().requires_grad_(bool(kwargs.get("requires_grad")))
    return function(data, *args, **kwargs | {"device": data.device if isinstance(data, Tensor) else CPU})


def _stacked(data: Any, dtype: torch.dtype | None) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(item, dtype) for item in data])
    number = data if isinstance(data, Tensor) else torch.tensor(data, dtype=dtype, device=CPU)
    return number.to(dtype or number.dtype).reshape(())


def _new_from_data(recorder: Recorder, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    with _disable_current_modes():
        like = torch.empty(0, dtype=tensor.dtype, device=CPU)
    return function(like, *args, **kwargs)


def _index(recorder: Recorder, function: Any, tensor: Tensor, index: Any, *value: Any) -> Any:
    if isinstance(index, list) and len(index) < 32 and any(map(_is_more_than_a_number, index)):
        index = tuple(index)  # as PyTorch reads it
    parts = index if isinstance(index, tuple) else (index,)
    return function(tensor, tuple(_as_index(recorder, part) for part in parts), *value)


def _is_more_than_a_number(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice | Tensor) or _is_data(item)


def _is_data(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _as_index(recorder: Recorder, part: Any) -> Any:
    if not _is_data(part):
        return part
    tensor = _from_data(recorder, torch.as_tensor, part)
    return tensor if tensor.numel() else tensor.long()


def _stay(recorder: Recorder, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return tensor


def _to(
    recorder: Recorder, function: Any, tensor: Tensor, *args: Any, copy: bool = False, **kwargs: Any
) -> Tensor:
    _, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    return tensor.to(dtype or tensor.dtype, copy=copy, memory_format=memory_format or torch.preserve_format)


def _type(
    recorder: Recorder, function: Any, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any
) -> Any:
    with _disable_current_modes():
        like = torch.empty(0, dtype=tensor.dtype, device=CPU)
        if dtype is None:
            return like.type()
        dtype = like.type(dtype).dtype
    return tensor.to(dtype)


def _set_data(recorder: Recorder, function: Any, tensor: Tensor, data: Any) -> None:
    with _disable_current_modes():
        data = recorder.ghosts.ghost(data) if isinstance(data, Tensor) else data
    function(tensor, data)


def _look(recorder: Recorder, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    with _disable_current_modes():
        result = function(recorder.ghosts.values(recorder.ghosts.ghost(tensor)), *args, **kwargs)
    if hasattr(result, "flags"):  # it is a copy, so a write to it would be lost
        result.flags.writeable = False
    return result


def _format(recorder: Recorder, function: Any, tensor: Tensor, spec: str) -> str:
    return format(tensor.item(), spec) if spec else function(tensor, spec)


def _apply(recorder: Recorder, function: Any, tensor: Tensor, *args: Any) -> Tensor:
    """On meta, these methods do nothing, with no error."""
    with _disable_current_modes():
        reals = [
            recorder.ghosts.values(each) if isinstance(each, Tensor) else each for each in (tensor, *args)
        ]
        values = function(reals[0].clone(), *reals[1:])
    return tensor.copy_(values)


def _initialize(
    recorder: Recorder, function: Any, tensor: Tensor, initializer: init.Initializer, rng: Any, **cut: Any
) -> Tensor:
    """Our own `fill_`. With no `rng` it is a draw like any other, and with one it is data."""
    check_kind("tensor", tensor)
    with _disable_current_modes():
        if initializer.random and rng is None and cut == {"shape": None, "window": None}:
            initializer.check(tensor.shape, DTYPE_NAMES[tensor.dtype])
            values = recorder.draw(torch.empty(tensor.shape, dtype=tensor.dtype, device=META), initializer)
        else:
            values = function(torch.empty_like(tensor, device=CPU), initializer, rng=rng, **cut)
    tensor.detach().copy_(values)
    return tensor


def _address(recorder: Recorder, function: Any, tensor: Tensor) -> int:
    """On meta all are 0, and code that looks for ties by them would find only ties."""
    return function(tensor) + (id(tensor.untyped_storage()) << 64 if tensor.is_meta else 0)


# The next two change nothing that is recorded. They spare the commonest calls the dispatcher, which is slow.


def _new_constant(recorder: Recorder, function: Any, *args: Any, **kwargs: Any) -> Tensor:
    if not kwargs.keys() <= {"dtype", "device"}:
        return function(*args, **kwargs)
    with torch._C._DisableTorchDispatch():
        ghost = torch.empty(*args, dtype=kwargs.get("dtype"), device=META)
    return ghost if (value := _CONSTANTS[function]) is None else recorder.fill(ghost, value)


def _fill(recorder: Recorder, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    value: Any = args[0] if args else kwargs.get("value", 0)
    is_plain = type(value) in (int, float) and type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_meta
    if is_plain and not (tensor.requires_grad and torch.is_grad_enabled()):
        return recorder.fill(tensor, value)
    return function(tensor, *args, **kwargs)


_HANDLERS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(_ANSWERS, _answer),
    **dict.fromkeys((torch.tensor, torch.as_tensor, torch.asarray), _from_data),
    **dict.fromkeys((Tensor.new_tensor, Tensor.new), _new_from_data),
    **dict.fromkeys((Tensor.__getitem__, Tensor.__setitem__), _index),
    **dict.fromkeys((Tensor.cpu, Tensor.cuda, Tensor.pin_memory, Tensor.share_memory_), _stay),
    **dict.fromkeys((Tensor.tolist, Tensor.numpy, Tensor.__array__), _look),
    **dict.fromkeys((Tensor.apply_, Tensor.map_, Tensor.map2_), _apply),
    **dict.fromkeys(_CONSTANTS, _new_constant),
    **dict.fromkeys((Tensor.zero_, Tensor.fill_), _fill),
    fill_: _initialize,
    Tensor.data_ptr: _address,
    Tensor.__format__: _format,
    Tensor.to: _to,
    Tensor.type: _type,
    Tensor.data.__set__: _set_data,
}
