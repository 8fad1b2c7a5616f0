"""Every named objective learns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import agents
from jaxrl.distributions import Categorical
from jaxrl.envs.cluster import heuristics
from jaxrl.objectives import recipes
from tests.probes import Combination, quick_only


def knowing(inputs):
    return {"dist": Categorical(5.0 * (jnp.arange(2) == inputs["obs"]))}


QUICK = "dapo", "dpo"
TEACHER = jaxrl.Policy(agents.acting(agents.stateless(knowing), Combination.action_space))


def build(name, key):
    if name in ("distill", "jsd"):
        return getattr(recipes, name)(TEACHER)
    if name in ("sft", "mix", "chord"):
        return getattr(recipes, name)(jaxrl.record(Combination(), TEACHER, key))
    return getattr(recipes, name)()


@pytest.mark.parametrize("name", quick_only(recipes.__all__, *QUICK))
def test_it_learns_a_combination(name, key):
    sizes = {"steps": 200 * 96, "num_minibatches": 2, "hidden": (), "learning_rate": 0.03}
    learner = jaxrl.grpo(Combination(), objective=build(name, key), **sizes)
    train = jax.jit(lambda key: learner.train(key)[1]["accuracy"])
    accuracy = np.array([train(jax.random.key(seed)) for seed in range(3)])
    assert accuracy[:, 0].mean() < 0.3
    assert accuracy[:, -20:].mean(1).min() > 0.85


@pytest.mark.slow
def test_an_expert_teaches_what_the_rewards_do_not(key):
    contrary = agents.stateless(lambda inputs: {"action": 1 - inputs["obs"]})
    objective = recipes.mix(jaxrl.record(Combination(), contrary, key, steps=5), peak=0.95)
    learner = jaxrl.grpo(Combination(), objective=objective, steps=5000, hidden=())
    state, metrics = jax.jit(learner.train)(key)
    assert [learner.policy(state).act((), bit)[1] for bit in (0, 1)] == [1, 0]
    assert (metrics["kept"] == 0.5).all()


@pytest.mark.slow
def test_one_objective_object_trains_cartpole_and_a_scheduler(key):
    dapo, cluster = recipes.dapo(), jaxrl.make("cluster/deeprm", load=0.7)

    def result(env, **settings):
        learner = jaxrl.grpo(env, objective=dapo, anneal_to=0.1, **settings)
        return jaxrl.evaluate(env, learner.policy(jax.jit(learner.train)(key)[0]), key)

    assert result(jaxrl.make("CartPole-v1"), steps=1_000_000).returns.mean() >= 450
    learned = result(cluster, steps=3_000_000, rollout_length=128).figures["slowdown"].mean()
    sjf = jaxrl.evaluate(cluster, heuristics(cluster)["sjf"], key).figures["slowdown"].mean()
    assert learned < 0.8 * sjf
