"""Learners on envs whose values and best policies are known."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import agents, objectives as obj
from tests.probes import Aim, Bandit, Recall, TwoStates, Walk, close, quick_only, writes_of

A_AND_B = jnp.eye(2)
SAC = {"warmup_steps": 64, "batch_size": 32, "hidden": (16,), "learning_rate": 0.01, "tau": 0.1}


ON_POLICY = {"steps": 60_000, "num_envs": 8, "hidden": (), "learning_rate": 0.03}
OFF_POLICY = SAC | {"steps": 3000, "num_envs": 1, "updates_per_step": 1}
# Each learner's settings, and the network and the name under which it keeps its values.
VALUED = {
    "ppo": (ON_POLICY | {"rollout_length": 16}, "critic", "value"),
    "a2c": (ON_POLICY | {"rollout_length": 4}, "critic", "value"),
    "reinforce": (ON_POLICY, "critic", "value"),
    "pqn": (ON_POLICY | {"rollout_length": 16, "epsilon": 1}, "actor", "q"),
    "dqn": (OFF_POLICY | {"epsilon": 1, "n_steps": 3, "priority_exponent": 0.5}, "actor", "q"),
    "sac": (OFF_POLICY | {"temperature": 0}, "critic", "q"),
    "td3": (OFF_POLICY | {"tau": 0.2, "noise": 1}, "critic", "q"),
    "ddpg": (OFF_POLICY | {"noise": 1, "n_steps": 2}, "critic", "q"),
}


@pytest.mark.parametrize("name", quick_only(VALUED, "ppo"))
def test_values_around_a_time_limit(name, key):
    settings, network, output = VALUED[name]

    @jax.jit
    def values(env):
        env = env.replace(continuous=name in ("sac", "td3", "ddpg"))
        learner = getattr(jaxrl, name)(env, gamma=0.9, anneal_to=0, **settings)
        state, _ = learner.train(key)

        def value(obs):
            return writes_of(learner, state, network, obs=obs, action=jnp.zeros(1))[output].mean()

        return jax.vmap(value)(A_AND_B)

    close(values(TwoStates(limit=5))[0], 10, 0.01)
    close(values(TwoStates(limit=2, moves=1, reward_in_a=0)), [9, 10], 0.01)
    close(values(TwoStates(duration=2))[0], 1 / (1 - 0.9**2), 0.01)


@pytest.mark.parametrize("name", quick_only(["dqn", "pqn", "a2c", "reinforce"], "pqn", "reinforce"))
def test_the_best_legal_arm_is_learned(name, key):
    env = Bandit(prize=-1)  # the illegal arm's untrained value is above the first arm's
    sizes = {"rollout_length": 2, "num_envs": 8, "steps": 4000, "learning_rate": 0.02}
    learner = getattr(jaxrl, name)(env, hidden=(), **sizes)
    state, metrics = jax.jit(learner.train)(key)
    assert metrics["episode_return"].max() <= 0
    assert (jaxrl.evaluate(env, learner.policy(state), key).returns == 0).all()


@pytest.mark.parametrize("double", [False, True])
def test_q_targets_never_come_from_an_illegal_action(double, key):
    def net(q):
        dist = jaxrl.distributions.Greedy(jnp.array([[q]]), jnp.array([[[True, True, False]]]))
        return types.SimpleNamespace(next=lambda batch: {"q": dist.logits, "dist": dist})

    actor = net([2.0, 1, 9])
    actor.target = net([3.0, 4, 9])
    _, batch = obj.greedy_bootstrap(double=double).apply((), obj.Batch(), {"actor": actor}, key)
    assert batch["next_value"].item() == (3 if double else 4)


@pytest.mark.parametrize("name", ["ddpg", "td3"])
@pytest.mark.slow
def test_deterministic_actors_find_the_best_action_within_uneven_bounds(name, key):
    learner = getattr(jaxrl, name)(
        Aim(), noise=0.5, anneal_to=0, **OFF_POLICY | {"hidden": (32, 32)}
    )
    state, metrics = jax.jit(learner.train)(key)
    assert np.abs(learner.policy(state).act((), jnp.zeros(1))[1] - np.array([5, -0.5])).max() < 0.2
    assert metrics["in_bounds"].min() == 1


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
    ("critic", "layer_inputs"),
    [
        # One observation and two action entries. A body that ignores the action gets it after.
        (agents.mlp((8,)), [1, 8 + 2, 64, 64]),
        (agents.append_action(Aim.action_space), [1 + 2]),
        (agents.chain(agents.append_action(Aim.action_space), agents.mlp((8,))), [1 + 2, 8]),
    ],
)
def test_any_critic_sees_the_action_once(critic, layer_inputs, key):
    learner = jaxrl.td3(Aim(), critic=critic)
    params = jax.eval_shape(learner.init, key).networks["critic"].variables.params
    inputs = [x.shape[0] for x in jax.tree.leaves(params) if x.ndim == 2]
    assert sorted(inputs) == sorted(2 * layer_inputs)  # there are twin critics


def recall_learner(name, agent):
    if name == "ppo":
        sizes = {"steps": 40_000, "num_envs": 32, "rollout_length": 16, "num_minibatches": 2}
        return jaxrl.ppo(Recall(), agent=agent, gamma=0.5, learning_rate=0.003, **sizes)
    sizes = {"steps": 12_000, "num_envs": 16, "updates_per_step": 1 / 16, "batch_size": 16}
    sizes |= {"burn_in": 5, "sequence_length": 6, "tau": 0.1, "learning_rate": 0.01}
    return getattr(jaxrl, name)(Recall(), agent=agent, gamma=0.5, **sizes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent"),
    [
        ("ppo", agents.gru(16)),
        ("ppo", agents.lstm(16)),
        ("ppo", agents.transformer(16, heads=2, window=6)),
        ("dqn", agents.transformer(16, heads=2, window=6)),
        ("dqn", agents.gru(16)),
        ("sac", agents.gru(16)),
    ],
)
def test_memory_recalls_a_cue_within_the_mask(name, agent):
    returns, highest = five_recalls(recall_learner(name, agent))
    assert highest <= 1
    assert np.median(returns) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent"),
    [("ppo", agents.mlp()), ("dqn", agents.mlp()), ("ppo", agents.transformer(16, window=5))],
)
def test_without_enough_memory_the_cue_is_lost(name, agent):
    assert np.abs(five_recalls(recall_learner(name, agent))[0]).max() < 0.15


def five_recalls(learner):
    """Each seed's final return, and the highest that any logged."""

    @jax.jit
    def run(key):
        state, metrics = learner.train(key)
        final = jaxrl.evaluate(learner.env, learner.policy(state), key, 1024).returns.mean()
        return final, jnp.nanmax(metrics["episode_return"])

    returns, highest = np.array([run(jax.random.key(seed)) for seed in range(5)]).T
    return returns, highest.max()


