"""The bases of initializers that are made of others."""

from typing import Any

from nnparams import arguments
from nnparams.devices import Array
from nnparams.init import custom
from nnparams.init.base import Initializer
from nnparams.init.block import Block
from nnparams.init.fans import Axes
from nnparams.init.recipes import checked, recipe
from nnparams.init.registry import get
from nnparams.random.launch import Writer
from nnparams.scopes import scoped

DEEPEST = 64  # each level takes several of Python's 1000 frames


def part(name: str, spec: Any) -> Initializer:
    return get(spec)


class Composite(Initializer):
    """Draws, and depends on the axes, if one of its parts does. It writes through their `_writer`."""

    _is_random, _depth = True, 0

    @property
    def _parts(self) -> tuple[Initializer, ...]:
        return tuple(value for value in self.arguments().values() if isinstance(value, Initializer))

    def __post_init__(self) -> None:
        super().__post_init__()
        depth = 1 + max(part._depth if isinstance(part, Composite) else 0 for part in self._parts)
        if depth > DEEPEST:
            raise ValueError(f"the composition is nested too deeply; the limit is {DEEPEST} levels")
        self._settle(
            _depth=depth,
            _is_random=any(part.random for part in self._parts),
            _computes_whole=not all(part.is_local for part in self._parts),
        )

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self._is_random

    @property
    def axes(self) -> Axes | None:
        """Those of the part that knows least."""
        told = (part.axes for part in self._parts if part.axes)
        return min(told, key=lambda axes: bool(axes.layout or axes.fans), default=None)


@recipe
class InLayer(Composite):
    """A user's initializer in a layer: the initializers that it calls learn the layer's axes."""

    initializer: Initializer = checked(part, kw_only=False)
    layer: Axes = checked(arguments.unchecked, kw_only=False)

    def writer(self, block: Block) -> Writer:
        write, weight = self.initializer._writer(block), custom.Weight(block.whole, self.layer)

        def write_in_layer(out: Array, digest: bytes) -> None:
            with scoped(custom.enclosing, weight):
                write(out, digest)

        return write_in_layer

    def to_config(self) -> dict[str, Any]:
        return self.initializer.to_config()

    def __repr__(self) -> str:
        return repr(self.initializer)
