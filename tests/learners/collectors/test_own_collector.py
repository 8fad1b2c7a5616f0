"""A new collector is all that a new source of trajectories needs."""

import dataclasses
import queue

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import agents, learners, objectives as obj
from jaxrl.learners.learner import HostCollector
from jaxrl.learners.rules.on_policy import Epochs
from tests.probes import Bandit, close


class FromQueue(HostCollector):
    def __init__(self, learner):
        super().__init__(learner)
        self._update = jax.jit(learner.absorb)

    def collect(self, state):
        return state, self.learner.waiting.get_nowait()

    def iterate(self, state, donate=False):
        return self._update(*self.collect(state))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fed(learners.OnPolicy):
    waiting: queue.Queue

    def parts(self):
        return FromQueue(self), Epochs(self)


def test_a_queue_feeds_the_on_policy_rule_through_the_host_driver(key):
    env, waiting = Bandit(), queue.Queue()
    actor = agents.chain(agents.encode(env.observation_space), agents.policy_head(env.action_space))
    settings = {
        "env": env,
        "networks": {"actor": learners.Network(actor, optax.sgd(0.5))},
        "objective": obj.chain(obj.returns(), obj.normalize_advantages(), obj.policy_gradient()),
        **{"steps": 6 * 64, "num_envs": 64, "rollout_length": 1, "gamma": 1.0},
    }
    stepping = learners.OnPolicy(**settings)
    state, collect = stepping.init(key), jax.jit(stepping.collect)
    update, returns = jax.jit(stepping.update), []
    for _ in range(6):
        state, trajectory = collect(state)
        waiting.put(trajectory)
        state, metrics = update(state, trajectory)
        returns.append(metrics["episode_return"])

    fed = Fed(waiting=waiting, **settings)
    trained, metrics = fed.train(key)
    assert waiting.empty()
    close(metrics["episode_return"], jnp.stack(returns))
    jax.tree.map(close, fed.policy(trained).variables, stepping.policy(state).variables)
    assert jaxrl.evaluate(env, fed.policy(trained), key).returns.mean() == 1


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [jaxrl.ppo, jaxrl.dqn])
def test_step_is_collect_and_then_update(recipe, key):
    learner = recipe(Bandit(), num_envs=4, rollout_length=4, hidden=())
    state = jax.jit(learner.init)(key)
    apart = jax.jit(lambda state: learner.update(*learner.collect(state)))(state)
    whole = jax.jit(learner.step)(state)
    assert apart[0].clock == whole[0].clock == 1
    jax.tree.map(np.testing.assert_array_equal, apart[0].networks, whole[0].networks)
    np.testing.assert_equal(*jax.device_get((apart[1], whole[1])))
