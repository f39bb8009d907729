"""The drivers that run a scalar formula over arrays: element by element, or with reductions over rows."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnparams import buffers, devices, dtypes
from nnparams.arguments import Shape
from nnparams.devices import Array
from nnparams.dtypes import DType
from nnparams.jit import axes, calls, rows
from nnparams.jit.axes import Loop, Strided
from nnparams.jit.calls import Layout, Parameter, Runner
from nnparams.jit.parallelism import LANES, LARGEST_TEAM
from nnparams.jit.rows import Formula, Index, Quantity, Schedule
from nnparams.jit.views import POSITIONS

_WARP = 32
_STRIP = 4 * LANES  # columns that are walked down together

_schedule = functools.cache(Formula.schedule)


def elementwise(formula: Callable[..., Any], width: int = LANES) -> Callable[..., Any]:
    """Compile a function of numbers into one of arrays, which broadcast. It may return a tuple.

    The result takes `out=`, arrays for the first results, which may be inputs but must not otherwise
    overlap them; and `dtype=`, for new results, one for all or a tuple. Other keywords, `None` and bools
    reach the formula as constants. `width` is how many elements the CPU takes at a time.
    """
    return calls.planned(formula, functools.partial(_plan, formula, width, ()))


def rowwise(formula: Callable[..., Any]) -> Callable[..., Any]:
    """`elementwise`, for a formula that calls `row_sum`, `row_mean`, `row_max` or `row_min`.

    A row spans `axis=`: an int, a tuple, or `None` for all; the last by default. A result that is the same
    all along a row has size 1 on those axes.
    """

    def plan(arguments: tuple[Any, ...], out: tuple[Array, ...], axis: Any = -1, **options: Any) -> Runner:
        return _plan(formula, LANES, axis, arguments, out, **options)

    return calls.planned(formula, plan)


def _plan(
    function: Callable[..., Any],
    width: int,
    axis: Any,
    arguments: tuple[Any, ...],
    out: tuple[Array, ...],
    dtype: Any = None,
    **options: Any,
) -> Runner:
    inputs, device = [x for x in arguments if devices.is_array(x)], calls.device_of(arguments, out)
    shape = np.broadcast_shapes(*(array.shape for array in (*inputs, *out)))
    ndim = len(shape)
    row = np.lib.array_utils.normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)
    order = axes.memory_order([_strided(array, shape) for array in (*out, *inputs)], ndim)

    walked = [_strided(x, shape) if _is_walked(x) else None for x in arguments]
    along_row = tuple(x is not None and any(x.shape[axis] != 1 for axis in row) for x in walked)
    formula = Formula(function, tuple(options.items()), along_row)
    schedule = _schedule(formula, tuple(_parameter(x) for x in arguments))

    one_row = tuple(1 if axis in row else size for axis, size in enumerate(shape))
    shapes = [shape if result.kind == "element" else one_row for result in schedule.results]
    if [array.shape for array in out] != shapes[: len(out)]:
        raise ValueError(f"out has shapes {[array.shape for array in out]}, but the results have {shapes}")
    asked = dtype if isinstance(dtype, tuple) else (dtype,) * len(shapes)
    kinds = [_result_dtype(*pair, inputs) for pair in zip(schedule.results, asked, strict=True)]
    new = list(zip(shapes, kinds, strict=True))[len(out) :]
    makers = [_allocator(*pair, order, device) for pair in new]
    if not math.prod(one_row):
        return _runner(lambda *_: None, len(arguments), makers, schedule.is_tuple)

    operands = [x for x in walked if x] + [_strided(array, shape) for array in out]
    operands += [Strided.dense(size, order, kind.itemsize).spread(ndim) for size, kind in new]
    parameters = [_parameter(x) for x in (*arguments, *out)] + [
        Layout(calls.name_of(kind), ()) for _, kind in new
    ]
    launch = _launcher(formula, schedule, parameters, operands, shape, row, order, width, device)
    return _runner(launch, len(arguments), makers, schedule.is_tuple)


def _is_walked(argument: Any) -> bool:
    return devices.is_array(argument) or isinstance(argument, Index)


def _strided(argument: Any, shape: Shape) -> Strided:
    every = range(len(shape))
    if isinstance(argument, Index):
        counted = every if argument.value is None else [every[argument.value]]
        argument = Strided.dense(tuple(shape[axis] if axis in counted else 1 for axis in every), every, 1)
    return Strided(argument.shape, argument.strides).spread(len(shape))


def _parameter(argument: Any) -> Parameter:
    if _is_walked(argument):
        return Layout(POSITIONS if isinstance(argument, Index) else calls.name_of(argument.dtype), ())
    return calls.parameter_for(argument)


def _result_dtype(result: Quantity, asked: Any, inputs: Sequence[Array]) -> DType:
    """A real result has the inputs' dtype, or the widest that they work in if they differ."""
    if asked is not None:
        return np.dtype(asked)
    if result.type.kind == "b":
        return np.dtype(bool)
    reals = {array.dtype for array in inputs if dtypes.is_float(array.dtype)}
    if result.type.kind != "f" or not reals:
        return np.dtype(f"{result.type.kind}{result.type.bits // 8}")
    return reals.pop() if len(reals) == 1 else np.result_type(*map(dtypes.working, reals))


