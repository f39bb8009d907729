"""The base of the built-in layers that have parameters."""

from typing import Any

from nnparams import init
from nnparams.arguments import Shape
from nnparams.autodiff import new_parameter
from nnparams.dtypes import DTypeLike
from nnparams.init.fans import Axes
from nnparams.init.registry import InitializerLike
from nnparams.nn.module import Module
from nnparams.random import Key, RngLike

VECTOR = Axes()

Recipe = tuple[Shape, InitializerLike, init.Initializer, Axes]
"""A parameter's shape, the user's initializer or `None`, the layer's default, and the axes."""


class Layer(Module):
    """A module with a `weight` and a `bias`, either of which may be `None`."""

    weight: Any = None
    bias: Any = None

    def _create(self, dtype: DTypeLike, device: str | None, rng: RngLike, **recipes: Recipe | None) -> None:
        """Draw the parameters, as `initialize(rng=rng)` would."""
        self._defaults: dict[str, tuple[init.Initializer, Axes]] = {}
        makers = {}
        for name, recipe in recipes.items():
            if recipe is None:
                continue
            shape, given, default, axes = recipe
            try:
                initializer = default if given is None else init.get(given).for_layer(axes)
                makers[name] = initializer.maker(shape, dtype, device)
            except (TypeError, ValueError) as error:
                error.add_note(f"while making the {name} of a {type(self).__name__}")
                raise
            self._defaults[name] = initializer, axes
        key = Key(rng) if any(initializer.random for initializer, _ in self._defaults.values()) else None
        for name, make in makers.items():
            setattr(self, name, new_parameter(make(key and key[name]), True, self._defaults[name][0]))
            self._after_drawing(name)

    def _declared(self, name: str) -> tuple[init.Initializer, Axes] | None:
        return self._defaults.get(name)
