import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import objectives as obj
from tests.envs.fmus import Tanks


def test_it_is_the_distance_between_consecutive_greedy_actions(key):
    sizes = {"num_envs": 2, "rollout_length": 4, "num_minibatches": 1, "num_epochs": 1}
    learner = jaxrl.ppo(Tanks(), hidden=(4,), **sizes).with_parts(obj.smoothness(2.0))
    state, rows = jax.jit(learner.collect)(learner.init(key))
    policy, metrics = learner.policy(state), jax.jit(learner.update)(state, rows)[1]
    greedy = jax.vmap(jax.vmap(lambda obs: policy.act(policy.initial_carry, obs)[1]))
    expected = np.abs(greedy(rows.next_obs) - greedy(rows.obs)).mean()
    assert expected > 0
    assert metrics["action_change"] == pytest.approx(expected, rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [(jaxrl.ppo, {"steps": 150_000}), (jaxrl.sac, {"steps": 6_000, "hidden": (32, 32)})],
)
def test_it_halves_the_travel_on_noisy_readings(recipe, settings):
    class Noisy(Tanks):
        def step(self, key, state, action):
            state, step = super().step(key, state, action)
            return state, step._replace(obs=step.obs + 0.05 * jax.random.normal(key, (2,)))

    @jax.jit
    def travel_and_return(weight, key):
        learner = recipe(Noisy(), gamma=0.9, **settings).with_parts(obj.smoothness(weight))
        rows = jaxrl.record(Noisy(), learner.policy(learner.train(key)[0]), key)
        moves = jax.numpy.diff(rows.action.clip(0, 1), axis=0)
        return abs(moves).sum(0).mean(), rows.reward.sum(0).mean()

    plain, smooth = (
        np.median([travel_and_return(weight, jax.random.key(n)) for n in range(3)], 0)
        for weight in (0.0, 1.0)
    )
    print(plain, smooth)
    assert smooth[0] < plain[0] / 2
    assert smooth[1] > -6  # doing nothing earns less than -50