@pytest.mark.slow
@pytest.mark.parametrize("memory", [agents.lstm(4), agents.transformer(4, 2, 2, window=3)])
def test_the_loss_sees_the_policy_that_acted(memory, key):
    """With frozen weights every ratio is 1: across both endings, rollouts and minibatches."""

    @obj.term("actor")
    def ratio_error(batch, nets, key):
        log_prob = nets["actor"](batch)["dist"].log_prob(batch["draw"])
        return jnp.abs(jnp.exp(log_prob - batch["log_prob"]) - 1)

    # Large features make the policy depend strongly on its memory.
    amplify = agents.stateless(lambda x: {"features": 300 * x["features"]})
    learner = jaxrl.ppo(
        Recall(),
        agent=agents.chain(memory, amplify),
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


@pytest.mark.parametrize("name", quick_only(["ppo", "pqn", "dqn"], "ppo", "dqn"))
def test_only_finished_episodes_are_logged_and_in_raw_units(name, key):
    sizes = {"steps": 2 * 16 * 30, "num_envs": 2, "rollout_length": 16, "hidden": ()}
    learner = getattr(jaxrl, name)(Walk(length=200), reward_scale=0.1, **sizes)
    returns = jax.jit(learner.train)(key)[1]["episode_return"]
    assert returns[~jnp.isnan(returns)].tolist() == [-200, -200]
