"""The block in which a model is built and recorded."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from nnparams.interop.torch.record import laws
from nnparams.interop.torch.record.posing import Pose
from nnparams.interop.torch.record.recorder import Recorder, is_own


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
                self._original = torch.nn.init._no_grad_trunc_normal_
                torch.nn.init._no_grad_trunc_normal_ = self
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
