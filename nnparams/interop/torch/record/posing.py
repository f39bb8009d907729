"""Makes a build's meta tensors pass for real ones on the CPU.

Much code skips its initialization on meta, with no error: Hugging Face's `init_weights`, and PyTorch's
`orthogonal_`, `dirac_` and `sparse_`. And PyTorch itself drops a list's values when it is meant for meta.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from nnparams.interop.torch.record import laws
from nnparams.interop.torch.record.operations import CPU, tensors_in
from nnparams.interop.torch.record.recorder import Recorder, is_own

_ANSWERS = {
    Tensor.is_meta.__get__: False,
    Tensor.is_cpu.__get__: True,
    Tensor.device.__get__: CPU,
}
_FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray}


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
        return (
            _stacked(data, args[0] if args else kwargs.get("dtype"))
            .detach()
            .requires_grad_(bool(kwargs.get("requires_grad")))
        )
    return function(data, *args, **kwargs | {"device": data.device if isinstance(data, Tensor) else CPU})


def _stacked(data: Any, dtype: torch.dtype | None) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(item, dtype) for item in data])
    return torch.as_tensor(
        data, dtype=dtype, device=data.device if isinstance(data, Tensor) else CPU
    ).reshape(())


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


_HANDLERS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(_ANSWERS, _answer),
    **dict.fromkeys(_FROM_DATA, _from_data),
    **dict.fromkeys((Tensor.new_tensor, Tensor.new), _new_from_data),
    **dict.fromkeys((Tensor.__getitem__, Tensor.__setitem__), _index),
    **dict.fromkeys((Tensor.cpu, Tensor.cuda, Tensor.pin_memory, Tensor.share_memory_), _stay),
    **dict.fromkeys((Tensor.tolist, Tensor.numpy, Tensor.__array__), _look),
    Tensor.__format__: _format,
    Tensor.to: _to,
    Tensor.type: _type,
    Tensor.data.__set__: _set_data,
}


def current_recorder() -> Recorder | None:
    """The recorder of this thread's build."""
    return next((mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, Recorder)), None)


class _TruncatedNormal:
    """`trunc_normal_` is a rejection loop that no mode sees whole, so it is wrapped while any build runs."""

    def __init__(self) -> None:
        self._lock, self._builds = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._builds:
                self._original, torch.nn.init._no_grad_trunc_normal_ = (
                    torch.nn.init._no_grad_trunc_normal_,
                    self,
                )
            self._builds += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._builds -= 1
            if not self._builds:
                torch.nn.init._no_grad_trunc_normal_ = self._original

    def __call__(self, tensor: Tensor, *law: float, generator: torch.Generator | None = None) -> Tensor:
        recorder = current_recorder()
        if recorder is None:
            return self._original(tensor, *law, generator=generator)
        law = tuple(map(float, law))
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            ghost = recorder.ghosts.ghost(tensor)
            if is_own(generator):
                recorder.draw_by_own_generator(self._original, (ghost, *law), {"generator": generator}, True)
            else:
                recorder.draw(ghost, laws.truncated_normal(*law))
        return tensor


_truncated_normal = _TruncatedNormal()


@contextlib.contextmanager
def recording() -> Iterator[Recorder]:
    """A block in which this thread's tensors take no memory, and what is done to them is recorded."""
    recorder = Recorder()
    with _truncated_normal, Pose(recorder), recorder:
        yield recorder
