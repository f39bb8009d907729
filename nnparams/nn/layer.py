"""The bases of the built-in layers that have parameters."""

from nnparams import init
from nnparams.autodiff import Variable, new_parameter
from nnparams.dtypes import DTypeLike
from nnparams.init.fans import Axes
from nnparams.init.layer_defaults import Roles
from nnparams.init.registry import InitializerLike
from nnparams.nn.module import Module
from nnparams.random import Key, RngLike


class Declared(Module):
    """A module whose parameters are a row of `init.layer_defaults`."""

    _defaults: dict[str, tuple[init.Initializer, Axes]]

    def _create(
        self, roles: Roles, dtype: DTypeLike, device: str | None, rng: RngLike, **given: InitializerLike
    ) -> None:
        """Draw the parameters, as `initialize(rng=rng)` would. `given` has the user's initializers."""
        defaults, makers, is_random = {}, {}, False
        for name, (shape, initializer, axes) in roles.items():
            try:
                if (chosen := given.get(name)) is not None:
                    initializer = init.get(chosen).for_layer(axes)
                makers[name] = initializer.maker(shape, dtype, device)
            except (TypeError, ValueError) as error:
                error.add_note(f"while making the {name} of a {type(self).__name__}")
                raise
            defaults[name] = initializer, axes
            is_random = is_random or initializer.random
        vars(self)["_defaults"] = defaults
        key = Key(rng) if is_random else None
        for name, make in makers.items():
            setattr(self, name, new_parameter(make(key and key[name]), True, defaults[name][0]))
            self._after_drawing(name)

    def _declared(self, name: str) -> tuple[init.Initializer, Axes] | None:
        return self._defaults.get(name)


class Layer(Declared):
    """One with a `weight` and a `bias`. Either is `None` if the row omits it."""

    weight: Variable = None  # type: ignore[assignment]  # only a norm can lack it, so users need not check
    bias: Variable | None = None
