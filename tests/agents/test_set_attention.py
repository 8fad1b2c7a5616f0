import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UsageError, agents
from tests.probes import close


def observation(count, key):
    return {
        "places": jax.random.normal(key, (count, 2)),
        "weights": jnp.arange(count) / count,
        "budget": jnp.ones(()),
        "action_mask": jnp.arange(count + 1) != 1,
    }


def test_scores_follow_their_items_and_depend_on_the_others(key):
    agent, obs, order = agents.set_attention((8, 8)), observation(5, key), np.array([3, 0, 4, 1, 2])
    variables = agent.init(key, {"obs": obs})
    writes = jax.jit(lambda obs: agent.step(variables, (), {"obs": obs}, key)[1])
    shuffled = obs | {name: obs[name][order] for name in ("places", "weights")}
    shuffled["action_mask"] = obs["action_mask"][np.append(order, 5)]
    close(writes(shuffled)["logits"], writes(obs)["logits"][np.append(order, 5)])
    close(writes(shuffled)["features"], writes(obs)["features"])
    moved = obs | {"places": obs["places"].at[4].add(1)}
    assert abs(writes(moved)["logits"][0] - writes(obs)["logits"][0]) > 1e-4
    assert writes(observation(9, key))["logits"].shape == (10,)


@pytest.mark.parametrize(
    ("items", "message"),
    [(("place",), "Did you mean 'places'"), (("places", "budget"), "a row for each item")],
)
def test_entries_that_are_no_items_are_refused(items, message, key):
    with pytest.raises(UsageError, match=message):
        agents.set_attention(items=items).init(key, {"obs": observation(5, key)})
