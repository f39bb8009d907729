"""Checks of what users pass. Each returns the argument in one standard form."""

import math
import numbers
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]
Size = int | np.integer
ShapeLike = Size | Sequence[Size] | np.ndarray
Window = tuple[slice, ...]

MOST_ELEMENTS = 2**62
DEEPEST = 100
_ONLY_INT = frozenset({int})


def is_sequence(value: object) -> bool:
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim == 1)


def unchecked(name: str, value: Any) -> Any:
    return value


def real(name: str, value: Any, *, finite: bool = True) -> float:
    is_scalar = isinstance(value, (numbers.Real, np.generic)) or getattr(value, "shape", None) == ()
    if not is_scalar or isinstance(value, (bool, np.bool_, str, np.complexfloating)):
        raise TypeError(f"{name}={value!r} is not a real number; pass an int or a float")
    number = float(value) + 0.0  # −0.0 becomes 0.0
    if math.isnan(number) or (finite and math.isinf(number)):
        raise ValueError(f"{name}={value!r} is not finite; pass a finite number")
    return number


def positive(name: str, value: Any) -> float:
    number = real(name, value)
    if number <= 0:
        raise ValueError(f"{name}={value!r} must be above 0; pass a positive number")
    return number


def non_negative(name: str, value: Any) -> float:
    number = real(name, value)
    if number < 0:
        raise ValueError(f"{name}={value!r} is negative; pass 0 or more")
    return number


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name}={value!r} is not a bool; use True or False")
    return bool(value)


def fraction(name: str, value: Any) -> float:
    number = real(name, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{name}={value!r} is not a fraction; pass a number from 0 to 1")
    return number


def integer(name: str, value: Any, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name}={value!r} is not an integer; pass a whole number")
    if int(value) < least:
        raise ValueError(f"{name}={value!r} is too small; pass {least} or more")
    return int(value)


def count(name: str, value: Any) -> int:
    return integer(name, value, 1)


def pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    """`(height, width)`, from that or from one integer for both."""
    both = tuple(value) if is_sequence(value) else (value, value)
    if len(both) != 2:
        raise ValueError(f"{name}={value!r} is not a pair; pass one integer, or (height, width)")
    return integer(name, both[0], least), integer(name, both[1], least)


def squeezed(name: str) -> str:
    """A name without its case and separators."""
    return "".join(filter(str.isalnum, name.lower()))


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """The one of `choices` that `value` spells, in any case, with or without underscores."""
    spellings = {squeezed(option): option for option in choices}
    if isinstance(value, str) and squeezed(value) in spellings:
        return spellings[squeezed(value)]
    import difflib  # only errors need it

    nearest = [spellings[near] for near in difflib.get_close_matches(squeezed(str(value)), spellings)]
    guess = f"did you mean {' or '.join(map(repr, nearest))}? The" if nearest else "the"
    raise ValueError(f"{name}={value!r} is unknown; {guess} choices are {', '.join(choices)}")


def one_of(choices: Collection[str]) -> Callable[[str, Any], str]:
    """The check `choice`, for these choices."""
    return lambda name, value: (
        value if type(value) is str and value in choices else choice(name, value, choices)
    )


def is_plain_shape(value: ShapeLike) -> bool:
    """Whether it is a tuple of ints, and so fit for a key: `(3.0,)` and `(True,)` would pass for others."""
    return type(value) is tuple and _ONLY_INT.issuperset(map(type, value))


def shape(value: Any) -> Shape:
    sizes = tuple(value) if is_sequence(value) else (value,)
    for size in sizes:
        if type(size) is not int and (isinstance(size, bool) or not isinstance(size, numbers.Integral)):
            raise TypeError(
                f"shape={value!r} has the size {size!r}, which is not an integer; "
                "give whole sizes, and all else by keyword"
            )
        if size < 0:
            raise ValueError(
                f"shape={value!r} has a negative size; give sizes of 0 or more, and all else by keyword"
            )
    sizes = tuple(map(operator.index, sizes))
    if math.prod(filter(None, sizes)) > MOST_ELEMENTS:
        raise ValueError(f"shape={value!r} has too many elements; the limit is 2**62")
    return sizes


def window(value: Window | slice | None, whole: Shape) -> tuple[Shape, Shape]:
    """The start and the shape of `array[value]`, for an array of shape `whole`."""
    if value is None:
        return (0,) * len(whole), whole
    parts = list(value) if isinstance(value, (tuple, list)) else [value]
    gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    del parts[gap : gap + 1]
    if len(parts) > len(whole):
        raise ValueError(f"window={value!r} has more axes than shape={whole}; give one slice for each")
    parts[gap:gap] = [slice(None)] * (len(whole) - len(parts))
    if not all(isinstance(part, slice) for part in parts):
        raise TypeError(f"window={value!r} is not a tuple of slices; write it like numpy.s_[2:3, :8]")
    try:
        ranges = [range(size)[part] for size, part in zip(whole, parts, strict=True)]
    except TypeError:
        raise TypeError(f"window={value!r} has a bound that is not an integer; use whole numbers") from None
    if any(span.step != 1 for span in ranges):
        raise ValueError(f"window={value!r} has a step; take a window of step 1, and then index the result")
    return tuple(span.start for span in ranges), tuple(map(len, ranges))


def window_at(start: Shape, size: Shape) -> Window:
    """The inverse of `window`."""
    return tuple(slice(begin, begin + extent) for begin, extent in zip(start, size, strict=True))


def nested(name: str, value: Any) -> Any:
    """`value`, if its dicts, lists and tuples nest at most `DEEPEST` deep, and so are safe to recurse on."""
    level = [value]
    for _ in range(DEEPEST + 1):
        holders = {id(item): item for item in level if isinstance(item, (dict, list, tuple))}.values()
        if not holders:
            return value
        level = [item for held in holders for item in (held.values() if isinstance(held, dict) else held)]
    raise ValueError(f"{name} is nested too deeply; the limit is {DEEPEST} levels of dicts and lists")
