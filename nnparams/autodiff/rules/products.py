"""Matrix and tensor products. Half precision is multiplied in float32."""

import collections
import math
import string
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nnparams import dtypes
from nnparams.autodiff.arrays import cast, on_device_of, widen
from nnparams.autodiff.dispatch import UnsupportedArgument, decline, implements, raw
from nnparams.autodiff.operands import operands
from nnparams.autodiff.operation import operation
from nnparams.jit.products import product

# From this many elements in an operand, planning an einsum as matrix products repays its own time.
_WORTH_PLANNING = 4096


def _rows(x: Any) -> Any:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _product(x: Any, y: Any) -> Any:
    try:
        is_stack_by_matrix = x.ndim > 2 and y.ndim == 2 and x.shape[-1] == y.shape[0]
        is_narrow = x.dtype.itemsize == y.dtype.itemsize == 2
    except AttributeError:
        raise ValueError("matmul needs two arrays; use * to multiply by a scalar") from None
    if is_narrow and x.dtype == y.dtype and dtypes.is_half(x.dtype):
        return cast(_product(widen(x), widen(y)), x.dtype)
    if is_stack_by_matrix:  # one large product is faster than many small ones
        return product(_rows(x), y).reshape(*x.shape[:-1], y.shape[1])
    return product(x, y)


def _is_transposed(matrix: Any) -> bool:
    flags = raw(matrix).flags
    return flags.f_contiguous and not flags.c_contiguous


def _left_rule(g: Any, z: Any, x: Any, y: Any) -> Any:
    if y.ndim == 1:
        return g[..., None] * y
    if x.ndim == 1:
        return _product(y, g[..., None])[..., 0]
    if x.ndim == y.ndim == 2 and _is_transposed(x):
        return _product(y, g.T).T
    return _product(g, y.swapaxes(-1, -2))


def _right_rule(g: Any, z: Any, x: Any, y: Any) -> Any:
    if y.ndim == 1:
        return g * x if x.ndim == 1 else _product(g.reshape(g.size), _rows(x))
    if y.ndim > 2:
        return x[:, None] * g[..., None, :] if x.ndim == 1 else _product(x.swapaxes(-1, -2), g)
    if x.ndim != 2:
        x, g = _rows(x), _rows(g)
    # In `x @ W.T`, this order leaves the gradient of `W` contiguous.
    return _product(g.T, x).T if _is_transposed(y) else _product(x.T, g)


matmul = implements(np.matmul)(operation("matmul", _product, _left_rule, _right_rule, reads=("y", "x")))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = operands(a, b)
    if isinstance(axes, int | np.integer):
        axes = range(-int(axes), 0), range(axes)
    summed_a, summed_b = normalize_axis_tuple(axes[0], a.ndim), normalize_axis_tuple(axes[1], b.ndim)
    sizes = [a.shape[axis] for axis in summed_a]
    if sizes != [b.shape[axis] for axis in summed_b]:
        raise ValueError(
            f"axes {summed_a} of shape {a.shape} do not match axes {summed_b} of shape {b.shape}"
        )
    kept_a = [axis for axis in range(a.ndim) if axis not in summed_a]
    kept_b = [axis for axis in range(b.ndim) if axis not in summed_b]
    rows, columns = [a.shape[axis] for axis in kept_a], [b.shape[axis] for axis in kept_b]
    left = a.transpose([*kept_a, *summed_a]).reshape(math.prod(rows), math.prod(sizes))
    right = b.transpose([*summed_b, *kept_b]).reshape(math.prod(sizes), math.prod(columns))
    return matmul(left, right).reshape(rows + columns)


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    decline(out=out)
    a, b = operands(a, b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = operands(a, b)
    return a * b if a.ndim == 0 or b.ndim == 0 else tensordot(a, b, (-1, -1))


@implements(np.outer)
def outer(a: Any, b: Any) -> Any:
    a, b = operands(a, b)
    return a.reshape(-1, 1) * b.reshape(1, -1)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    return matmul(*(array.ravel() for array in operands(a, b)))


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = operands(a, b)
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(*((1,) * (rank - x.ndim) + x.shape for x in (a, b)), strict=True))
    outer_blocks = a.reshape([size for outer, _ in pairs for size in (outer, 1)])
    inner_blocks = b.reshape([size for _, inner in pairs for size in (1, inner)])
    return (outer_blocks * inner_blocks).reshape([outer * inner for outer, inner in pairs])


