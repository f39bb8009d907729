"""Operations written as scalar formulas, which run as kernels, and at higher orders on tracked values.

A formula uses operators and the functions here, each of which takes a kernel's values or tracked arrays.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from nnparams import devices, jit
from nnparams.arguments import Shape
from nnparams.autodiff import is_tracked, operation, raw
from nnparams.autodiff.indices import coordinates
from nnparams.jit.rows import Index
from nnparams.scopes import scoped

Formula = Callable[..., Any]
Launch = tuple[Formula, Formula, list[int]]
"""A kernel, what picks its inputs from a rule's, and the positions whose gradients it gives."""

_MOST_PLANS = 1024
_axis: ContextVar[Any] = ContextVar("nnparams.row_axis")


def _either(in_kernel: Formula, on_arrays: Formula) -> Formula:
    return lambda *args: (in_kernel if any(type(x) is jit.Value for x in args) else on_arrays)(*args)


def _on_rows(name: str) -> Formula:
    return lambda x: getattr(x, name)(axis=_axis.get(), keepdims=True)


where, at_least = _either(jit.where, np.where), _either(jit.at_least, np.maximum)
exp, sqrt = _either(jit.exp, np.exp), _either(jit.sqrt, np.sqrt)
log = _either(jit.log, np.errstate(divide="ignore")(lambda x: np.log(x)))
row_sum, row_mean = _either(jit.row_sum, _on_rows("sum")), _either(jit.row_mean, _on_rows("mean"))
row_max = _either(jit.row_max, _on_rows("max"))


def _parameters(formula: Formula) -> tuple[str, ...]:
    return formula.__code__.co_varnames[: formula.__code__.co_argcount]


def _by_name(formula: Formula, values: dict[str, Any]) -> Any:
    return formula(*(values[name] for name in _parameters(formula)))


def fused(
    name: str,
    formula: Formula,
    *gradients: Formula,
    rows: bool = False,
    saves: tuple[str, Formula] | None = None,
    private: str = "",
) -> Formula:
    """A differentiable function of the formula's parameters, whose arrays are float32 or float64.

    >>> relu = fused("relu", lambda x: at_least(x, 0), lambda g, z: where(z > 0, g, 0))

    Args:
        gradients: a formula for each of the leading parameters. Each names what it reads, and only that is
            kept: `g`, the result `z`, the parameters, and what is saved. Broadcast axes are summed.
        rows: whether the formulas reduce over rows. The function then takes their `axis` after the rest.
        saves: names, and the formula of their values, one for each row. They are the last parameters of
            `formula`, but not of the function, which after `axis` may take a callback to show them to.
        private: as for `operation`.
    """
    built = _Fused(name, formula, gradients, rows, saves)
    rules = [built.rule(gradient) for gradient in gradients]
    reads = [" ".join(built.reads(gradient) & {"z", *built.given}) for gradient in gradients]
    return operation(
        name, built.forward(), *rules, reads=reads, private=private, saves=bool(saves), fused=built.pull_back
    )


def scalar(name: str, in_kernel: Formula, gradient: Formula) -> Formula:
    """One of `jit`'s functions of a number, for use in formulas."""
    return _either(in_kernel, fused(name, lambda x: in_kernel(x), gradient))


def over_last_axis(formula: Formula) -> Formula:
    """A formula of rows, for another operation's rule: a kernel, unless an array is tracked."""
    kernel = jit.rowwise(formula)

    def call(*arrays: Any) -> Any:
        if not any(map(is_tracked, arrays)):
            return kernel(*arrays)
        with scoped(_axis, -1):
            return formula(*arrays)

    return call


