"""What a deferred model remembers of each of its tensors."""

import collections
import functools
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from nnparams import init
from nnparams.arguments import Shape, Window
from nnparams.interop.torch import shards
from nnparams.interop.torch.filling import fill_
from nnparams.interop.torch.memory import DTYPE_NAMES
from nnparams.interop.torch.record import laws
from nnparams.interop.torch.record.liveness import dependencies
from nnparams.interop.torch.record.operations import Call, Copy, Data, Draw, Fill, Keys, Lawless, Operation
from nnparams.interop.torch.record.views import View
from nnparams.interop.torch.record.windows import Replay, Windows

_MOST_AT_ONCE = 1 << 18  # elements of arithmetic, so that its temporaries stay in the cache
_MOST_SHOWN = 6
_WIDE, _LEAST_FACTOR = (torch.float32, torch.float64), 2.0**-50


class Recipe:
    """How the builder filled one tensor.

    Attributes:
        names: the tensor's names in the model as it was built, each of a tie with its layer's outline.
        draws: for each draw that it depends on, the name of the tensor whose key it takes, and which
            of that tensor's draws it is.
        fault: why it cannot be replayed, if so.
    """

    def __init__(self, view: View, names: list[tuple[str, Any]]) -> None:
        self.view, self.names = view, names
        self.operations, reads_unwritten = dependencies(view)
        self.draws: dict[Draw, tuple[str, int]] = {}
        self.fault = "the builder leaves some or all of its elements unwritten" if reads_unwritten else ""
        for each in self.operations:
            if isinstance(each, Lawless):
                self.fault = f"the builder draws it with {each.name}, which has no law here"

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @functools.cached_property
    def _source(self) -> View:
        # Another tensor's draw must be rounded as that tensor has it, or a copy would not equal it.
        is_own = all(owner == self.names[0][0] for owner, _ in self.draws.values())
        return _original(self.view, may_narrow=is_own)

    @functools.cached_property
    def _simplest(self) -> Fill | tuple[Draw, init.Initializer] | None:
        """The one constant, or the one draw and its law, that the tensor comes down to."""
        view = self._source
        match _last_write(view):
            case Fill() as fill:
                return fill
            case Draw() as draw:
                return draw, draw.law
            case Call(arguments=((View() as read, float() | int() as factor), _)) as call if (
                repr(call) == "mul"
            ):
                # Scaling the law gives the very bits of PyTorch's product, in one pass on any device.
                is_exact = (
                    view.dtype == read.dtype
                    and view.dtype in _WIDE
                    and _LEAST_FACTOR < factor < 1 / _LEAST_FACTOR
                )
                before = _last_write(_original(read, may_narrow=False))
                if is_exact and type(before) is Draw and before.law == laws.NORMAL:
                    return before, factor * before.law
        return None

    @functools.cached_property
    def _windows(self) -> Windows:
        return Windows(self._source, self.operations)

    def writer(self, keys: Keys) -> Callable[[torch.Tensor, Window | None], None]:
        """A function that writes a window of the tensor, or all of it, to memory of any dtype and device."""
        view, simplest, replay = self._source, self._simplest, None

        def write(out: torch.Tensor, window: Window | None) -> None:
            nonlocal replay
            takes_draws = _takes_draws(view.dtype, out.dtype)
            if isinstance(simplest, Fill):
                out.fill_(simplest.value)
                return
            if simplest and takes_draws:
                draw, law = simplest
                fill_(out, law, rng=keys(draw), shape=view.shape if window else None, window=window)
                return
            replay, window = replay or Replay(self._windows, keys), window or shards.entire(view.shape)
            if takes_draws and self._windows.is_plain(view):
                replay.write(view, window, out)
                return
            for piece, place in shards.pieces(window, _MOST_AT_ONCE):
                out[place] = replay.values(view, piece).to(self.view.dtype)

        return write

    def description(self, dtype: torch.dtype) -> init.Initializer | str:
        """The equivalent initializer, if there is one, or else the steps in words."""
        match self._simplest:
            case Fill(value=value) if dtype.is_floating_point and dtype in DTYPE_NAMES:
                return _constant(value)
            case (_, law) if _takes_draws(self._source.dtype, dtype):
                return law
        steps = list(dict.fromkeys(repr(each) for each in self.operations if type(each) is not Copy))
        shown = steps if len(steps) <= _MOST_SHOWN else [*steps[: _MOST_SHOWN - 2], "...", steps[-1]]
        is_whole = not self._simplest and self._windows.needs_whole
        return ", ".join(shown or ["empty"]) + " (computed whole)" * is_whole

    def fingerprint(self) -> bytes:
        """A hash of its laws, constants and data, which a builder may have taken from another generator."""
        digest = hashlib.sha256()
        for each in self.operations:
            digest.update(each.data.numpy() if isinstance(each, Data) else repr(each).encode())
        return digest.digest()


def _last_write(view: View) -> Operation | None:
    """The operation that has set all of the view, element for element, if one has."""
    if not (view.version and view.size):
        return None
    last, target = view.history.writes[view.version - 1]
    is_uniform = (
        type(last) is Fill and target.dtype == view.dtype and not view.is_conjugate and target.is_whole
    )
    return last if target[2:] == view[2:] or is_uniform else None


def _original(view: View, may_narrow: bool) -> View:
    """The view that this one is a mere copy of, so that a draw which was copied is still one draw."""
    while type(last := _last_write(view)) is Copy:
        (read,) = last.reads
        narrows = (
            view.dtype in DTYPE_NAMES and read.dtype in _WIDE and read.dtype.itemsize > view.dtype.itemsize
        )
        if read.shape != view.shape or not (read.dtype == view.dtype or (narrows and may_narrow)):
            break
        view = read
    return view


def _takes_draws(recorded: torch.dtype, wanted: torch.dtype) -> bool:
    return wanted in DTYPE_NAMES and recorded.is_complex == wanted.is_complex


@functools.lru_cache(256)
def _constant(value: float) -> init.Initializer:
    return init.Zeros() if value == 0 else init.Ones() if value == 1 else init.Constant(value)


def name_draws(recipes: list[Recipe]) -> None:
    """Give each draw to the first tensor that it was written into, or else the first that depends on it."""
    owners: dict[Draw, tuple[str, int]] = {}
    counts = dict.fromkeys(recipes, 0)
    for is_direct in True, False:
        for recipe in recipes:
            for draw in recipe.operations:
                if (
                    type(draw) is Draw
                    and draw not in owners
                    and (not is_direct or draw.writes[0].history is recipe.view.history)
                ):
                    owners[draw] = recipe.names[0][0], counts[recipe]
                    counts[recipe] += 1
    for recipe in recipes:
        recipe.draws = {draw: owners[draw] for draw in recipe.operations if type(draw) is Draw}


class Build:
    """One call of `deferred`: the name and layer class of each parameter of the whole model."""

    def __init__(self, parameters: list[tuple[str, type]]) -> None:
        self.parameters = parameters
        self.originals: dict[Recipe, torch.Tensor] = {}
        """Those that are still on meta. Each shows a write that came before its copy or its shard."""


class Memo(NamedTuple):
    """The record of one name of a tensor. It goes wherever the layer that holds it goes."""

    name: str
    recipe: Recipe
    build: Build
    version: int
    """The tensor's count of writes when the build ended."""

    def __deepcopy__(self, memo: Any) -> "Memo":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A saved model must load without this library, and with `weights_only`, so only a mark remains.
        return collections.OrderedDict, ()
