import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from nnparams import init
from nnparams.interop.jax import array, initializer
from tests.support import assert_same_bits

HE = init.HeNormal(layout="...io")


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32, "BFloat16"])
def test_both_give_the_plain_result_in_jax_layout(dtype):
    expected = HE.generate((3, 4, 5), dtype=dtype, rng=7)
    draw, key = initializer("he_normal"), jax.random.key(7)
    for made in (
        array("he_normal", [3, 4, 5], dtype=dtype, rng=7),
        array("he_normal", (3, 4, 5), dtype=dtype, rng=key),
        draw(key, (3, 4, 5), dtype),
        draw(jax.random.PRNGKey(7), (3, 4, 5), dtype),
        jax.jit(draw, static_argnums=(1, 2))(key, (3, 4, 5), dtype),
    ):
        assert isinstance(made, jax.Array)
        assert_same_bits(np.asarray(made), expected)


def test_an_explicit_layout_wins():
    table = init.LecunNormal(layout="oi")
    assert_same_bits(np.asarray(array(table, (50, 4), rng=1)), table.generate((50, 4), rng=1))


def test_float64_is_given_or_refused_but_never_narrowed():
    with pytest.raises(ValueError, match="jax_enable_x64"):
        array("normal", 3, dtype="float64")
    assert array("normal", 3, dtype=float).dtype == "float32"
    with jax.enable_x64():
        made = array("normal", 3, dtype="float64", rng=0)
    assert_same_bits(np.asarray(made), init.Normal().generate(3, dtype="float64", rng=0))


def test_vmap_draws_from_each_key():
    draw, keys = initializer("normal"), jax.random.split(jax.random.key(0), 3)
    stacked = np.asarray(jax.vmap(lambda key: draw(key, (2, 5)))(keys))
    assert_same_bits(stacked, np.stack([draw(key, (2, 5)) for key in keys]))
    assert len(np.unique(stacked)) == stacked.size


@pytest.mark.parametrize("key", [jax.random.key(0), jax.random.PRNGKey(0)])
def test_eval_shape_computes_nothing(key):
    abstract = jax.eval_shape(lambda: initializer("normal")(key, (10**6, 10**6), jnp.bfloat16))
    assert (abstract.shape, abstract.dtype) == ((10**6, 10**6), jnp.bfloat16)


def test_flax_models_get_the_plain_result():
    seeds = []

    def recorded(key, shape, dtype):
        high, low = map(int, jax.random.key_data(key))
        seeds.append(high << 32 | low)
        return initializer("he_normal")(key, shape, dtype)

    linear = nnx.Linear(6, 4, kernel_init=recorded, rngs=nnx.Rngs(0))
    assert_same_bits(np.asarray(linear.kernel[...]), HE.generate((6, 4), rng=seeds[0]))

    inputs = jax.random.key(1), jnp.ones((1, 8, 8, 2))
    flax.linen.Conv(4, (3, 3), kernel_init=recorded).init(*inputs)
    layer = flax.linen.Conv(4, (3, 3), kernel_init=initializer("he_normal"), bias_init=initializer(0.5))
    parameters = jax.jit(layer.init)(*inputs)["params"]
    assert_same_bits(np.asarray(parameters["kernel"]), HE.generate((3, 3, 2, 4), rng=seeds[1]))
    assert parameters["bias"].tolist() == [0.5] * 4


def test_bad_input_is_refused_while_tracing():
    draw, key = initializer("he_normal"), jax.random.key(0)
    with pytest.raises(ValueError, match="no fans"):
        jax.eval_shape(lambda key: draw(key, (3,)), key)
    with pytest.raises(TypeError, match="key=7 is not a JAX key"):
        draw(7, (3, 3))
    with pytest.raises(ValueError, match=r"use jax\.vmap"):
        draw(jax.random.split(key), (3, 3))
    with pytest.raises(TypeError, match="NamedSharding"):
        array("normal", 4, sharding=jax.P("x"))


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
def test_an_initializer_takes_out_sharding_as_jaxs_own_do(transform):
    sharding = jax.NamedSharding(jax.make_mesh((1,), ("x",), devices=jax.devices()[:1]), jax.P("x"))
    drawn = transform(lambda key: initializer("normal")(key, (4,), out_sharding=sharding))(jax.random.key(7))
    assert drawn.sharding.is_equivalent_to(sharding, 1)
    assert drawn.tolist() == init.Normal().generate(4, rng=7).tolist()
