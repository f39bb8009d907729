"""What every initializer can do: make an array or a window of one, fill in place, compose, and print."""

import math
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from nnparams import arguments, devices, dtypes, overwrites
from nnparams.arguments import Shape, ShapeLike, Window
from nnparams.devices import Array
from nnparams.dtypes import DType, DTypeLike
from nnparams.init import config, custom, recipes, sampling, setups
from nnparams.init.block import Block, check_memory, writable, write_nothing
from nnparams.init.fans import Axes
from nnparams.random.keys import Key, RngLike, draw
from nnparams.random.launch import Writer
from nnparams.random.laws import Law

Maker = Callable[[RngLike], Array]
Target = TypeVar("Target")

_enclosing = custom.enclosing.get


class Initializer:
    """A recipe for an array's values.

    To write your own, define `fill`, and keep each argument in an attribute of the same name:

        @init.register
        @dataclass(frozen=True)
        class Signs(init.Initializer):
            size: float = 1.0

            def fill(self, array, key):
                array[...] = self.size * numpy.sign(init.Normal()(array, rng=key))

    For a law of your own, `map` is quicker, and its windows cost only their own size.
    """

    # Every way in asks `_writer` for the function that writes a block. A built-in answers with `writer`,
    # or with just its `_law`. `custom` adapts a class that has its own `fill` or `__call__`.

    random = True
    """Whether it takes a draw from `rng`."""

    widens_halves = True
    """Whether your own `fill` gets a float32 array in place of a half-precision one."""

    _dtypes = dtypes.INEXACT_NAMES
    _draw = staticmethod(draw)
    _starts_from_zeros = False
    _computes_whole = False  # even for a window
    _overrides: tuple[str, ...] = ()
    _set_ups: setups.SetUps | None = None

    __array_ufunc__ = None  # a NumPy scalar then leaves its product with an initializer to `__rmul__`

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        was_built_in = not cls._overrides
        cls._overrides = tuple(
            name for name in ("__call__", "fill") if getattr(cls, name) is not getattr(Initializer, name)
        )
        if was_built_in and cls._overrides and "random" not in vars(cls):
            cls.random = True  # it may draw, though the built-in that it extends does not

    def __post_init__(self) -> None:
        recipes.check_fields(self)

    def generate(
        self,
        shape: ShapeLike,
        *,
        dtype: DTypeLike = "float32",
        device: str | None = None,
        rng: RngLike = None,
        window: Window | slice | None = None,
    ) -> Array:
        """A new plain array of `shape`, or only its block `[window]`, a tuple of step-1 slices."""
        return self._maker(shape, dtypes.resolve(dtype, self._dtypes), device, window)(rng)

    def maker(
        self, shape: ShapeLike, dtype: DTypeLike, device: str | None, window: Window | None = None
    ) -> Maker:
        """`generate` for a Variable, which is real, as a function of `rng` alone. It is checked already."""
        return self._maker(shape, dtypes.resolve(dtype), device, window)

    def __call__(self, array: Target, *, rng: RngLike = None) -> Target:
        """Fill a NumPy or CuPy array or a Variable in place, by logical index, and return it."""
        return self._fill(array, None, None, rng, True)

    def fill_window(
        self, array: Target, shape: ShapeLike | None, window: Window | slice | None, *, rng: RngLike = None
    ) -> Target:
        """Fill `array` in place with the block `[window]` of an array of `shape`, and return it."""
        return self._fill(array, shape, window, rng, False)

    def check(self, shape: ShapeLike, dtype: DTypeLike = "float32") -> None:
        """Raise what `generate` would for this shape and dtype, without computing anything."""
        whole: Any = shape if arguments.is_plain_shape(shape) else arguments.shape(shape)
        nothing, dtype = ((0,) * len(whole),) * 2, dtypes.resolve(dtype, self._dtypes)
        self._set_up(Initializer._new_maker, whole, nothing, dtype, devices.CPU, _enclosing())

    def fill(self, array: Array, key: Key) -> None:
        """Write every element of a whole, row-major array, on any device."""
        self._cleared_writer(Block.of(array))(array, key.digest)

    def writer(self, block: Block) -> Writer:
        """Check the block, and return the function that writes it."""
        law = self._law(block.whole, dtypes.name(block.dtype))
        if law is None:
            raise NotImplementedError(f"{type(self).__name__} must define fill(self, array, key)")
        return sampling.writer(block, law)

    # The composites are initializers too, so their modules import this one.

    def map(self, function: Callable[[Array], Array]) -> "Initializer":
        """`function` applied to each value, as in `Uniform(low=-7, high=-2).map(numpy.exp)`.

        It gets flat pieces of the array, perhaps on several threads, and must act on each element alone.
        """
        from nnparams.init.elementwise import MappedInitializer

        return MappedInitializer(self, function)

    def __mul__(self, factor: float) -> "Initializer":
        from nnparams.init.elementwise import ScaledInitializer

        return self if arguments.real("factor", factor) == 1 else ScaledInitializer(self, factor)

    def __rmul__(self, factor: float) -> "Initializer":
        return self * factor

    def __truediv__(self, divisor: float) -> "Initializer":
        if not (number := arguments.real("divisor", divisor)):
            raise ValueError(f"{self!r} cannot be divided by 0; for zeros, multiply it by 0")
        return self * (1 / number)

    def __neg__(self) -> "Initializer":
        return self * -1

    def for_layer(self, axes: Axes) -> "Initializer":
        """The initializer as a layer with these axes would use it. What was given explicitly is kept."""
        told = self._told(axes)
        if not self._overrides or axes.are_default:
            return told
        from nnparams.init.composite import InLayer

        return InLayer(told, axes)

    @property
    def axes(self) -> Axes | None:
        """What it has been told of a weight's axes, or `None` if it does not depend on them."""
        return None

    @property
    def is_local(self) -> bool:
        """Whether a window costs only its own time and memory."""
        return not (self._overrides or self._computes_whole)

    def arguments(self) -> dict[str, Any]:
        """The keywords that build an equal initializer."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def to_config(self) -> dict[str, Any]:
        """A dict that JSON can hold, and from which `init.get` builds an equal initializer."""
        return config.encode(type(self), self.arguments())

    def _law(self, shape: Shape, dtype: str) -> Law | None:
        """The law that every element follows independently, if there is one."""
        return None

    def _times(self, factor: float) -> "Initializer | None":
        """An initializer that writes these values, scaled, with no second pass, if there is one."""
        return None

    def _told(self, axes: Axes) -> "Initializer":
        """The initializer with those arguments filled in that a layer knows."""
        return self

    def _check_takes_keys(self) -> None:
        """Raise if it cannot serve a layer, a rule or a composite, which each bring their own key."""

    def _writer(self, block: Block, in_call: bool = False) -> Writer:
        """The function that writes all of a block. `in_call` is for a class's own `__call__`."""
        for name in self._overrides:
            if not (in_call and name == "__call__"):
                fill = self.fill if name == "fill" else custom.keyed(self)
                return custom.writer(self, fill, block, self.widens_halves)
        return self._cleared_writer(block)

    @property
    def _wants_zeros(self) -> bool:
        return self._starts_from_zeros and not self._overrides

    def _cleared_writer(self, block: Block) -> Writer:
        write = self._writer_on_zeros(block)
        if not self._starts_from_zeros:
            return write
        clear = block.repeater(np.zeros((), block.dtype))

        def clear_and_write(out: Array, digest: bytes) -> None:
            clear(out, digest)
            write(out, digest)

        return clear_and_write

    def _writer_on_zeros(self, block: Block) -> Writer:
        write = self.writer(block)
        return write if math.prod(block.shape) else write_nothing

    def _maker(
        self, shape: ShapeLike, dtype: DType, device: str | None, window: Window | slice | None
    ) -> Maker:
        whole: Any = shape if arguments.is_plain_shape(shape) else arguments.shape(shape)
        span = None if window is None else arguments.window(window, arguments.shape(whole))
        return self._set_up(Initializer._new_maker, whole, span, dtype, devices.resolve(device), _enclosing())

    def _new_maker(
        self,
        shape: Shape,
        span: tuple[Shape, Shape] | None,
        dtype: DType,
        device: str,
        enclosing: custom.Weight | None,
    ) -> Maker:
        whole = arguments.shape(shape)
        block = Block.packed(whole, *span or arguments.window(None, whole), dtype, device)
        fitted = self._inside(enclosing, whole)
        zeroed = fitted._wants_zeros  # fresh zeros cost nothing
        write = fitted._writer_on_zeros(block) if zeroed else fitted._writer(block)
        allocate, random, draw = block.allocator(zeroed), self.random, self._draw

        def make(rng: RngLike) -> Array:
            out = allocate()
            write(out, draw(rng) if random else b"")
            return out

        return make

    def _fill(
        self, array: Any, shape: ShapeLike | None, window: Window | slice | None, rng: RngLike, in_call: bool
    ) -> Any:
        overwrite = getattr(array, "overwrite", None)  # a Variable's
        out = array.data if overwrite else array
        if type(out) is np.ndarray and out.flags.writeable:
            device = devices.CPU
        else:
            out = writable(out)
            device = devices.device_of(out)
        whole = out.shape if shape is None else arguments.shape(shape)
        span = None if window is None else arguments.window(window, whole)
        memory = out.shape, out.strides, out.dtype, device
        write = self._set_up(Initializer._new_filler, whole, span, memory, _enclosing(), in_call)
        digest = self._draw(rng) if self.random else b""
        if overwrite:
            overwrite()
        else:
            overwrites.record(out)  # a Variable may be wrapping it
        write(out, digest)
        return array

    def _new_filler(
        self,
        whole: Shape,
        span: tuple[Shape, Shape] | None,
        memory: tuple[Shape, Shape, DType, str],
        enclosing: custom.Weight | None,
        in_call: bool,
    ) -> Writer:
        shape, strides, dtype, device = memory
        check_memory(shape, strides, dtype, self._dtypes)
        start, size = span or arguments.window(None, whole)
        if size != shape:
            raise ValueError(
                f"the window of shape={whole} has shape {size}, but array has {shape}; match them"
            )
        block = Block(whole, start, shape, strides, dtype, device)
        if in_call and "__call__" in self._overrides:
            return self._writer(block, in_call)
        return self._inside(enclosing, whole)._writer(block)

    def _inside(self, enclosing: custom.Weight | None, shape: Shape) -> "Initializer":
        """The initializer as it acts inside a user's own that is filling a layer's weight."""
        axes = enclosing and enclosing.axes_of(shape)
        return self.for_layer(axes) if axes else self

    def _set_up(self, *request: Any) -> Any:
        """`request[0](self, *request[1:])`, remembered. Equal built-ins share what they remember."""
        set_ups = self._set_ups
        if set_ups is None:
            key = setups.key_of((*self.arguments().values(),)) if type(self) in recipes.kinds else None
            set_ups = setups.shared.fetch(key and (type(self), key), setups.SetUps)
            self._settle(_set_ups=set_ups)
        return set_ups.get(request) or set_ups.fetch(request, request[0], self, *request[1:])

    def _settle(self, **attributes: Any) -> None:
        """Store attributes on a frozen instance."""
        vars(self).update(attributes)

    def _with(self, **changes: Any) -> Self:
        """A copy with other arguments, in their standard form. A subclass may have any `__init__`."""
        twin = object.__new__(type(self))
        twin._settle(**Initializer.__getstate__(self) | changes)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_set_ups"}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _same(self.arguments(), other.arguments())

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._shown())})"

    def _shown(self, *hidden: str) -> list[str]:
        return [
            f"{name}={_brief(value)}"
            for name, value in self.arguments().items()
            if name not in hidden and not _same(value, getattr(type(self), name, ...))  # the default
        ]


def _brief(value: Any) -> str:
    return f"<array of shape {value.shape}>" if devices.is_array(value) else repr(value)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[name], b[name]) for name in a)
    if isinstance(a, (tuple, list)) and isinstance(b, (tuple, list)):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.shape(a) == np.shape(b) and bool(np.all((a == b) | ((a != a) & (b != b))))
    return bool(a == b or (a != a and b != b))
