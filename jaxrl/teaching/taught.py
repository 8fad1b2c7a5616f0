"""The env that a skill learns in: the design's own agent, with the learner deciding for it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Env, Named, PyTree, Step, Tree, Wrapper, trees
from jaxrl.core.env import FOR_HEURISTICS, AgentGroup, reset_env, step_env
from jaxrl.core.keys import derive_key
from jaxrl.core.spaces import Space
from jaxrl.errors import UsageError
from jaxrl.learners.independent import independent
from jaxrl.learners.learner import Learner


class TaughtState(NamedTuple):
    env_state: PyTree
    obs: PyTree  # the inner env's, as is the reward
    reward: Array
    carry: PyTree
    steps: Array
    steps_out_of_range: Array
    returns: Named  # of a team's members


class Taught(Wrapper):
    """Each step runs the agent twice: to act, and then only to look at what followed.

    Its figures are the inner env's, `failure`, `success` if the skill can succeed, `out_of_range`
    (the share of steps with a reading beyond its bounds) and a team's `return/<member>`.

    Attributes:
        policy: passes on its input `decision`, and writes a `view` and a `verdict`.
        set_points: sensors that a planner will write, and for now a scenario does.
        bounds: `[2, ...]` for each sensor that has them.
        team: a team's members.
    """

    policy: Tree
    set_points: dict[str, Array]
    bounds: dict[str, Array]
    seen_space: Space
    decision_space: Space
    can_succeed: bool
    team: tuple[AgentGroup, ...] = ()

    @property
    def observation_space(self) -> Space:
        return self.seen_space

    @property
    def action_space(self) -> Space:
        return self.decision_space

    @property
    def agent_groups(self) -> tuple[AgentGroup, ...]:
        return self.team

    def current_settings(self) -> dict[str, Any]:
        return self.env.current_settings() | self.set_points

    def replace(self, **changes: Any) -> Self:
        points = {
            name: jnp.broadcast_to(jnp.asarray(changes.pop(name, x), x.dtype), x.shape)
            for name, x in self.set_points.items()
        }
        return dataclasses.replace(super().replace(**changes), set_points=points)

    def observe(self, looked: Named, acted: Named) -> PyTree:
        """A learner finds each member's reward beside the view, where no network reads it."""
        return looked["view"] | ({FOR_HEURISTICS: looked["shares"]} if self.team else {})

    def _run(self, state: TaughtState, key: Array, **inputs: Any) -> tuple[PyTree, Named]:
        inputs |= {"greedy": True, "reward": state.reward, "set_points": self.set_points}
        return self.policy.step(state.carry, state.obs, derive_key(key), **inputs)

    def reset(self, key: Array) -> tuple[TaughtState, PyTree]:
        zero, count = jnp.zeros((), jnp.float32), jnp.zeros((), jnp.int32)
        returns = {name: zero for name, *_ in self.team}
        start = *reset_env(self.env, key), zero, self.policy.initial_carry, count, count, returns
        state = TaughtState(*start)
        _, looked = self._run(state, key, looking=True)
        return state, self.observe(looked, looked)

    def step(self, key: Array, state: TaughtState, action: PyTree) -> tuple[TaughtState, Step]:
        decision = trees.shaped_like(jax.tree.map(jnp.asarray, action), self.action_space.zeros())
        carry, acted = self._run(state, key, decision=decision)
        env_state, step = step_env(self.env, key, state.env_state, acted["action"])
        state = state._replace(env_state=env_state, obs=step.obs, reward=step.reward, carry=carry)
        _, looked = self._run(state, key, looking=True)
        reward, success, failure = looked["verdict"]
        state = state._replace(
            steps=state.steps + 1,
            steps_out_of_range=state.steps_out_of_range + ~self._in_range(step.obs, looked),
            returns={name: x + looked["shares"][name].mean() for name, x in state.returns.items()},
        )
        figures = {f"return/{name}": total for name, total in state.returns.items()}
        figures |= {"failure": failure, "out_of_range": state.steps_out_of_range / state.steps}
        return state, step._replace(
            obs=self.observe(looked, acted),
            reward=reward,
            terminated=step.terminated | success | failure,
            info={**step.info, **figures, **({"success": success} if self.can_succeed else {})},
        )

    def _in_range(self, obs: PyTree, looked: Named) -> Array:
        within = self.env.observation_space.contains(obs)
        for name, (low, high) in self.bounds.items():
            within &= jnp.all((looked["sensed"][name] >= low) & (looked["sensed"][name] <= high))
        return within


def together(recipe: Callable[..., Learner], env: Env, **settings: Any) -> Learner:
    """Train a team outside a run, with independent learners.

    Each member gets networks of its own, and learns from its own observations and rewards.

    Args:
        recipe: a learner's function, such as `jaxrl.ppo`.
        env: the team's env, from `Design.env_for`.
        **settings: the recipe's. `steps` and `num_envs` count the team's.

    Returns:
        A learner whose policy acts for all the members.
    """
    if not env.agent_groups:
        raise UsageError("together() needs the env of a team: design.env_for(its name).")
    return independent(functools.partial(recipe, **settings), env)
