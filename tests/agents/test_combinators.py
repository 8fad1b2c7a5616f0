import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UsageError, agents
from tests.probes import always, close


class Counter(agents.Agent):
    """Adds `by` to its memory on each step, and writes the total."""

    by: int = 1

    def init(self, key, inputs):
        return agents.Variables(initial_carry=jnp.int32(0))

    def step(self, variables, carry, inputs, key):
        return carry + self.by, {"action": carry + self.by}


def unrolled(agent, obs, first):
    key = jax.random.key(0)
    variables = agent.init(key, {"obs": jax.tree.map(lambda x: x[0, 0], obs)})
    return agents.unroll(agent, variables, {"obs": obs}, first, key)[1]


def test_a_chain_passes_writes_along(key):
    double = agents.stateless(lambda x: {"y": 2 * x["obs"]})
    add = agents.stateless(lambda x: {"y": x["y"] + x["obs"]})
    assert agents.chain(double, add).step(agents.Variables(), (), {"obs": 2}, key)[1] == {"y": 6}


def test_memory_is_cleared_before_an_episodes_first_row():
    first = jnp.array([True, False, False, True, False])[:, None]
    assert unrolled(Counter(), jnp.zeros((5, 1)), first)["action"][:, 0].tolist() == [1, 2, 3, 1, 2]


def test_select_advances_only_the_chosen_childs_memory():
    chooser = agents.stateless(lambda x: {"choice": x["obs"]})
    agent = agents.select(chooser, [Counter(1), Counter(10)])
    writes = unrolled(agent, jnp.array([[0], [1], [1], [0]]), jnp.zeros((4, 1), bool))
    assert writes["action"][:, 0].tolist() == [1, 10, 20, 2]


def test_select_refuses_children_that_act_differently():
    agent = agents.select(always(0), [always(1), always([1, 2])])
    with pytest.raises(UsageError, match="act alike"):
        unrolled(agent, jnp.zeros((1, 1)), jnp.ones((1, 1), bool))


NETWORKS = {
    "mlp": agents.mlp((5, 3)),
    "cnn and gru": agents.chain(agents.cnn((2,)), agents.gru(3)),
    "normalizer and lstm": agents.chain(agents.normalizer(), agents.lstm(3)),
    "ensemble": agents.ensemble(agents.mlp((3,)), 2, "features"),
    "flax": agents.chain(agents.mlp((3,)), agents.from_flax(nn.LayerNorm())),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_replay_equals_stepping_in_value_and_gradient(name, key):
    agent, rng = NETWORKS[name], np.random.default_rng(0)
    obs = {"image": rng.normal(size=(5, 2, 3, 3)), "vector": rng.normal(size=(5, 2, 2))}
    first = jnp.asarray(rng.random((5, 2)) < 0.3)

    def replayed(variables):
        return agents.unroll(agent, variables, {"obs": obs}, first, key)[1]["features"]

    def stepped(variables):
        def one_step(carry, row):
            carry = jax.tree.map(
                lambda a, b: jnp.where(row[1], a, b), variables.initial_carry, carry
            )
            carry, writes = agent.step(variables, carry, {"obs": row[0]}, key)
            return carry, writes["features"]

        column = lambda rows: jax.lax.scan(one_step, variables.initial_carry, rows)[1]  # noqa: E731
        return jax.vmap(column, 1, 1)((obs, first))

    @jax.jit
    def both():
        variables = agent.init(key, {"obs": jax.tree.map(lambda x: x[0, 0], obs)})

        def measure(run):
            def total(params):
                features = run(variables._replace(params=params))
                return jnp.sin(features + 1).sum(), features

            return jax.grad(total, has_aux=True)(variables.params)

        return measure(replayed), measure(stepped)

    jax.tree.map(lambda a, b: close(a, b, 1e-3), *both())