@implements(np.cross, np.linalg.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = (np.moveaxis(x, place, -1) for x, place in zip(operands(a, b), (axisa, axisb), strict=True))
    if a.shape[-1] != 3 or b.shape[-1] != 3:  # NumPy has deprecated vectors of two
        raise UnsupportedArgument("vectors whose length is not 3")
    (ax, ay, az), (bx, by, bz) = ([widen(x[..., place]) for place in range(3)] for x in (a, b))
    with on_device_of(raw(a)):
        result = np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axisc)
    return cast(result, a.dtype) if a.dtype == b.dtype and dtypes.is_half(a.dtype) else result


@implements(np.einsum)
def einsum(*arguments: Any, optimize: Any = False) -> Any:
    subscripts, *arrays = arguments if isinstance(arguments[0], str) else _from_sublists(arguments)
    arrays = operands(*arrays)
    terms, output = _spell_out(subscripts, [array.ndim for array in arrays])
    for position, term in enumerate(terms):
        terms[position], arrays[position] = _take_diagonals(term, arrays[position])
    optimize = optimize or (len(arrays) > 1 and max(array.size for array in arrays) >= _WORTH_PLANNING)

    return _einsum(_Contraction(terms, output, optimize), *arrays)


class _Contraction(NamedTuple):
    terms: list[str]
    output: str
    optimize: Any

    def run(self, *arrays: Any) -> Any:
        result = np.einsum(
            f"{','.join(self.terms)}->{self.output}", *map(widen, arrays), optimize=self.optimize
        )
        return cast(result, arrays[0].dtype) if len({array.dtype for array in arrays}) == 1 else result

    def gradient(self, place: int, g: Any, arrays: tuple[Any, ...]) -> Any:
        term, shape = self.terms[place], arrays[place].shape
        other_terms = [self.output, *self.terms[:place], *self.terms[place + 1 :]]
        others = [g, *arrays[:place], *arrays[place + 1 :]]
        shared = "".join(letter for letter in term if letter in "".join(other_terms))
        gradient = einsum(f"{','.join(other_terms)}->{shared}", *others, optimize=self.optimize)
        if gradient.shape == shape:
            return gradient
        # Along an axis that no other operand spans, every element has the same gradient.
        gradient = gradient.reshape([gradient.shape[shared.index(c)] if c in shared else 1 for c in term])
        return np.broadcast_to(gradient, np.broadcast_shapes(gradient.shape, shape))


def _einsum_rule(wanted: list[bool], g: Any, z: Any, contraction: _Contraction, *arrays: Any) -> list[Any]:
    return [
        is_wanted and contraction.gradient(place, g, arrays) for place, is_wanted in enumerate(wanted, -1)
    ]


_einsum = operation("einsum", _Contraction.run, fused=_einsum_rule, reads="arrays")


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Turn `einsum(a, [0, 1], b, [1, 2], [0, 2])` into the form with a string."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spell(sublist: Any) -> str:
        return "".join("..." if axis is ... else letters[axis] for axis in sublist)

    subscripts = ",".join(map(spell, arguments[1::2]))
    if len(arguments) % 2:
        subscripts += f"->{spell(arguments[-1])}"
    return subscripts, *arguments[:-1:2]


def _spell_out(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """Each operand's letters and the output's, with nothing left to an ellipsis or implied."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=False)]
    fits = (count == 0 or (count > 0 and "..." in term) for term, count in zip(terms, hidden, strict=False))
    if len(terms) != len(ranks) or not all(fits):
        raise ValueError(f"einsum's subscripts {subscripts!r} do not fit operands with {ranks} dimensions")
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, inputs))
        output = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(hidden)]
    if spare and "..." not in output:
        raise ValueError(f"einsum's subscripts {subscripts!r} need '...' in the output too")
    terms = [
        term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)
    ]
    return terms, output.replace("...", spare)


def _take_diagonals(term: str, array: Any) -> tuple[str, Any]:
    """Leave each letter once in `term`, since a rule cannot name an output axis twice."""
    for letter in dict.fromkeys(term):
        while term.count(letter) > 1:
            first = term.index(letter)
            second = term.index(letter, first + 1)
            if array.shape[first] != array.shape[second]:
                raise ValueError(f"einsum's subscript {letter!r} names unequal axes of shape {array.shape}")
            term, array = term.replace(letter, "", 2) + letter, np.diagonal(array, 0, first, second)
    return term, array
