"""The same weights in PyTorch tensors and models: on any device, whole or sharded."""

from nnparams.interop import extras

with extras.required("torch"):
    from nnparams.interop.torch.filling import fill_
    from nnparams.interop.torch.models import initialize

__all__ = ["fill_", "initialize"]
