"""The plainest formulas, which several callers need. Shared, each is traced and loaded once."""

from nnparams.jit.fusion import elementwise, rowwise
from nnparams.jit.rows import row_sum
from nnparams.jit.values import Value

row_sums = rowwise(row_sum)


@elementwise
def scaled(x: Value, factor: Value) -> Value:
    """NumPy would copy short strided rows through a buffer."""
    return x * factor
