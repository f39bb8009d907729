"""Every initializer gives the CPU's bits on a GPU; the orthogonal ones, which multiply, come close."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnparams import devices, dtypes, init
from tests.gpu.comparing import assert_close, each_dtype
from tests.init import test_objects
from tests.support import assert_same_bits


def assert_same_draw(initializer, actual, expected, device):
    if "Orthogonal" in type(initializer).__name__:
        assert_close(actual, expected, expected.dtype.name, device)
    else:
        assert devices.device_of(actual) == device
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("name", test_objects.KINDS)
@settings(max_examples=15)
@given(data=st.data())
def test_any_window_and_any_strides(name, cuda, data):
    initializer, shape, dtype = data.draw(test_objects.cases(name))
    window, expected = data.draw(test_objects.windows(shape)), initializer.generate(shape, dtype=dtype, rng=1)
    drawn = initializer.generate(shape, dtype=dtype, device=cuda, rng=1, window=window)
    assert_same_draw(initializer, drawn, expected[window], cuda)

    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, -1, 2])) for _ in shape]
    sizes = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    memory = devices.to_device(np.full(sizes, 77, dtypes.resolve(dtype)), cuda)
    view = memory[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order).tolist())
    initializer(view, rng=1)
    assert np.count_nonzero(memory.get() == 77) == memory.size - view.size
    assert_same_draw(initializer, view, expected, cuda)


@each_dtype
@pytest.mark.parametrize(
    ("initializer", "shape"),
    [
        *[(kind, shape) for kind in (init.Normal(), init.Ones(), init.Constant(-2.5))
          for shape in [(), (0,), (3, 0), (1,)]],
        *[(init.Sparse(sparsity=share), shape) for share in (0.01, 0.5, 1)
          for shape in [(1, 3), (300, 5), (5000, 3)]],
        *[(init.Orthogonal(), shape) for shape in [(1, 1), (1, 9), (9, 1), (300, 260), (20_000, 3), (0, 3)]],
        (init.DeltaOrthogonal(), (8, 4, 3, 3)),
        (init.Dirac(groups=2), (8, 3, 3, 3, 2)),
    ],
    ids=repr,
)  # fmt: skip
def test_odd_shapes(initializer, shape, dtype, cuda):
    drawn = initializer.generate(shape, dtype=dtype, device=cuda, rng=1)
    assert_same_draw(initializer, drawn, initializer.generate(shape, dtype=dtype, rng=1), cuda)
