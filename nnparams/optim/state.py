"""What an optimizer remembers of one parameter."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnparams import devices
from nnparams.autodiff.arrays import cast, on_device_of
from nnparams.devices import Array
from nnparams.dtypes import DType

MASTER = "master"
"""The float32 copy of a half-precision parameter, in which steps too small for it add up."""


@dataclass
class State:
    """The steps taken, and the moments by name. Each array has the parameter's shape."""

    steps: int
    arrays: dict[str, Array]

    def beside(self, weights: Array, names: Sequence[str], dtype: DType) -> list[Array]:
        """The named arrays, in `dtype` and on the device of `weights`. One that is missing starts at zero."""
        shape, device, found = weights.shape, weights.device, []
        for name in names:
            array = self.arrays.get(name)
            if array is None or array.shape != shape or array.dtype is not dtype or array.device != device:
                array = self.arrays[name] = self._fitted(name, weights, dtype)
            found.append(array)
        return found

    def check_fits(self, weights: Array) -> None:
        for name, array in self.arrays.items():
            if array.shape != weights.shape:
                raise ValueError(
                    f"a parameter of shape {weights.shape} has a {name} of shape {array.shape} in the "
                    "optimizer; after resizing its .data, start it afresh with del optimizer.state[parameter]"
                )

    def _fitted(self, name: str, weights: Array, dtype: DType) -> Array:
        self.check_fits(weights)
        with on_device_of(weights):
            if name in self.arrays:
                return cast(devices.to_device(self.arrays[name], devices.device_of(weights)), dtype)
            return devices.array_module(weights).zeros_like(weights, dtype)
