"""Tiny envs whose right answers are known, and helpers that several tests share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Step, agents, spaces


class TwoStates(jaxrl.Env):
    """Starts in A and, if it `moves`, stays in B from then on. Only a time limit ends it."""

    limit: float = 5
    moves: float = 0
    reward_in_a: float = 1
    duration: float = 1
    continuous: bool = False
    observation_space = spaces.Box(0, 1, (2,))
    max_steps = 5

    @property
    def action_space(self):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(2)

    def reset(self, key):
        return jnp.int32(0), jnp.array([1, 0], jnp.float32)

    def step(self, key, time, action):
        in_b = self.moves * (time > 0)
        obs = jnp.array([1 - self.moves, self.moves], jnp.float32)
        reward = jnp.where(in_b > 0, 1.0, self.reward_in_a)
        return time + 1, Step(obs, reward, False, time + 1 >= self.limit, duration=self.duration)


class Bandit(jaxrl.Env):
    """One step. The first arm pays `prize`, the second 0, and the illegal third 100."""

    prize: float = 1
    offset: float = 0
    action_space = spaces.Discrete(3)
    max_steps = 1
    observation_space = spaces.Dict(
        x=spaces.Box(-np.inf, np.inf, (2,)), action_mask=spaces.Box(0, 1, (3,), bool)
    )

    def reset(self, key):
        x = self.offset + jax.random.normal(key, (2,), jnp.float32)
        obs = {"x": x, "action_mask": jnp.array([True, True, False])}
        return obs, obs

    def step(self, key, obs, action):
        reward = jnp.array([self.prize, 0, 100], jnp.float32)[action]
        return obs, Step(obs, reward, True, False, {"first_arm": action == 0})


class Aim(jaxrl.Env):
    """One step, which costs the action's squared distance from (5, -0.5)."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(np.array([2.0, -1]), np.array([6.0, 1]))
    max_steps = 1

    def reset(self, key):
        return (), jnp.zeros(1)

    def step(self, key, state, action):
        cost = jnp.square(action - jnp.array([5, -0.5])).sum()
        inside = (action >= self.action_space.low) & (action <= self.action_space.high)
        return (), Step(jnp.zeros(1), -cost, True, False, {"in_bounds": inside.all()})


class Combination(jaxrl.Env):
    """Shows three bits in turn, and at the end pays 1 if the actions repeated them, else -1."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)
    max_steps = 3

    def reset(self, key):
        bits = jax.random.randint(key, (4,), 0, 2, jnp.int32)
        return (bits, jnp.int32(0), jnp.bool_(True)), bits[0]

    def step(self, key, state, action):
        bits, time, right = state
        right, last = right & (action == bits[time]), time == 2
        step = Step(bits[time + 1], last * (2.0 * right - 1), last, False, {"accuracy": right})
        return (bits, time + 1, right), step


class Recall(jaxrl.Env):
    """Shows a ±1 cue once, and after 5 steps pays ±1 for naming it. The third action is illegal.

    Half the episodes terminate and half are truncated.
    """

    action_space = spaces.Discrete(3)
    max_steps = 6
    observation_space = spaces.Dict(
        cue=spaces.Box(-1, 1, (1,)),
        time=spaces.Discrete(7),
        action_mask=spaces.Box(0, 1, (3,), bool),
    )

    def _observe(self, cue, time):
        shown = jnp.where(time == 0, cue, 0)[None]
        return {"cue": shown, "time": time, "action_mask": jnp.array([True, True, False])}

    def reset(self, key):
        cue, terminates = jax.random.rademacher(key, (2,), jnp.float32)
        return (cue, terminates > 0, jnp.int32(0)), self._observe(cue, jnp.int32(0))

    def step(self, key, state, action):
        cue, terminates, time = state
        last = time == 5
        reward = jnp.where(last, cue * (2 * action - 1), 0) + 100 * (action == 2)
        step = Step(self._observe(cue, time + 1), reward, last & terminates, last & ~terminates)
        return (cue, terminates, time + 1), step


class Walk(jaxrl.Env):
    """A noisy walk from a random start that pays -1 a step and counts its steps in `info`."""

    length: int = 4
    endless: bool = False
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    @property
    def max_steps(self):
        return None if self.endless else self.length

    def reset(self, key):
        position = jax.random.normal(key, (1,), jnp.float32)
        return (position, jnp.int32(0)), position

    def step(self, key, state, action):
        position, count = state[0] + jax.random.normal(key, (1,), jnp.float32), state[1] + 1
        truncated = (count >= self.length) & (not self.endless)
        info = {"count": count, "position": position[0]}
        return (position, count), Step(position, -1.0, False, truncated, info)


def quick_only(cases, *quick):
    """The cases as parameters, all slow but these."""
    return [pytest.param(case, marks=[] if case in quick else pytest.mark.slow) for case in cases]


def always(action):
    return agents.stateless(lambda inputs: {"action": jnp.asarray(action)})


def writes_of(learner, state, network, **inputs):
    """What one of a learner's networks writes for one sample."""
    agent, variables = learner.networks[network].agent, state.networks[network].variables
    return agent.step(variables, variables.initial_carry, inputs, jax.random.key(0))[1]


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
