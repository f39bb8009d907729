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


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32, "BFloat16", jnp.complex64])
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


def test_complex128_is_given_or_refused_but_never_narrowed():
    with pytest.raises(ValueError, match="or use complex64"):
        array("normal", 3, dtype="complex128")
    assert array("normal", 3, dtype=complex).dtype == "complex64"
    with jax.enable_x64():
        assert array("normal", 3, dtype=complex).dtype == "complex128"


@pytest.mark.parametrize("name", ["lecun_normal", "lecun_uniform"])
def test_a_complex_dense_layer_has_a_mean_squared_modulus_of_one_over_fan_in(name):
    for kernel_init in initializer(name), getattr(jax.nn.initializers, name)():
        layer = flax.linen.Dense(300, param_dtype=jnp.complex64, kernel_init=kernel_init)
        kernel = np.asarray(jax.jit(layer.init)(jax.random.key(0), jnp.ones(200))["params"]["kernel"])
        assert kernel.dtype == "complex64"
        assert [kernel.real.var(), kernel.imag.var()] == pytest.approx([1 / 400] * 2, rel=0.03)


@pytest.mark.parametrize(("layout", "in_axis", "out_axis"), [("bo", (), 1), ("bi", 1, ())])
@pytest.mark.parametrize("mode", ["fan_in", "fan_out"])
def test_a_layout_may_lack_an_input_or_an_output_axis_as_jaxs_may(layout, in_axis, out_axis, mode):
    theirs = jax.nn.initializers.variance_scaling(1, mode, "normal", in_axis, out_axis, batch_axis=0)
    ours = initializer(init.VarianceScaling(mode=mode, layout=layout))
    spreads = [float(draw(jax.random.key(0), (300, 100)).std()) for draw in (ours, theirs)]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.03)


def test_a_key_need_not_be_what_is_transformed():
    key = jax.random.key(7)
    scaled = jax.vmap(lambda x: initializer("normal")(key, (4,)) * x)(jnp.ones(1))
    assert_same_bits(np.asarray(scaled), init.Normal().generate((1, 4), rng=7))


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