class _Fused:
    def __init__(
        self,
        name: str,
        formula: Formula,
        gradients: Sequence[Formula],
        rows: bool,
        saves: tuple[str, Formula] | None,
    ) -> None:
        self.name, self.formula, self.gradients, self.rows = name, formula, gradients, rows
        self.saved = saves[0].split() if saves else []
        self.statistics: Formula = saves[1] if saves else lambda: ()
        self.given = [name for name in _parameters(formula) if name not in self.saved]
        # Where each name is among a rule's arguments. What is saved comes last.
        self.places = {name: place for place, name in enumerate(("g", "z", *self.given, "axis"))}
        self.places.update((name, place) for place, name in enumerate(self.saved, -len(self.saved)))
        self.kernels: dict[Any, list[Launch]] = {}

    def reads(self, gradient: Formula) -> set[str]:
        names = set(_parameters(gradient))
        return names if names.isdisjoint(self.saved) else names | set(_parameters(self.statistics))

    def forward(self) -> Formula:
        def with_saved(*args: Any) -> Any:
            saved = _by_name(self.statistics, dict(zip(self.given, args, strict=True)))
            result = self.formula(*args, *saved)
            return (result, *saved) if saved else result

        def by_rows(*args: Any) -> Any:
            results = kernel(*args[:count], axis=args[count])
            for observe in args[count + 1 :]:
                observe(*results[1:])
            return results

        with_saved.__name__ = self.name
        kernel, count = (jit.rowwise if self.rows else jit.elementwise)(with_saved), len(self.given)
        return by_rows if self.rows else kernel

    def rule(self, gradient: Formula) -> Formula:
        """`gradient` on tracked values. What was saved has no history, so it is worked out again."""

        def rule(*args: Any) -> Any:
            values = dict(zip(("g", "z", *self.given, "axis"), args, strict=False))
            for name, value in values.items():
                if isinstance(value, Index):
                    values[name] = _along(value, args[2].shape, raw(args[0]))
            with scoped(_axis, values.get("axis")):
                if not set(_parameters(gradient)).isdisjoint(self.saved):
                    values.update(zip(self.saved, _by_name(self.statistics, values), strict=True))
                return _by_name(gradient, values)

        named = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in ("g", "z", *self.given)
        ]
        rule.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
        return rule

    def pull_back(self, wanted: list[bool], *args: Any) -> dict[int, Any]:
        shapes = [args[2 + position].shape if asked else None for position, asked in enumerate(wanted)]
        key = (args[self.places["axis"]] if self.rows else (), args[1].shape, *shapes)
        found: dict[int, Any] = {}
        for kernel, pick, positions in self.kernels.get(key) or self._plan(key):
            for place, gradient in enumerate(kernel(*pick(args))):
                shape = shapes[position := positions[place]]
                found[position] = gradient if gradient.shape == shape else gradient.reshape(shape)
        return found

    def _plan(self, key: tuple[Any, ...]) -> list[Launch]:
        """One kernel for each set of axes that gradients reduce over."""
        axis, result, *shapes = key
        full = np.broadcast_shapes(result, *(shape for shape in shapes if shape is not None))
        row = np.lib.array_utils.normalize_axis_tuple(range(len(full)) if axis is None else axis, len(full))
        groups: dict[Shape, list[tuple[int, bool]]] = {}
        for position, shape in enumerate(shapes):
            if shape is not None:
                padded = (1,) * (len(full) - len(shape)) + shape
                summed = tuple(axis for axis, size in enumerate(full) if size != padded[axis])
                groups.setdefault(summed or tuple(sorted(row)), []).append((position, bool(summed)))
        if len(self.kernels) > _MOST_PLANS:
            self.kernels.clear()
        plan: list[Launch] = []
        for axes, members in groups.items():
            kernel, pick = _gradient_kernel(self, tuple(members))
            plan.append((functools.partial(kernel, axis=axes), pick, [position for position, _ in members]))
        self.kernels[key] = plan
        return plan


@functools.cache
def _gradient_kernel(built: _Fused, members: tuple[tuple[int, bool], ...]) -> tuple[Formula, Formula]:
    """The gradients at these positions, summed or not, and what picks their inputs from a rule's."""
    read = {name for position, _ in members for name in _parameters(built.gradients[position])}
    names = [*sorted(read - {"g"}, key=list(built.places).index), "g"]  # results follow the first's layout

    def gradients(*args: Any) -> tuple[Any, ...]:
        values = dict(zip(names, args, strict=True))
        found = [(_by_name(built.gradients[position], values), summed) for position, summed in members]
        return tuple(jit.row_sum(gradient) if summed else gradient for gradient, summed in found)

    gradients.__name__ = f"{built.name}_gradients"
    places = [built.places[name] for name in names]
    return jit.rowwise(gradients), operator.itemgetter(*places if places[1:] else [slice(1)])


def _along(index: Index, shape: Shape, like: Any) -> Any:
    """What `jit.indices(axis)` stands for, as an array."""
    return coordinates(devices.array_module(like), shape, range(len(shape))[index.value or 0])


sigmoid = scalar("sigmoid", jit.sigmoid, lambda g, z: (1 - z) * z * g)
normal_pdf = scalar("normal_pdf", jit.normal_pdf, lambda g, z, x: -x * z * g)
normal_cdf = scalar("normal_cdf", jit.normal_cdf, lambda g, x: normal_pdf(x) * g)
