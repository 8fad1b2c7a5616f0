"""Tasks that take a few thousand steps to learn."""

import jax.numpy as jnp

import jaxrl
from jaxrl import Step, continual, spaces


class Target(jaxrl.Env):
    """One step, which pays 1 less the squared distance from `at`. Tasks may differ in `cue`."""

    at: float = 0.6
    cue: float = 1
    max_steps = 1
    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, key):
        return (), jnp.array([self.cue, 1 - self.cue])

    def step(self, key, state, action):
        miss = jnp.abs(action[0] - self.at)
        return (), Step(self.reset(key)[1], 1 - miss**2, True, False, {"success": miss < 0.3})


def opposed(score=None):
    """No one policy suits the first two. The third is the first again."""
    return continual.Tasks([Target(at=x) for x in (0.6, -0.6, 0.6)], score=score)


OFF_POLICY = {"steps": 1600, "num_envs": 4, "batch_size": 32, "warmup_steps": 200}
OFF_POLICY |= {"learning_rate": 0.003, "hidden": (16,), "updates_per_step": 0.5}
SETTINGS = {
    "ppo": {"steps": 19200, "num_envs": 32, "rollout_length": 4, "hidden": (16,)}
    | {"learning_rate": 0.01, "num_minibatches": 1, "anneal_to": 0.1, "entropy_weight": 0.1},
    "sac": OFF_POLICY | {"temperature": 0.05},
    "td3": OFF_POLICY | {"steps": 3200, "noise": 0.3},
}
