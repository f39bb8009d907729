"""The same weights in PyTorch tensors and models: on any device, whole or sharded."""

from nnparams.interop import extras

with extras.required("torch"):
    from nnparams.interop.torch.checkpoints import write_checkpoint
    from nnparams.interop.torch.deferring import deferred
    from nnparams.interop.torch.filling import fill_
    from nnparams.interop.torch.models import initialize, plan

__all__ = ["deferred", "fill_", "initialize", "plan", "write_checkpoint"]
