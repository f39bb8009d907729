"""The JAX adapter on four devices. JAX counts them as it starts, so the checks run in a new process."""

import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import AxisType

from nnparams import init
from nnparams.interop.jax import array, initialize, initializer, keys
from tests.support import assert_same_bits, output_of, run_python, start_python

HE, SHAPE = init.HeNormal(layout="io"), (8, 12)
SPECS = [jax.P(), jax.P("x"), jax.P(None, "y"), jax.P("y", "x"), jax.P(None, ("y", "x"))]
draw = initializer("he_normal")


def test_the_rest_pass_in_a_process_with_four_devices():
    code = (
        f"import pytest; raise SystemExit(pytest.main(['-q', '-o', 'python_functions=check', {__file__!r}]))"
    )
    assert " passed" in run_python(code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=4)


def test_two_processes_make_their_own_shards_from_one_key():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "{}:{}".format(*free.getsockname())
    code = f"""
        import os, jax, pytest
        rank = int(os.environ["RANK"])
        jax.distributed.initialize({address!r}, 2, rank, coordinator_bind_address={address!r})
        from flax import nnx
        from nnparams.interop.jax import initialize
        from tests.interop.test_jax_meshes import Sharded, assert_same_bits, make_mesh, values

        whole = nnx.eval_shape(lambda: Sharded(sharded=False))
        initialize(whole, rng=7)
        with jax.set_mesh(make_mesh()):
            model = nnx.eval_shape(Sharded)
            for rng, message in (None, "unseeded"), (rank, "differs between the processes"):
                with pytest.raises(ValueError, match=message):
                    initialize(model, rng=rng)
            initialize(model, rng=7)
        for value, expected in zip(values(model).values(), jax.device_get(values(whole)).values()):
            for shard in value.addressable_shards:
                assert_same_bits(jax.device_get(shard.data), expected[shard.index])
        print(len(value.addressable_shards))
        """
    ranks = [start_python(code, RANK=rank, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=2) for rank in range(2)]
    assert [output_of(rank)[-1] for rank in ranks] == ["2", "2"]


def make_mesh(*types):
    return jax.make_mesh((2, 2), ("x", "y"), axis_types=types or (AxisType.Auto,) * 2)


@pytest.fixture(params=[AxisType.Explicit, AxisType.Auto], ids=str)
def mesh(request):
    with jax.set_mesh(mesh := make_mesh(request.param, request.param)):
        yield mesh


def assert_holds(made, expected, mesh, spec):
    assert made.sharding.is_equivalent_to(jax.NamedSharding(mesh, spec), made.ndim)
    assert len(made.addressable_shards) == 4
    for shard in made.addressable_shards:
        assert_same_bits(np.asarray(shard.data), np.asarray(expected)[shard.index])


class Watched(init.Initializer):
    """Normal, and it notes the shape of each block that it writes."""

    def __init__(self):
        self._written = []

    def writer(self, block):
        write = init.Normal().writer(block)
        return lambda out, digest: (self._written.append(out.shape), write(out, digest))


@pytest.mark.parametrize("spec", SPECS)
def check_an_array_holds_the_plain_result(spec):
    sharding, generator = jax.NamedSharding(make_mesh(), spec), np.random.default_rng
    made = array("he_normal", SHAPE, dtype="bfloat16", sharding=sharding, rng=generator(0))
    assert_holds(made, HE.generate(SHAPE, dtype="bfloat16", rng=generator(0)), sharding.mesh, spec)


def check_a_scalar_is_replicated():
    assert array(2, (), sharding=jax.NamedSharding(make_mesh(), jax.P())) == 2


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
@pytest.mark.parametrize("spec", [None, *SPECS[3:]])
def check_an_initializer_holds_the_plain_result(mesh, transform, spec):
    made = transform(lambda key: draw(key, SHAPE, out_sharding=spec))(jax.random.key(7))
    assert_holds(made, HE.generate(SHAPE, rng=7), mesh, spec or jax.P())


@pytest.mark.parametrize("second", [AxisType.Explicit, AxisType.Auto])
def check_a_key_may_come_from_outside_the_mesh(second):
    key, mesh, expected = jax.random.key(7), make_mesh(AxisType.Explicit, second), HE.generate(SHAPE, rng=7)
    with jax.set_mesh(mesh):
        assert_holds(jax.jit(draw, static_argnums=1)(key, SHAPE), expected, mesh, jax.P())
        assert_holds(jax.jit(lambda: draw(key, SHAPE))(), expected, mesh, jax.P())


def check_a_key_need_not_be_what_is_transformed(mesh):
    key, expected = jax.random.key(7), HE.generate(SHAPE, rng=7)
    slope = jax.grad(lambda x: (draw(key, SHAPE) * x).sum())(jnp.ones(SHAPE))
    assert_same_bits(np.asarray(slope), expected)


def check_the_mesh_need_not_be_set():
    key, mesh, expected = jax.random.key(7), make_mesh(), HE.generate(SHAPE, rng=7)
    everywhere, rows = jax.NamedSharding(mesh, jax.P()), jax.NamedSharding(mesh, jax.P("x"))
    assert_holds(jax.jit(lambda key: draw(key, SHAPE, out_sharding=rows))(key), expected, mesh, rows.spec)
    assert_holds(jax.jit(lambda key: draw(key, SHAPE), out_shardings=rows)(key), expected, mesh, rows.spec)
    assert_holds(
        jax.jit(lambda key: draw(key, SHAPE))(jax.device_put(key, everywhere)), expected, mesh, jax.P()
    )


