"""What a step keeps of an array whose elements no rule reads."""

import math
from typing import Any, NoReturn, Self

from nnparams.devices import Array


class Outline:
    """An array's shape, dtype and memory order. Any use of its elements raises."""

    __slots__ = ("c_contiguous", "dtype", "f_contiguous", "shape")

    def __init__(self, array: Array) -> None:
        flags = array.flags
        self.shape, self.dtype = array.shape, array.dtype
        self.c_contiguous, self.f_contiguous = flags.c_contiguous, flags.f_contiguous

    @property
    def flags(self) -> Self:
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"a rule read an array of shape {self.shape} that was not kept; name it in the operation's reads="
        )

    __array__ = __bool__ = __eq__ = __ne__ = __getitem__ = _refuse
