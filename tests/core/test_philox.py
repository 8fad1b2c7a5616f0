import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.core import philox


@pytest.mark.parametrize("x64", [False, True])
def test_the_bits_are_those_of_jaxs_philox(x64):
    def draws(key):
        first, second = jax.random.split(key, (2, 3))[1, 1:]
        kinds = ["uint8", "uint32", *["uint64"] * x64]
        return [
            jax.random.bits(jax.random.fold_in(first, 2**31 - 1)),
            *(jax.random.bits(second, (3, 5), kind) for kind in kinds),
        ]

    with jax.enable_x64(x64):
        keys = jax.vmap(philox.from_key)(jax.random.split(jax.random.key(0), 4))
        theirs = jax.random.wrap_key_data(jax.random.key_data(keys), impl="philox4x32")
        ours, expected = map(jax.jit(jax.vmap(draws)), (keys, theirs))
        np.testing.assert_equal(*jax.device_get((ours, expected)))


def test_it_compiles_on_each_device_of_a_sweep(key):
    def walk(key):
        def step(n, x):
            return x + jax.random.normal(jax.random.fold_in(philox.from_key(key), n), (3,))

        return jax.lax.fori_loop(0, 2, step, jnp.zeros(3))

    keys, axis = jax.random.split(key, 4), jax.P("members")
    mesh = jax.sharding.Mesh(jax.devices()[:2], "members")
    spread = jax.shard_map(
        jax.vmap(walk), mesh=mesh, in_specs=axis, out_specs=axis, check_vma=False
    )
    np.testing.assert_allclose(jax.jit(spread)(keys), jax.jit(jax.vmap(walk))(keys), rtol=1e-6)