def check_out_sharding_computes_only_shards(mesh):
    watched = Watched()
    made = jax.jit(lambda key: initializer(watched)(key, SHAPE, out_sharding=SPECS[3]))(jax.random.key(0))
    made.block_until_ready()
    assert watched._written == [(4, 6)] * 4


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit])
@pytest.mark.parametrize("along", [None, "x"])
def check_vmap_draws_from_each_key(mesh, transform, along):
    grid = jax.random.split(jax.random.key(0), (2, 3))
    seeds = map(keys.seed, np.asarray(jax.random.key_data(grid)).reshape(6, -1))
    expected = np.stack([HE.generate(SHAPE, rng=seed) for seed in seeds]).reshape(2, 3, *SHAPE)
    stacked = jax.vmap(jax.vmap(lambda key: draw(key, SHAPE, out_sharding=jax.P("y"))))
    assert_same_bits(np.asarray(transform(stacked)(jax.device_put(grid, jax.P(along)))), expected)


def check_an_initializer_works_inside_shard_map(mesh):
    each = jax.shard_map(lambda key: draw(key, SHAPE), in_specs=jax.P(), out_specs=jax.P())
    assert_holds(jax.jit(each)(jax.random.key(7)), HE.generate(SHAPE, rng=7), mesh, jax.P())


def check_nnx_jit_builds_a_sharded_layer(mesh):
    def build():
        return nnx.Linear(*SHAPE, kernel_init=nnx.with_partitioning(draw, ("x", "y")), rngs=nnx.Rngs(0))

    assert_holds(nnx.jit(build)().kernel[...], build().kernel[...], mesh, jax.P("x", "y"))


class Sharded(nnx.Module):
    def __init__(self, sharded=True):
        def over(*spec):
            return nnx.with_partitioning(nnx.initializers.normal(), spec if sharded else ())

        @nnx.vmap(transform_metadata={nnx.PARTITION_NAME: "x"})
        def stack(seed):
            return nnx.Linear(4, 6, kernel_init=over(None, "y"), rngs=nnx.Rngs(jax.random.key(seed)))

        rngs, explicit = nnx.Rngs(0), jax.sharding.get_abstract_mesh().explicit_axes
        self.linear = nnx.Linear(*SHAPE, kernel_init=over("x", "y"), rngs=rngs)
        self.table = nnx.Embed(*SHAPE, embedding_init=over(("y", "x")), param_dtype=jnp.bfloat16, rngs=rngs)
        self.up = nnx.ConvTranspose(2, 4, (4, 3), kernel_init=over("x", None, "y"), rngs=rngs)
        self.attention = nnx.MultiHeadAttention(4, 16, kernel_init=over(None, "x", "y"), rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.stack = stack(jnp.arange(4, out_sharding=jax.P("x") if explicit else None))


def values(model, kind=(nnx.Param, nnx.BatchStat)):
    return {path: variable.get_value() for path, variable in nnx.to_flat_state(nnx.state(model, kind))}


@pytest.fixture(scope="module")
def whole():
    model = nnx.eval_shape(lambda: Sharded(sharded=False))
    initialize(model, rng=7)
    return values(model)


@pytest.mark.parametrize("is_real", [False, True])
def check_a_sharded_model_equals_the_whole(whole, mesh, is_real):
    model = nnx.eval_shape(Sharded)
    specs = {path: value.sharding.spec for path, value in values(model).items()}
    assert specs["stack", "kernel"] == jax.P("x", None, "y")
    if is_real:
        initialize(model, rng=1)
    initialize(model, rng=7)
    for path, value in values(model).items():
        assert_holds(value, whole[path], mesh, specs[path])
    step = nnx.jit(lambda model: model.dropout(model.linear.bias[...]), donate_argnums=0)
    assert step(model).shape == (12,)


def check_each_shard_is_computed_once_and_alone(mesh):
    model, linear, up, stack = nnx.eval_shape(Sharded), Watched(), Watched(), Watched()
    initialize(model, {"linear.weight": linear, "linear.bias": up, "stack.*.weight": stack}, rng=0)
    assert (linear._written, up._written, stack._written) == ([(6, 4)] * 4, [(12,)], [(3, 4)] * 8)


def check_part_of_a_sharded_stack_may_be_kept(whole, mesh):
    model = nnx.eval_shape(Sharded)
    initialize(model, rng=7)
    initialize(model, {"stack.2.weight": 5, "*": init.KEEP}, rng=0)
    expected = np.array(whole["stack", "kernel"])
    expected[2] = 5
    assert_holds(model.stack.kernel[...], expected, mesh, jax.P("x", None, "y"))


def check_a_real_model_brings_its_mesh_and_an_abstract_one_needs_it(whole):
    with jax.set_mesh(mesh := make_mesh()):
        real, abstract = nnx.eval_shape(Sharded), nnx.eval_shape(Sharded)
        initialize(real, rng=0)
    initialize(real, rng=7)
    assert_holds(real.linear.kernel[...], whole["linear", "kernel"], mesh, jax.P("x", "y"))
    with pytest.raises(ValueError, match=r"linear\.kernel is to be sharded .* jax\.set_mesh"):
        initialize(abstract, rng=7)


def check_annotations_count_when_the_mesh_comes_later(whole):
    with nnx.use_eager_sharding(False):
        model = nnx.eval_shape(Sharded)
    with jax.set_mesh(mesh := make_mesh()):
        initialize(model, rng=7)
    assert_holds(model.linear.kernel[...], whole["linear", "kernel"], mesh, jax.P("x", "y"))
