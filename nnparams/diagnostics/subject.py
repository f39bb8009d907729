"""What the tools need of a model, whichever framework it belongs to."""

import abc
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nnparams.arguments import Shape
from nnparams.diagnostics import nests
from nnparams.init import layer_defaults
from nnparams.init.fans import Axes
from nnparams.init.rules import Use

Observer = Callable[[Any, Any, Callable[[], Any]], Any]
"""From a layer, its output and a function that runs it again, to the output that the model goes on with."""


class Parameter(NamedTuple):
    """A parameter with all its names. A use on another pipeline stage has no layer."""

    tensors: Sequence[Any]
    uses: Sequence[Use]

    @property
    def name(self) -> str:
        return self.uses[0].name

    @property
    def shape(self) -> Shape:
        return tuple(self.tensors[0].shape)


def is_table(shape: Shape, axes: Axes | None) -> bool:
    """Whether a layer declares the weight as an embedding's, whose rows are looked up and not summed."""
    return len(shape) == 2 and axes == layer_defaults.embedding(*shape)["weight"].axes


class Subject(abc.ABC):
    """A model under study.

    Attributes:
        names: each layer's name, by its id.
    """

    rectifiers: ClassVar[tuple[type, ...]]
    squashers: ClassVar[Mapping[type, tuple[float, float]]]
    """The bounded activations, with their ranges."""
    optimizers: ClassVar[Mapping[str, Any]]

    model: Any
    names: dict[int, str]

    def run(self, x: Any) -> Any:
        """A tuple is several arguments, and a dict is keywords if `forward` takes them."""
        x = nests.mapped(self.private, x)
        if isinstance(x, Mapping):
            try:
                inspect.signature(self.model.forward).bind(**x)
            except TypeError:
                return self.model(x)
            return self.model(**x)
        return self.model(*x) if isinstance(x, tuple) else self.model(x)

    def floats(self, nest: Any) -> list[Any]:
        """The float tensors in an output. Scalars, such as a loss, come last."""
        found = [leaf for _, leaf in nests.leaves(nest) if self.is_float(leaf) and 0 not in leaf.shape]
        return sorted(found, key=lambda leaf: not leaf.shape)

    @functools.cached_property
    def weights(self) -> dict[int, tuple[Any, Axes]]:
        """By the layer's id, each `weight` whose layer says which axes are its inputs and outputs."""
        return {
            id(use.layer): (parameter.tensors[0], use.axes)
            for parameter in self.parameters()
            for use in parameter.uses
            if use.name.rpartition(".")[2] == "weight" and use.axes and use.axes.layout
        }

    def linear_weight(self, layer: Any) -> Any:
        """The weight of a layer that multiplies its input by it, as a convolution does; or else `None`."""
        weight, axes = self.weights.get(id(layer), (None, None))
        return None if weight is None or is_table(tuple(weight.shape), axes) else weight

    def private(self, value: Any) -> Any:
        """An input that the model may overwrite."""
        return value

    def version(self, tensor: Any) -> int:
        """A count of the writes into a layer's output."""
        return 0

    def projection(self, layer: Any) -> Any:
        """The layer whose weight and bias a layer's output is linear in, if there is one."""
        return layer

    @abc.abstractmethod
    def parameters(self) -> list[Parameter]: ...

    @abc.abstractmethod
    def is_float(self, value: Any) -> bool: ...

    @abc.abstractmethod
    def on_host(self, value: Any) -> np.ndarray:
        """A copy in NumPy, with floats as float64."""

    @abc.abstractmethod
    def watching(self, observe: Observer, recording: bool) -> AbstractContextManager[None]:
        """Show `observe` each layer's call, under a fixed seed. Afterwards, the model's state is restored."""

    @abc.abstractmethod
    def tapped(self, output: Any) -> tuple[Any, Any]:
        """`output` plus a leaf of zeros, and that leaf. It gets a gradient even where no parameter does."""

    @abc.abstractmethod
    def gradients(self, results: list[Any], seeds: list[np.ndarray], leaves: list[Any]) -> list[Any]:
        """The leaves' gradients, or `None`s, with no `.grad` touched."""

    @abc.abstractmethod
    def saved(self, parameter: Any) -> Callable[[], None]:
        """A function that gives a parameter its present values back."""

    @abc.abstractmethod
    def divide(self, parameter: Any, divisor: float) -> None: ...

    @abc.abstractmethod
    def multiply(self, layer: Any, of_input: float, of_output: float) -> None:
        """Give a layer lasting multipliers, in place of those that it had."""
