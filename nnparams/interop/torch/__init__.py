"""The same weights in PyTorch tensors and models: on any device, whole or sharded."""

from nnparams.interop import extras

with extras.required("torch"):
    from nnparams.interop.torch.checkpoints import write_checkpoint
    from nnparams.interop.torch.deferring import deferred
    from nnparams.interop.torch.filling import fill_
    from nnparams.interop.torch.models import initialize, plan
    from nnparams.interop.torch.tools import coordinate_check, lsuv, mup, probe

__all__ = [
    "coordinate_check",
    "deferred",
    "fill_",
    "initialize",
    "lsuv",
    "mup",
    "plan",
    "probe",
    "write_checkpoint",
]
