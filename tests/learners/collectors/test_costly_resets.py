import jax
import pytest

import jaxrl
from tests.probes import close


class Costly(jaxrl.Wrapper):
    costly_reset = True


@pytest.mark.parametrize("limit", [2, 500])
def test_resetting_few_envs_at_once_gives_the_same_trajectory(limit, key):
    def collected(env):
        learner = jaxrl.ppo(env, num_envs=40, rollout_length=24, hidden=(4,))
        return jax.jit(lambda: learner.collect(learner.init(key))[1])()

    env = jaxrl.make("CartPole-v1", max_steps=limit)
    few, every = collected(Costly(env)), collected(env)
    assert every.done.sum() > 10
    jax.tree.map(close, few, every)