def _allocator(shape: Shape, dtype: DType, order: Sequence[int], device: str) -> Callable[[], Array]:
    empty, moving = devices.module_for(device).empty, [axis for axis in order if shape[axis] > 1]
    if device == devices.CPU and math.prod(shape) * dtype.itemsize >= buffers.FEWEST_BYTES:
        empty = buffers.empty
    if moving == sorted(moving):
        return devices.bind(device, functools.partial(empty, shape, dtype))
    stored, back = [shape[axis] for axis in order], np.argsort(order).tolist()
    return devices.bind(device, lambda: empty(stored, dtype).transpose(back))


def _runner(launch: Runner, count: int, makers: Sequence[Callable[[], Array]], is_tuple: bool) -> Runner:
    def one_new(*given: Any) -> Array:
        result = make()
        launch(*given, result)
        return result

    def any_number(*given: Any) -> Any:
        for maker in makers:
            given += (maker(),)
        launch(*given)
        return given[count:] if is_tuple else given[count]

    if is_tuple or not makers:
        return any_number
    (make,) = makers
    return one_new


def _launcher(
    formula: Formula,
    schedule: Schedule,
    parameters: Sequence[Parameter],
    operands: Sequence[Strided],
    shape: Shape,
    row: Shape,
    order: Sequence[int],
    width: int,
    device: str,
) -> Runner:
    itemsizes = tuple(x.itemsize for x in parameters if isinstance(x, Layout))
    kept = axes.loops([axis for axis in order if axis not in row], shape, operands, itemsizes)
    within = axes.loops([axis for axis in order if axis in row], shape, operands, itemsizes)
    if not row and not schedule.reductions:
        within = []
    across = _lanes_cross_rows(within, [axis in row for axis in order if shape[axis] > 1], device)
    if device != devices.CPU and within and within[-1].extent < _WARP:
        within.sort(key=lambda loop: loop.extent)
    every, lane = kept + within, len(kept) - 1 if across else len(kept) + len(within) - 1
    if across and within:
        width = LARGEST_TEAM if device != devices.CPU else _STRIP if kept[-1].extent >= _STRIP else LANES

    words: list[int] = []
    layouts, numbers = [], iter(range(len(operands)))
    for parameter in parameters:
        if isinstance(parameter, Layout):
            number = next(numbers)
            strides = [loop.strides[number] for loop in every]
            words += [loop.extent for loop in every] + strides
            special = 0, itemsizes[number]
            known = (step if axis == lane and step in special else None for axis, step in enumerate(strides))
            parameter = parameter._replace(strides=tuple(known))
        layouts.append(parameter)

    turns = math.prod(loop.extent for loop in kept)
    if across:
        turns = turns // kept[-1].extent * math.ceil(kept[-1].extent / (width if within else rows.PIECE))
    team = min(max(1 << (every[lane].extent - 1).bit_length(), _WARP), LARGEST_TEAM)
    size = sum(
        math.prod(operand.shape) * itemsize for operand, itemsize in zip(operands, itemsizes, strict=True)
    )
    walk = rows.Walk(formula, schedule, len(kept), across, width)
    return calls.launcher(formula.function.__name__, walk, layouts, words, device, size, (turns, team))


def _lanes_cross_rows(within: Sequence[Loop], in_row: list[bool], device: str) -> bool:
    """Lanes follow memory, but a GPU gives every long row a whole team."""
    if not within:
        return True
    length = math.prod(loop.extent for loop in within)
    return length > 0 and (in_row[-1:] == [False] if device == devices.CPU else length < _WARP)
