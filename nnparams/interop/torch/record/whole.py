"""Replay on the CPU, with each operation run just as the builder ran it."""

import torch

from nnparams.interop.torch.record.operations import CPU, Keys, Operation
from nnparams.interop.torch.record.views import History, View


def replay(view: View, operations: list[Operation], keys: Keys) -> torch.Tensor:
    """The values of `view`, from the operations that it depends on."""
    storages: dict[History, torch.UntypedStorage] = {}

    def memory(view: View) -> torch.Tensor:
        if view.history not in storages:
            storages[view.history] = torch.UntypedStorage(view.history.nbytes, device=CPU)
        return view.over(storages[view.history])

    last_use = {used.history: each for each in operations for used in (*each.reads, *each.writes)}
    last_use.pop(view.history, None)
    with torch.autocast(CPU.type, enabled=False):
        for operation in operations:
            operation.run(memory, keys)
            for used in (*operation.reads, *operation.writes):
                if last_use.get(used.history) is operation:
                    storages.pop(used.history, None)
    return memory(view)
