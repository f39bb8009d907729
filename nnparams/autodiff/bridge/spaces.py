"""Tells autograd how to make and add the gradients of Variables, CuPy arrays and bfloat16 scalars."""

from collections.abc import Iterator
from typing import Any

from nnparams import devices
from nnparams.autodiff.arrays import as_array
from nnparams.autodiff.bridge.internals import ArrayVSpace, has_space
from nnparams.autodiff.dispatch import raw
from nnparams.autodiff.variable import Variable, is_frozen
from nnparams.devices import Array


class Space(ArrayVSpace):
    """The arrays of one shape, dtype and device. A frozen Variable has no direction to move in."""

    def __init__(self, value: Any) -> None:
        array = as_array(raw(value))
        self.shape, self.dtype, self.device = array.shape, array.dtype, devices.device_of(array)
        self.is_frozen = type(value) is Variable and is_frozen(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrayVSpace) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def zeros(self) -> Array:
        with devices.activate(self.device):
            return devices.module_for(self.device).zeros(self.shape, self.dtype)

    def ones(self) -> Array:
        return devices.to_device(super().ones(), self.device)

    def randn(self) -> Array:
        return self.zeros() if self.is_frozen else devices.to_device(super().randn(), self.device)

    def standard_basis(self) -> Iterator[Array]:
        return (devices.to_device(vector, self.device) for vector in super().standard_basis())

    def _add(self, x: Any, y: Any) -> Any:
        if type(x) is Variable and is_frozen(x):
            return x
        with devices.activate(self.device):
            total = raw(x) + raw(y)
        # `check_grads` differentiates at nudged points, which must take our rules too.
        return Variable(total, requires_grad=True) if type(x) is Variable and x.requires_grad else total

    def _mut_add(self, x: Any, y: Any) -> Array:
        with devices.activate(self.device):
            return super()._mut_add(x, raw(y))

    def _scalar_mul(self, x: Any, a: Any) -> Array:
        with devices.activate(self.device):
            return raw(x) * a

    def _inner_prod(self, x: Any, y: Any) -> Array:
        with devices.activate(self.device):
            # On the host, where autograd can add it to those of other devices.
            return devices.to_device((raw(x) * raw(y)).sum(), devices.CPU)[()]


def register(kind: type) -> bool:
    """Give a type its space, unless it has one. Returns whether it was new."""
    is_new = not has_space(kind)
    if is_new:
        Space.register(kind)
    return is_new


register(Variable)
