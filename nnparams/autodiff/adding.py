"""The additions of which a step has many: residual connections, and gradients that meet."""

from typing import Any

import numpy as np

from nnparams import buffers, dtypes, jit


@jit.elementwise
def _plus(x: Any, y: Any) -> Any:
    return x + y


def add(x: Any, y: Any, out: Any = None) -> Any:
    """`numpy.add`. Large arrays are added on every core, into the step's buffers."""
    is_large = type(x) is type(y) is np.ndarray and x.nbytes >= buffers.FEWEST_BYTES
    if is_large and x.shape == y.shape and x.dtype == y.dtype and x.dtype in dtypes.WORKING:
        return _plus(x, y, out=() if out is None else out)
    return np.add(x, y) if out is None else np.add(x, y, out=out)


@jit.kernel
def add_to_rows(rows: jit.View, values: jit.View, table: jit.View) -> None:
    """`numpy.add.at(table, rows, values)`, for rows that are in range. One thread keeps their order."""
    for _ in jit.parallel(1):
        for place in jit.loop(rows.shape[0]):
            for column in jit.lanes(table.shape[1]):
                table[rows[place], column] += values[place, column]
