"""Layers in a row."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from nnparams.nn.module import Module


class Sequential(Module):
    """Calls each layer on the result of the one before. A layer is a module or any function.

    Layers are named `0`, `1` and so on; or pass one dict, whose keys name them.
    """

    def __init__(self, *layers: Any) -> None:
        given = layers[0] if len(layers) == 1 and not callable(layers[0]) else layers
        self._names: list[str] = []
        for name, layer in given.items() if isinstance(given, Mapping) else enumerate(given):
            if "." in str(name) or hasattr(self, str(name)):
                raise ValueError(f"the name {name!r} has a dot, or is taken by an attribute; choose another")
            self._put(str(name), layer)
            self._names.append(str(name))

    def _put(self, name: str, layer: Any) -> None:
        if isinstance(layer, type):
            raise TypeError(f"layer {name} is the class {layer.__name__}; write {layer.__name__}(...)")
        if not callable(layer):
            raise TypeError(f"layer {name} is {layer!r:.60}; pass a module or a function")
        setattr(self, name, layer)

    def forward(self, x: Any) -> Any:
        for name in self._names:
            x = getattr(self, name)(x)
        return x

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return (getattr(self, name) for name in self._names)

    def __getitem__(self, index: int | slice) -> Any:
        """A layer, or for a slice a `Sequential` of the same layers under the same names."""
        if isinstance(index, slice):
            return Sequential({name: getattr(self, name) for name in self._names[index]})
        return getattr(self, self._names[index])

    def __setitem__(self, index: int, layer: Any) -> None:
        self._put(self._names[index], layer)
