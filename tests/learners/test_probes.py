"""Learners on envs whose values and best policies are known."""

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxrl
from jaxrl import agents
from jaxrl import objectives as obj
from tests.probes import Bandit, Recall, TwoStates, Walk, close, writes_of

A_AND_B = jnp.eye(2)
SAC = {"warmup_steps": 64, "batch_size": 32, "hidden": (16,), "learning_rate": 0.01, "tau": 0.1}


def ppo_values(env, key):
    sizes = {"steps": 60_000, "num_envs": 8, "rollout_length": 16, "hidden": ()}
    learner = jaxrl.ppo(env, gamma=0.9, learning_rate=0.03, anneal_to=0, **sizes)
    state, _ = learner.train(key)
    return jax.vmap(lambda obs: writes_of(learner, state, "critic", obs=obs)["value"])(A_AND_B)


def sac_values(env, key):
    env = env.replace(continuous=True)
    learner = jaxrl.sac(env, steps=3000, gamma=0.9, temperature=0, anneal_to=0, **SAC)
    state, _ = learner.train(key)

    def q(obs):
        return writes_of(learner, state, "critic", obs=obs, action=jnp.zeros(1))["q"].mean()

    return jax.vmap(q)(A_AND_B)


@pytest.mark.parametrize("values", [ppo_values, sac_values])
def test_values_around_a_time_limit(values, key):
    values = jax.jit(values)
    close(values(TwoStates(limit=5), key)[0], 10, 0.01)
    close(values(TwoStates(limit=2, moves=1, reward_in_a=0), key), [9, 10], 0.01)
    close(values(TwoStates(duration=2), key)[0], 1 / (1 - 0.9**2), 0.01)


def test_sac_learns_softmax_of_q_over_alpha_within_the_mask(key):
    env = Bandit()
    learner = jaxrl.sac(env, steps=2000, temperature=1, learn_temperature=False, anneal_to=0, **SAC)
    state, metrics = jax.jit(learner.train)(key)
    obs = env.reset(key)[1]
    dist = writes_of(learner, state, "actor", obs=obs)["dist"]
    close(dist.probs, [0.731, 0.269, 0], 0.005)
    close(-metrics["loss/soft_actor_loss"][-1], 1.3133, 0.005)
    assert metrics["episode_return"].max() <= 1


@pytest.mark.parametrize(
    "memory", [agents.gru(16), pytest.param(agents.lstm(16), marks=pytest.mark.slow)]
)
def test_memory_recalls_a_cue_within_the_mask(memory, key):
    env = Recall()
    sizes = {"steps": 60_000, "num_envs": 32, "rollout_length": 16, "num_minibatches": 2}
    learner = jaxrl.ppo(env, agent=memory, gamma=0.5, learning_rate=0.01, **sizes)
    state, metrics = jax.jit(learner.train)(key)
    assert jnp.nanmax(metrics["episode_return"]) <= 1
    assert jaxrl.evaluate(env, learner.policy(state), key).returns.mean() > 0.95


@pytest.mark.slow
def test_without_memory_the_cue_is_lost(key):
    learner = jaxrl.ppo(Recall(), steps=60_000, learning_rate=0.01)
    policy = learner.policy(jax.jit(learner.train)(key)[0])
    assert abs(jaxrl.evaluate(Recall(), policy, key, 1024).returns.mean()) < 0.15


def test_the_loss_sees_the_policy_that_acted(key):
    """With frozen weights every ratio is 1: across both endings, rollouts and minibatches."""

    @obj.term("actor")
    def ratio_error(batch, nets, key):
        log_prob = nets["actor"](batch)["dist"].log_prob(batch["draw"])
        return jnp.abs(jnp.exp(log_prob - batch["log_prob"]) - 1)

    # Large features make the policy depend strongly on its memory.
    amplify = agents.stateless(lambda x: {"features": 300 * x["features"]})
    learner = jaxrl.ppo(
        Recall(),
        agent=agents.chain(agents.lstm(4), amplify),
        normalize_obs=True,
        objective=obj.chain(ratio_error),
        optimizer=optax.sgd(0.0),
        **{"steps": 4 * 64, "num_envs": 4, "rollout_length": 16, "num_minibatches": 2},
    )
    assert jax.jit(learner.train)(key)[1]["loss/ratio_error"].max() < 1e-5


def test_grpo_learns_and_a_kl_penalty_holds_it_back(key):
    @jax.jit
    def share_of_best_arm(weight):
        learner = jaxrl.grpo(Bandit(), steps=6400, kl_weight=weight, hidden=(), learning_rate=0.01)
        return learner.train(key)[1]["first_arm"][-50:].mean()

    assert share_of_best_arm(0.0) > 0.95
    assert 0.5 < share_of_best_arm(10.0) < 0.65


def test_only_finished_episodes_are_logged_and_in_raw_units(key):
    sizes = {"steps": 2 * 16 * 30, "num_envs": 2, "rollout_length": 16, "hidden": ()}
    learner = jaxrl.ppo(Walk(length=200), reward_scale=0.1, **sizes)
    returns = jax.jit(learner.train)(key)[1]["episode_return"]
    assert returns[~jnp.isnan(returns)].tolist() == [-200, -200]
