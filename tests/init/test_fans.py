import math

import numpy as np
import pytest
import torch

from nnparams import Key, fans, gain, init, nn
from nnparams.init.fans import Axes
from tests.support import assert_same_bits


@pytest.mark.parametrize(
    ("shape", "keywords", "expected"),
    [
        ((128, 784), {}, (784, 128)),
        ((32, 16, 3, 5), {}, (240, 480)),
        ((3, 5, 16, 32), {"layout": "...io"}, (240, 480)),
        ((4, 1, 3, 3), {"groups": 4}, (9, 9)),
        ((16, 4, 3, 3), {"layout": "io..."}, (144, 36)),
        ((3 * 64, 64), {"groups": 3}, (64, 64)),
        ((64, 8, 4), {"layout": "IOO"}, (64, 32)),
        ([7, 10, 20], {"layout": "boi"}, (20, 10)),
        ((2, 3, 5), {"layout": "oki"}, (15, 6)),
        ((7,), {"layout": "o"}, (1, 7)),
        ((7, 3), {"layout": "i..."}, (21, 3)),
        ((4, 7), {"layout": "bi"}, (7, 1)),
    ],
)
def test_fans(shape, keywords, expected):
    assert fans(shape, **keywords) == expected


def test_a_layer_fills_in_only_what_the_user_left_open():
    layer = Axes("io...", 2, (3, 4))
    assert init.HeNormal(gain=2).for_layer(layer) == init.HeNormal(
        gain=2, layout="io...", groups=2, fans=(3, 4)
    )
    assert init.HeNormal(layout="...oi").for_layer(layer) == init.HeNormal(layout="...oi")
    assert init.HeNormal(groups=1).for_layer(layer) == init.HeNormal(layout="io...", groups=1)
    assert init.HeNormal(groups=3).for_layer(layer) == init.HeNormal(layout="io...", groups=3)
    assert init.HeNormal(fans=(1, 1)).for_layer(layer).fans == (1, 1)
    assert init.Orthogonal().for_layer(layer) == init.Orthogonal(layout="io...", groups=2)
    assert init.Normal().for_layer(layer) == init.Normal()


@pytest.mark.parametrize(
    ("keywords", "fan_out"),
    [
        ({}, 9),
        ({"layout": "oi..."}, 9),
        ({"layout": "OIKK"}, 9),
        ({"groups": 1}, 576),
        ({"layout": "oi...", "groups": 1}, 576),
        ({"layout": "oiik"}, 192),
    ],
)
def test_a_layout_that_agrees_with_the_layers_keeps_its_groups(keywords, fan_out):
    layer = nn.Conv2d(64, 64, 3, groups=64, weight_init=init.HeNormal(mode="fan_out", **keywords), rng=1)
    expected = init.Normal(std=math.sqrt(2 / fan_out)).generate((64, 1, 3, 3), rng=Key(1)["weight"])
    assert_same_bits(layer.weight.data, expected)


def test_the_true_layout_of_a_grouped_transposed_convolution_keeps_its_fans():
    layer = Axes("oi...", 4, (18, 27))
    assert init.HeNormal(layout="io...").for_layer(layer) == init.HeNormal().for_layer(layer)


@pytest.mark.parametrize(
    ("stored", "meant"),
    [
        ({"layout": None, "gain": 1.0}, init.DeltaOrthogonal(groups=1)),
        ({"layout": "oi...", "gain": 2.0}, init.Orthogonal(layout="oi...", gain=2, groups=1)),
        ({"layout": None, "groups": 1}, init.Dirac()),
        ({"layout": None, "groups": 1, "fans": None, "gain": 1.0}, init.GlorotNormal()),
        ({"layout": "oi", "groups": 1, "fans": None, "gain": 1.0}, init.GlorotNormal(layout="oi", groups=1)),
        ({"gain": 2.0}, init.Orthogonal(gain=2)),
    ],
)
def test_a_released_config_means_in_a_layer_what_it_meant(stored, meant):
    loaded = init.get({"name": type(meant).__name__, "arguments": stored})
    assert loaded == meant == init.get(loaded.to_config())


@pytest.mark.parametrize(
    "name",
    ["linear", "conv1d", "conv3d", "conv_transpose2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"],
)
def test_gains_are_pytorchs(name):
    assert gain(name) == gain(name.upper().replace("_", "")) == torch.nn.init.calculate_gain(name)


def test_a_callables_gain_restores_its_second_moment():
    assert gain("leaky_relu", 0.2) == torch.nn.init.calculate_gain("leaky_relu", 0.2)
    assert gain(lambda z: np.maximum(z, 0.2 * z)) == pytest.approx(gain("leaky_relu", slope=0.2), rel=1e-9)
    assert gain(np.sin) == pytest.approx(math.sqrt(2 / (1 - math.exp(-2))), rel=1e-9)
    assert gain(lambda z: z > 0) == pytest.approx(math.sqrt(2), rel=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rleu",), "did you mean 'relu'"),
        (("relu", 0.1), "slope=0.1"),
        ((np.zeros_like,), "moment"),
        ((np.sum,), "shape"),
    ],
)
def test_a_bad_activation_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gain(*arguments)
