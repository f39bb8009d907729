"""Checks of the settings of layers and optimizers. Each returns the setting in one standard form."""

import math
import numbers
from typing import Any

import numpy as np

from nnparams.init import arguments


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name}={value!r} is not a bool; use True or False")
    return bool(value)


def integer(name: str, value: Any, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name}={value!r} is not an integer; pass a whole number")
    if int(value) < least:
        raise ValueError(f"{name}={value!r} is too small; pass {least} or more")
    return int(value)


def pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    """`(height, width)`, from that or from one integer for both."""
    both = tuple(value) if arguments.is_sequence(value) else (value, value)
    if len(both) != 2:
        raise ValueError(f"{name}={value!r} is not a pair; pass one integer, or (height, width)")
    return integer(name, both[0], least), integer(name, both[1], least)


def non_negative(name: str, value: Any) -> float:
    number = arguments.real(name, value)
    if number < 0:
        raise ValueError(f"{name}={value!r} is negative; pass 0 or more")
    return number


def fraction(name: str, value: Any) -> float:
    number = arguments.real(name, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{name}={value!r} is not a fraction; pass a number from 0 to 1")
    return number
