"""A user's own `fill`: as a class, a subclass of a built-in, or a function."""

import dataclasses
import random

import numpy as np
import pytest
import torch

import nnparams
from nnparams import Generator, Key, init, nn
from nnparams.init.fans import Axes
from tests.support import assert_same_bits

FLAX = Axes("...io")


@dataclasses.dataclass(frozen=True)
class Shifted(init.HeNormal):
    shift: float = 1.0

    def fill(self, array, key):
        super().fill(array, key)
        array += self.shift


def test_a_subclass_of_a_built_in_is_honoured_everywhere():
    mine, shape, key = Shifted(2, mode="fan_out"), (8, 2, 3, 3), Key(1)["weight"]
    expected = init.HeNormal(mode="fan_out").generate(shape, rng=key) + 2
    assert_same_bits(mine.generate(shape, rng=key), expected)
    assert_same_bits(mine(np.empty(shape, "f", "F"), rng=key), expected)
    assert_same_bits(mine.generate(shape, rng=key, window=np.s_[2:5]), expected[2:5])
    assert_same_bits((0.5 * mine).generate(shape, rng=key), expected / 2)
    grouped = init.HeNormal(mode="fan_out", groups=4).generate(shape, rng=key) + 2
    assert_same_bits(nn.Conv2d(8, 8, 3, groups=4, weight_init=mine, rng=1).weight.data, grouped)


def test_a_subclass_of_a_constant_may_draw():
    class Noisy(init.Identity):
        def fill(self, array, key):
            super().fill(array, key)
            array += init.Normal(std=0.01).generate(array.shape, rng=key)

    expected = np.eye(3, dtype="f") + init.Normal(std=0.01).generate((3, 3), rng=1)
    assert_same_bits(Noisy().generate((3, 3), rng=1), expected)


@pytest.mark.parametrize(
    "draw",
    [np.random.rand, random.random, lambda: torch.rand(()).item(), lambda: np.random.default_rng().random()],
)
def test_a_draw_that_ignores_the_key_is_refused_for_a_window(draw):
    unkeyed, shard = init.get(lambda array: array.fill(draw())), np.ones((2, 4), "f")
    assert unkeyed.generate((4, 4)).shape == (4, 4)
    for initializer in unkeyed, 2 * unkeyed, init.Icnr(unkeyed), unkeyed.for_layer(FLAX):
        with pytest.raises(ValueError, match="other values each time for one key"):
            initializer.fill_window(shard, (8, 4), np.s_[:2], rng=1)
    assert (shard == 1).all()


def test_a_numpy_generator_that_is_seeded_from_the_key_has_windows():
    def gamma(array, rng):
        array[...] = np.random.default_rng(list(rng.digest)).gamma(2, size=array.shape)

    whole = init.get(gamma).generate(9, rng=1)
    assert_same_bits(init.get(gamma).generate(9, rng=1, window=np.s_[3:]), whole[3:])


def laplace(array):
    u = init.Uniform(low=-0.5, high=0.5)(array)
    array[...] = -np.sign(u) * np.log1p(-2 * abs(u))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_halves_are_computed_in_float32_and_rounded_once(dtype):
    drawn = init.get(laplace).generate((1024, 1024), dtype=dtype, rng=1)
    assert np.isfinite(drawn).all()
    assert_same_bits(drawn, init.get(laplace).generate((1024, 1024), rng=1).astype(dtype))


def test_a_function_may_ask_for_the_half_type_itself():
    def size(array):
        array.fill(array.itemsize)

    assert init.get(size).generate((), dtype="float16") == 4
    size.widens_halves = False
    assert init.get(size).generate((), dtype="float16") == 2


def test_values_that_overflow_the_dtype_are_refused():
    with pytest.raises(ValueError, match="can reach 1e\\+06, but float16 ends"):
        init.get(lambda array: array.fill(1e6)).generate(3, dtype="float16")
    assert np.isinf(init.get(lambda array: array.fill(np.inf)).generate(3, dtype="float16")).all()


@pytest.mark.parametrize(
    "fill",
    [
        lambda array: init.HeUniform()(array),
        lambda array: np.copyto(array, nnparams.he_uniform(array.shape).data),
        lambda array: np.copyto(array, (2 * init.HeUniform()).generate(array.shape) / 2),
    ],
)
@pytest.mark.parametrize("axes", [FLAX, Axes("io"), Axes("oi", fans=(3, 3)), Axes("oi")])
def test_what_a_function_calls_learns_the_layers_axes(fill, axes):
    expected = init.HeUniform().for_layer(axes).generate((512, 8), rng=Generator(Key(1)))
    assert_same_bits(init.get(fill).for_layer(axes).generate((512, 8), rng=1), expected)
    outside = init.HeUniform().generate((512, 8), rng=Generator(Key(1)))
    assert_same_bits(init.get(fill).generate((512, 8), rng=1), outside)


def test_a_slice_has_the_layers_layout_and_a_transpose_does_not():
    def fill(array, rng):
        init.HeUniform()(array[:, :4], rng=rng)
        init.HeUniform()(array[:, 4:].T, rng=rng)

    weight = init.get(fill).for_layer(FLAX).generate((600, 8), rng=1)
    for half in np.split(weight, 2, axis=1):
        assert abs(half).max() == pytest.approx(0.1, rel=0.01)
