"""Wrappers that change when an agent decides, and for how long."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Env, PyTree, Step, Wrapper, trees
from jaxrl.core.env import FOR_HEURISTICS, action_mask, reset_env, step_env
from jaxrl.core.labels import labels_of
from jaxrl.core.multi_agent import agent_rewards
from jaxrl.core.settings import Count, checked
from jaxrl.core.stepping.simulator import is_external
from jaxrl.errors import UsageError


class _Counted(NamedTuple):
    env_state: PyTree
    time: Array


class TimeLimit(Wrapper):
    time_limit: Count

    @property
    def max_steps(self) -> int:
        return min(self.time_limit, self.env.max_steps or self.time_limit)

    def reset(self, key: Array) -> tuple[_Counted, PyTree]:
        state, obs = reset_env(self.env, key)
        return _Counted(state, jnp.zeros((), jnp.int32)), obs

    def step(self, key: Array, state: _Counted, action: Any) -> tuple[_Counted, Step]:
        env_state, step = step_env(self.env, key, state.env_state, action)
        after = _Counted(env_state, state.time + 1)
        return after, step._replace(truncated=step.truncated | (after.time >= self.time_limit))


@checked()
def time_limit(env: Env, steps: Count) -> Env:
    """The env with its episodes truncated, so that learners bootstrap from the last observation.

    Args:
        env: any env. A shorter limit of its own still holds.
        steps: the most steps in an episode.

    Returns:
        The wrapped env.
    """
    return TimeLimit(env, steps)


class ActionRepeat(Wrapper):
    repeats: Count

    @property
    def max_steps(self) -> int | None:
        return self.env.max_steps and -(-self.env.max_steps // self.repeats)

    @property
    def sample_time(self) -> float | None:
        inner = labels_of(self.env).sample_time
        return inner and inner * self.repeats

    def step(self, key: Array, state: PyTree, action: Any) -> tuple[PyTree, Step]:
        def once(state: PyTree, key: Array) -> tuple[PyTree, Step]:
            return step_env(self.env, key, state, action)

        def again(sofar: tuple[PyTree, Step], key: Array) -> tuple[tuple[PyTree, Step], None]:
            (state, step), before = once(sofar[0], key), sofar[1]
            obs = step.obs
            if self.agent_groups:
                earned = jax.tree.map(jnp.add, agent_rewards(before.obs), agent_rewards(obs))
                obs = obs | {FOR_HEURISTICS: earned}
            totals = before.reward + step.reward, before.duration + step.duration / self.repeats
            step = step._replace(obs=obs, reward=totals[0], duration=totals[1])
            return trees.where(before.terminated | before.truncated, sofar, (state, step)), None

        once, state = jax.jit(once), trees.strongly_typed(state)
        nothing = trees.zeros_like(jax.eval_shape(once, state, key)[1])
        return jax.lax.scan(again, (state, nothing), jax.random.split(key, self.repeats))[0]


@checked()
def action_repeat(env: Env, repeats: Count) -> Env:
    """The env with each action taken several times, or until the episode ends.

    Rewards are summed. `steps`, episode lengths and `gamma` then count decisions.

    Args:
        env: one without action masks, as an action might cease to be legal.
        repeats: how many of its steps a decision lasts.

    Returns:
        The wrapped env.
    """
    if repeats == 1:
        return env
    if is_external(env):
        raise UsageError("An outside simulator cannot repeat actions here. Wrap it in Gymnasium.")
    seen = [x.observation_space.zeros() for x in env.agent_groups or [env]]
    if any(action_mask(obs) is not None for obs in seen):
        raise UsageError("This env has an action mask, so a repeated action might not be legal.")
    return ActionRepeat(env, repeats)
