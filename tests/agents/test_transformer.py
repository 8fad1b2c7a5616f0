import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import agents
from jaxrl.core import trees
from tests.probes import close


def setup(key, length, **settings):
    agent = agents.transformer(8, heads=2, **settings)
    obs = jax.random.normal(key, (length, 2, 3))
    return agent, jax.jit(agent.init)(key, {"obs": obs[0, 0]}), obs


@pytest.mark.parametrize(
    ("length", "window"), [(5, 1), (5, 8), (70, 4), pytest.param(90, 40, marks=pytest.mark.slow)]
)
def test_the_step_form_and_the_sequence_form_agree(length, window, key):
    agent, variables, obs = setup(key, length, layers=2, window=window)
    first = jax.random.bernoulli(key, 2 / length, (length, 2))

    @jax.jit
    def both(carry):
        history = agents.History({"obs": obs}, first, jax.random.split(key, first.shape), carry)
        return agent.replay(variables, history), agents.Agent.replay(agent, variables, history)

    carry = trees.repeat(variables.initial_carry, 2)
    for _ in range(2):  # the second pass starts from a cache that holds something
        whole, stepped = both(carry)
        jax.tree.map(lambda a, b: close(a, b, 1e-4), whole, stepped)
        carry = whole[0]


@pytest.mark.parametrize(("layers", "start", "oldest"), [(1, 0, 31), (2, 0, 28), (2, 32, 32)])
def test_a_step_sees_its_window_but_not_the_future_or_an_earlier_episode(
    layers, start, oldest, key
):
    agent, variables, obs = setup(key, 40, layers=layers, window=4)
    first = jnp.zeros((40, 2), bool).at[start].set(True)

    def output(obs):
        return agents.unroll(agent, variables, {"obs": obs}, first, key)[1]["features"][34, 0, 0]

    influence = np.abs(jax.jit(jax.grad(output))(obs)).sum(-1)
    assert np.argwhere(influence).tolist() == [[row, 0] for row in range(oldest, 35)]
