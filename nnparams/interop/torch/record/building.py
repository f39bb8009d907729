"""The block in which a model is built and recorded."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from nnparams.interop.torch.record import laws
from nnparams.interop.torch.record.posing import Pose
from nnparams.interop.torch.record.recorder import Recorder, is_own


def current_recorder() -> Recorder | None:
    """The recorder of this thread's build."""
    return next((mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, Recorder)), None)


class _Wrapped:
    """A function of PyTorch's that no mode sees whole, so it is wrapped while any build runs."""

    def __init__(self, owner: object, name: str, handler: Callable[..., Any]) -> None:
        self._owner, self._name, self._handler = owner, name, handler
        self._lock, self._builds = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._builds:
                self._original = getattr(self._owner, self._name)
                setattr(self._owner, self._name, lambda *args, **kwargs: self._call(*args, **kwargs))
            self._builds += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._builds -= 1
            if not self._builds:
                setattr(self._owner, self._name, self._original)

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        recorder = current_recorder()
        if recorder is None:
            return self._original(*args, **kwargs)
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            return self._handler(recorder, self._original, *args, **kwargs)


def _truncate(
    recorder: Recorder, function: Any, tensor: Tensor, *law: float, generator: torch.Generator | None = None
) -> Tensor:
    """`trunc_normal_` is a rejection loop."""
    ghost, law = recorder.ghosts.ghost(tensor), tuple(map(float, law))
    if is_own(generator):
        recorder.draw_by_own_generator(function, (ghost, *law), {"generator": generator}, True)
    else:
        recorder.draw(ghost, laws.truncated_normal(*law))
    return tensor


def _reduce(recorder: Recorder, function: Any, tensor: Tensor, protocol: int) -> Any:
    """A pickle, or `torch.save`, would read memory that is not there."""
    values = recorder.ghosts.values(recorder.ghosts.ghost(tensor))
    return function(values.detach().requires_grad_(tensor.requires_grad), protocol)


_truncating = _Wrapped(torch.nn.init, "_no_grad_trunc_normal_", _truncate)
_pickling = _Wrapped(Tensor, "_reduce_ex_internal", _reduce)


@contextlib.contextmanager
def recording() -> Iterator[Recorder]:
    """A block in which this thread's tensors take no memory, and what is done to them is recorded."""
    recorder = Recorder()
    with _truncating, _pickling, Pose(recorder), recorder:
        yield recorder
