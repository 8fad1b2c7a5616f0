import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.spaces import Box, Dict, Discrete, MultiDiscrete

SPACES = [
    Box([0, -3], [1, -2]),
    Box(0, np.inf, (2, 2)),
    Box(0, 255, (3,), np.uint8),
    Discrete(3),
    MultiDiscrete([2, 5]),
    Dict(a=Discrete(2), b=Dict(c=Box(0, 1, (2,), bool))),
]


@pytest.mark.parametrize("space", SPACES, ids=repr)
def test_samples_vary_and_belong(space, key):
    def draw(key):
        sample = space.sample(key)
        return sample, space.contains(sample)

    samples, inside = jax.jit(jax.vmap(draw))(jax.random.split(key, 50))
    assert inside.all()
    for drawn, zero in zip(*map(jax.tree.leaves, (samples, space.zeros())), strict=True):
        assert (drawn.dtype, drawn.shape[1:]) == (zero.dtype, zero.shape)
        assert np.unique(drawn).size > 1


def test_outsiders_do_not_belong():
    assert not Box(0, 1, (2,)).contains(jnp.array([0.5, 1.5]))
    assert not Box(0, 1, (2,)).contains(jnp.array([0.5]))
    assert not Discrete(3).contains(3)
    assert not Discrete(3).contains(1.0)
    assert not Dict(a=Discrete(2)).contains({"b": 0})


def test_impossible_spaces_are_refused():
    with pytest.raises(UsageError, match="low <= high"):
        Box(1, 0)
    with pytest.raises(UsageError, match="n=0"):
        Discrete(0)
