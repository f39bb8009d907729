"""An initializer's values, scaled or put through a function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnparams import arguments, devices, dtypes
from nnparams.arguments import Shape
from nnparams.devices import Array
from nnparams.dtypes import DType
from nnparams.init import config, pieces, sampling
from nnparams.init.base import Initializer
from nnparams.init.block import Block
from nnparams.init.composite import Composite, part
from nnparams.init.fans import Axes
from nnparams.init.recipes import checked, recipe
from nnparams.random import laws
from nnparams.random.launch import Writer
from nnparams.random.laws import Law

_SAMPLE = (0.5, -0.3, 0.9, 0.1, -0.8, 0.25, 0.7)


@recipe
class Elementwise(Composite):
    initializer: Initializer = checked(part, kw_only=False)

    def _told(self, axes: Axes) -> Initializer:
        return self._with(initializer=self.initializer.for_layer(axes))

    def _inner_law(self, shape: Shape, dtype: DType) -> Law | None:
        inner = self.initializer
        return None if inner._overrides else inner._law(shape, dtypes.name(dtypes.working(dtype)))

    def _apply(self, values: Array) -> Array:
        raise NotImplementedError

    def _transformer(self, block: Block, source: Callable[[Block], Writer]) -> Writer:
        def prepare(piece: Block) -> pieces.Values:
            draw = pieces.drawer(piece, source(piece))
            return lambda digest: self._apply(draw(digest))

        return pieces.writer(self, block, prepare, cut=self.is_local)

    def _operand(self) -> str:
        inner = self.initializer
        return f"({inner!r})" if isinstance(inner, ScaledInitializer) else repr(inner)


@recipe
class ScaledInitializer(Elementwise):
    """What `factor * initializer` gives."""

    factor: float = checked(arguments.real, kw_only=False)

    def __mul__(self, factor: float) -> Initializer:
        return self.initializer * (self.factor * arguments.real("factor", factor))

    @property
    def _folded(self) -> Initializer | None:
        return None if self.initializer._overrides else self.initializer._times(self.factor)

    @property
    def _starts_from_zeros(self) -> bool:  # type: ignore[override]
        return (folded := self._folded) is not None and folded._starts_from_zeros

    def _law(self, shape: Shape, dtype: str) -> Law | None:
        law = self._inner_law(shape, dtypes.resolve(dtype, self._dtypes))
        return law and laws.scaled(law, self.factor, dtype, repr(self))

    def writer(self, block: Block) -> Writer:
        if law := self._law(block.whole, dtypes.name(block.dtype)):
            return sampling.writer(block, law)
        if (folded := self._folded) is not None:
            return folded.writer(block)
        if not self.factor:
            self.initializer.check(block.whole, dtypes.working(block.dtype))
            return block.repeater(np.zeros((), block.dtype))
        return self._transformer(block, self.initializer._writer)

    def _cleared_writer(self, block: Block) -> Writer:
        folded = self._folded
        return super()._cleared_writer(block) if folded is None else folded._cleared_writer(block)

    def _apply(self, values: Array) -> Array:
        values *= self.factor
        return values

    def __repr__(self) -> str:
        return f"{self.factor!r} * {self._operand()}"


def _function(name: str, function: Any) -> Callable[[Array], Array]:
    if not callable(function) or isinstance(function, Initializer):
        raise TypeError(f"{name}={function!r} is not a function of an array; pass one, such as numpy.exp")
    return function


@recipe
class MappedInitializer(Elementwise):
    """What `initializer.map(function)` gives."""

    function: Callable[[Array], Array] = checked(_function, kw_only=False)

    def writer(self, block: Block) -> Writer:
        working = dtypes.working(block.dtype)
        self._set_up(MappedInitializer._check_elementwise, working, block.device)
        law = self._inner_law(block.whole, working)
        if law and law.sampler == "uniform":
            opened = self._set_up(MappedInitializer._without_poles, law, working, block.device)
            return self._transformer(block, lambda piece: sampling.writer(piece, opened))
        return self._transformer(block, self.initializer._writer)

    def _apply(self, values: Array) -> Array:
        for strip in (values[span] for span in pieces.strips(values)):
            try:
                result = self.function(strip)
            except Exception as error:
                error.add_note(f"The function of {self!r} is called with a flat array, and returns one.")
                raise
            strip[...] = self._checked_result(result, strip)
        return values

    def _checked_result(self, result: Any, values: Array) -> Array:
        if not devices.is_array(result) or result.shape != values.shape:
            gave = f"shape {result.shape}" if devices.is_array(result) else f"a {type(result).__name__}"
            raise ValueError(
                f"the function of {self!r} gave {gave} for an array of shape {values.shape}; "
                "it must return an array of the same shape"
            )
        if result.dtype.kind == "c" and values.dtype.kind != "c":
            raise TypeError(
                f"the function of {self!r} gave complex values for real ones; use a complex dtype"
            )
        return result

    def _tried_on(self, sample: tuple[float, ...], dtype: DType, device: str) -> np.ndarray | None:
        """The function of made-up values, or `None` if it takes no such values, or not on this device."""
        values = devices.to_device(np.array(sample, dtype), device)
        with devices.activate(device), np.errstate(all="ignore"):
            try:
                result = self.function(values)
            except Exception:  # a true fault comes again with the real values
                return None
        return devices.to_device(self._checked_result(result, values), devices.CPU)

    def _check_elementwise(self, dtype: DType, device: str) -> bool:
        together, first, rest = (
            self._tried_on(sample, dtype, device) for sample in (_SAMPLE, _SAMPLE[:3], _SAMPLE[3:])
        )
        if together is None or first is None or rest is None:
            return False
        if not np.allclose(together, np.concatenate([first, rest]), rtol=1e-4, atol=0, equal_nan=True):
            raise ValueError(
                f"the function of {self!r} does not act on each element alone, so its values would depend "
                "on how the array is cut; for one that reads the whole array or draws, write a fill function"
            )
        return True

    def _without_poles(self, law: Law, dtype: DType, device: str) -> Law:
        """A uniform law reaches its bounds, where a quantile function is infinite."""
        at_ends = self._tried_on((law.low, law.high), dtype, device)
        return law if at_ends is None else laws.opened(law, *~np.isfinite(at_ends))

    def __repr__(self) -> str:
        return f"{self._operand()}.map({config.name_of(self.function)})"
