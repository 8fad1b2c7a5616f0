import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import UsageError, agents, grpo, ppo, sac, spaces
from jaxrl.objectives import recipes
from tests.probes import Bandit, Walk


def acting_in(space):
    return type("Odd", (Walk,), {"action_space": space})()


CASES = [
    (ppo, {"gamma": 99}, "gamma=99 is out of range: it must be at least 0 and at most 1"),
    (ppo, {"gamma": float("nan")}, "gamma=nan must be a number"),
    (ppo, {"num_envs": 0}, "num_envs=0 is out of range: it must be at least 1"),
    (ppo, {"learning_rate": "fast"}, "learning_rate='fast' must be a number"),
    (ppo, {"learning_rte": 1}, "Did you mean 'learning_rate'"),
    (ppo, {"num_envs": 2, "rollout_length": 5, "num_minibatches": 3}, "=3 does not divide.* 10"),
    (ppo, {"hidden": (8,), "agent": agents.gru()}, "hidden is a shorthand for building agent"),
    (ppo, {"learning_rate": 1, "optimizer": optax.sgd(1)}, "learning_rate is a shorthand"),
    (ppo, {"agent": agents.gru(), "num_envs": 6}, "num_minibatches=4 does not divide num_envs"),
    (ppo, {"steps": 10**18}, "the limit is"),
    (ppo, {"env": acting_in(spaces.Dict(a=spaces.Discrete(2)))}, "No policy fits"),
    (grpo, {"num_envs": 12}, "group_size=8 does not divide num_envs = 12"),
    (grpo, {"group_size": 1}, "group_size=1 is out of range"),
    (grpo, {"env": Walk(endless=True)}, "rollout_length=200"),
    (sac, {"env": acting_in(spaces.MultiDiscrete([2, 2]))}, "Use ppo or grpo"),
    (sac, {"env": acting_in(spaces.Box(0, np.inf, (1,)))}, "needs finite bounds"),
    (sac, {"agent": agents.gru(), "buffer_size": 10}, "too small for sequences of 24 steps"),
    (jaxrl.dqn, {"env": acting_in(spaces.Box(0, 1, (1,)))}, "dqn needs a Discrete"),
    (jaxrl.reinforce, {"objective": recipes.dapo()}, "each group has 1"),
    (grpo, {"objective": recipes.dpo(), "group_size": 3, "num_envs": 24}, "even group_size"),
    (ppo, {"objective": recipes.reinforce_plus_plus(), "critic": agents.mlp()}, "trains none"),
    (jaxrl.ddpg, {"env": Walk()}, "need a Box"),
    (jaxrl.ddpg, {"env": acting_in(spaces.Box(0, np.inf, (1,)))}, "needs finite bounds"),
    (jaxrl.ddpg, {"nois": 0.1}, "Unknown ddpg setting 'nois'"),
    (ppo, {"num_microbatches": 3}, "num_microbatches=3 does not divide a minibatch = 512"),
    (grpo, {"objective": recipes.dpo(), "num_minibatches": 32}, "the steps of 2 envs together"),
    (sac, {"updates_per_step": 0.3, "rollout_length": 1}, "whole number"),
    (sac, {"env": "Pendulum-v1"}, "must be of type Env"),
]


@pytest.mark.parametrize(("recipe", "settings", "message"), CASES, ids=[case[2] for case in CASES])
def test_refused_before_compiling(recipe, settings, message, key):
    with pytest.raises(UsageError, match=message):
        jax.eval_shape(recipe(**{"env": Bandit()} | settings).init, key)


def test_traced_values_are_exempt_from_range_checks():
    assert jax.jit(lambda gamma: jaxrl.ppo(Bandit(), gamma=gamma).gamma)(99.0) == 99


def test_a_size_cannot_be_traced():
    with pytest.raises(UsageError, match="num_envs sets a shape"):
        jax.jit(lambda count: jaxrl.ppo(Bandit(), num_envs=count).gamma)(4)
