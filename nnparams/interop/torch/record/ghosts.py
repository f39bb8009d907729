"""The meta tensors of a build. Each one's storage carries its history, so every alias finds it."""

import torch

from nnparams.interop.torch.record import whole
from nnparams.interop.torch.record.liveness import dependencies
from nnparams.interop.torch.record.operations import CPU, Data, Draw, Lawless
from nnparams.interop.torch.record.views import History, View, is_dense
from nnparams.random import Key

META = torch.device("meta")


class RandomValuesError(RuntimeError):
    """The builder wants to see values that have no key yet."""


class Ghosts:
    """Turns tensors into views. A real one gets a stand-in, so that the builder never changes it."""

    def __init__(self) -> None:
        self._stand_ins: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
        self._originals: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
        self._snapshots: dict[torch.UntypedStorage, Data] = {}

    def stand_in(self, storage: torch.UntypedStorage) -> torch.UntypedStorage:
        if storage.device != META and storage not in self._stand_ins:
            ghost = self._stand_ins[storage] = torch.UntypedStorage(storage.nbytes(), device=META)
            self._originals[ghost] = storage
        return self._stand_ins.get(storage, storage)

    def ghost(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor on meta. A sparse one has no storage to stand in for, and stays as it is."""
        if tensor.is_meta or tensor.layout is not torch.strided:
            return tensor
        place = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
        view = View(History(0), 0, *place, tensor.is_conj(), tensor.is_neg())
        return view.over(self.stand_in(tensor.untyped_storage()))

    def read(self, ghost: torch.Tensor) -> View:
        """The tensor's values at this moment."""
        return self._view(ghost, is_overwritten=False)

    def target(self, ghost: torch.Tensor) -> View:
        """The tensor as the place of a write that does not look at it."""
        return self._view(ghost, is_overwritten=True)

    def _view(self, ghost: torch.Tensor, is_overwritten: bool) -> View:
        storage, shape, strides = ghost.untyped_storage(), tuple(ghost.shape), ghost.stride()
        nbytes, history = storage.nbytes(), getattr(storage, "_nnparams_history", None)
        if is_overwritten and ghost.nbytes == nbytes and (ghost.is_contiguous() or is_dense(shape, strides)):
            history = storage._nnparams_history = History(nbytes)  # all that came before is forgotten
        elif history is None:
            history = storage._nnparams_history = History(nbytes)
            if storage in self._originals:
                self._take_snapshot(storage, history)
        elif storage in self._snapshots and self._has_changed(storage):
            if not self._is_untouched(storage):
                raise RuntimeError(
                    "the builder writes to one array through both NumPy and PyTorch, which deferred cannot "
                    "follow; wrap a copy of it, as torch.tensor(array) does"
                )
            history = storage._nnparams_history = History(nbytes)
            self._take_snapshot(storage, history)
        history.nbytes = max(history.nbytes, nbytes)
        place = ghost.dtype, shape, strides, ghost.storage_offset()
        return View(history, len(history.writes), *place, ghost.is_conj(), ghost.is_neg())

    def _take_snapshot(self, ghost: torch.UntypedStorage, history: History) -> None:
        data = _bytes_of(self._originals[ghost]).to(CPU, copy=True)
        self._snapshots[ghost] = Data(View(history, 0, torch.uint8, (len(data),), (1,), 0), data)

    def _has_changed(self, ghost: torch.UntypedStorage) -> bool:
        """Memory that PyTorch cannot resize is borrowed, as from NumPy, whose writes we do not see."""
        original = self._originals[ghost]
        return not (
            original.resizable() or torch.equal(_bytes_of(original).cpu(), self._snapshots[ghost].data)
        )

    def _is_untouched(self, ghost: torch.UntypedStorage) -> bool:
        history = getattr(ghost, "_nnparams_history", None)
        return history is None or [each for each, _ in history.writes] == [self._snapshots.get(ghost)]

    def values(self, ghost: torch.Tensor, may_be_random: bool = False) -> torch.Tensor:
        """Real values. Random ones have no name yet, so they can serve only to learn a result's shape."""
        if not ghost.is_meta:
            return ghost
        view = self.read(ghost)
        operations, reads_unwritten = dependencies(view)
        if not may_be_random and (
            reads_unwritten or any(isinstance(each, Draw | Lawless) for each in operations)
        ):
            raise RandomValuesError(
                f"the builder looks at the values of a tensor of shape {view.shape} that is "
                f"{'unwritten' if reads_unwritten else 'random'}, and has none until initialize draws them; "
                "use torch.where in place of a branch or a mask, or do that step after initialize"
            )
        known = [each for each in operations if not isinstance(each, Lawless)]
        return whole.replay(view, known, lambda draw: Key(draw.time))

    def was_written(self, real: torch.Tensor) -> bool:
        """Whether the builder wrote to this tensor, which only its stand-in took."""
        ghost = self._stand_ins.get(real.untyped_storage()) if real.layout is torch.strided else None
        return ghost is not None and not self._is_untouched(ghost)


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
