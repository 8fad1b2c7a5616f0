"""Wrappers that change what an agent observes. With several agents, they apply to each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, PyTree, Step, Wrapper
from jaxrl.core.env import FOR_HEURISTICS, AgentGroup, reset_env, step_env
from jaxrl.core.labels import labels_of
from jaxrl.core.multi_agent import over_agents
from jaxrl.core.settings import Count, checked
from jaxrl.core.spaces import Box, Dict, Discrete, MultiDiscrete, Space, stacked
from jaxrl.errors import UsageError, unknown_name

# Networks and heuristics need these as they are.
_KEPT = ("action_mask", FOR_HEURISTICS)


class _Observing(Wrapper):
    def space_of_one(self, space: Any) -> Space:
        raise NotImplementedError

    def seen_by_one(self, *frames: Any) -> PyTree:
        """One agent's observation, from those that it had in the inner env, the latest last."""
        raise NotImplementedError

    @property
    def agent_groups(self) -> tuple[AgentGroup, ...]:
        return tuple(
            group._replace(observation_space=self.space_of_one(group.observation_space))
            for group in self.env.agent_groups
        )

    @property
    def observation_space(self) -> Space:
        inner: Any = self.env.observation_space
        own = {x.name: stacked(x.observation_space, x.size) for x in self.agent_groups}
        return Dict({**inner, **own}) if own else self.space_of_one(inner)

    def seen(self, *frames: Any) -> PyTree:
        own = {
            x.name: over_agents(self.seen_by_one, x.size)(*(obs[x.name] for obs in frames))
            for x in self.env.agent_groups
        }
        return frames[-1] | own if own else self.seen_by_one(*frames)


class _Frames(NamedTuple):
    env_state: PyTree
    latest: PyTree
    earlier: tuple[PyTree, ...]


class FrameStack(_Observing):
    frames: Count

    @property
    def sensor_names(self) -> list[str]:
        """The latest frame keeps its names, and `x-1` is the one before."""
        names, ages = labels_of(self.env).sensor_names, reversed(range(self.frames))
        return [f"{name}-{age}" if age else name for age in ages for name in names]

    def space_of_one(self, space: Any) -> Space:
        if isinstance(space, Dict):
            return Dict({n: x if n in _KEPT else self.space_of_one(x) for n, x in space.items()})
        if isinstance(space, Discrete | MultiDiscrete):
            counts = [space.n] if isinstance(space, Discrete) else list(space.nvec)
            return MultiDiscrete(counts * self.frames)
        xp: Any = np if isinstance(space.low, np.ndarray) else jnp
        low, high = (xp.tile(x, self.frames) for x in (space.low, space.high))
        return Box(low, high, dtype=space.dtype)

    def seen_by_one(self, *frames: Any) -> PyTree:
        if not isinstance(frames[-1], Mapping):
            return jnp.concatenate([jnp.atleast_1d(x) for x in frames], -1)
        return {
            name: x if name in _KEPT else self.seen_by_one(*(obs[name] for obs in frames))
            for name, x in frames[-1].items()
        }

    def reset(self, key: Array) -> tuple[_Frames, PyTree]:
        env_state, obs = reset_env(self.env, key)
        state = _Frames(env_state, obs, (obs,) * (self.frames - 1))
        return state, self.seen(*state.earlier, obs)

    def step(self, key: Array, state: _Frames, action: Any) -> tuple[_Frames, Step]:
        env_state, step = step_env(self.env, key, state.env_state, action)
        after = _Frames(env_state, step.obs, (*state.earlier, state.latest)[1:])
        return after, step._replace(obs=self.seen(*after.earlier, step.obs))


@checked()
def frame_stack(env: Env, frames: Count) -> Env:
    """The env with its latest observations joined along their last axis, the oldest first.

    So `[H, W, C]` images become `[H, W, frames × C]`. An episode starts with copies of its first
    observation. An action mask stays the current one.

    Args:
        env: any env.
        frames: how many observations, the current one included.

    Returns:
        The wrapped env.
    """
    return env if frames == 1 else FrameStack(env, frames)


class Selection(_Observing):
    observed: tuple[Any, ...]

    @property
    def sensor_names(self) -> list[str]:
        names = labels_of(self.env).sensor_names
        is_vector = getattr(self.env.observation_space, "shape", None) == (len(names),)
        return [names[index] for index in self.observed] if is_vector else []

    def space_of_one(self, space: Any) -> Space:
        if isinstance(space, Dict):
            for name in set(self.observed) - space.keys():
                raise unknown_name("entry of the observation", name, space)
            return Dict(self.seen_by_one(space))
        size = space.shape[-1] if isinstance(space, Box) and space.shape else 0
        if not all(type(index) is int and -size <= index < size for index in self.observed):
            raise UsageError(
                f"Cannot select {list(self.observed)} from {space}. Give names for a dict, and "
                "indices along the last axis for a Box."
            )
        return Box(self.seen_by_one(space.low), self.seen_by_one(space.high), dtype=space.dtype)

    def seen_by_one(self, *frames: Any) -> PyTree:
        (obs,) = frames
        if isinstance(obs, Mapping):
            return {name: x for name, x in obs.items() if name in (*self.observed, *_KEPT)}
        return obs[..., np.array(self.observed)]

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        state, obs = reset_env(self.env, key)
        return state, self.seen(obs)

    def step(self, key: Array, state: PyTree, action: Any) -> tuple[PyTree, Step]:
        state, step = step_env(self.env, key, state, action)
        return state, step._replace(obs=self.seen(step.obs))


@checked()
def select_observations(env: Env, entries: tuple[Any, ...]) -> Env:
    """The env with only a part of its observation, and any action mask.

    Args:
        env: any env.
        entries: names in a dict observation, or indices along an array's last axis.

    Returns:
        The wrapped env.
    """
    if not entries:
        raise UsageError("Select at least one entry of the observation.")
    selected = Selection(env, entries)
    selected.observation_space  # noqa: B018  # refuses entries that are not there
    return selected
