"""Navix's grid worlds, which are MiniGrid's in JAX."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl import agents
from jaxrl.core import Agent, Named, Step, spaces
from jaxrl.envs.pictures import WIDTH
from jaxrl.envs.suites import adapter
from jaxrl.envs.suites.adapter import Source, SuiteEnv, Timed
from jaxrl.errors import unknown_name

_OBSERVATIONS = [
    f"{kind}{view}" for kind in ("symbolic", "categorical", "rgb") for view in ("", "_first_person")
]
_CODES = 16  # more than there are kinds of object, colours or states


def _one_hot(inputs: Named) -> Named:
    return {"features": jax.nn.one_hot(inputs["obs"], _CODES)}


def _sees_pixels(env: Any) -> bool:
    name = getattr(env.observation_fn, "__name__", "")
    return not name.startswith(("symbolic", "categorical"))


def _observed(env: Any, timestep: Any) -> Array:
    return timestep.observation if _sees_pixels(env) else adapter.as_codes(timestep.observation)


class NavixEnv(SuiteEnv):
    """Its episode metric `success` says whether the last step was rewarded."""

    def default_agent(self, hidden: tuple[int, ...], activation: Any) -> Agent | None:
        """A cell's numbers are codes, not amounts."""
        if _sees_pixels(self.source.env):
            return None
        return agents.chain(agents.stateless(_one_hot), agents.mlp(hidden, activation))

    def _kept(self, timestep: Any) -> Any:
        """Every state holds a picture of the grid, which is most of its size."""
        cache = timestep.state.cache if _sees_pixels(self.source.env) else None
        return timestep.replace(state=timestep.state.replace(cache=cache), observation=None)

    def reset(self, key: Array) -> tuple[Timed, Array]:
        timestep = self.source.env.reset(adapter.raw(key))
        return adapter.begun(self._kept(timestep)), _observed(self.source.env, timestep)

    def step(self, key: Array, state: Timed, action: Array) -> tuple[Timed, Step]:
        # Its public step would also pay for a reset.
        after = self.source.env.replace(max_steps=self.max_steps)._step(state.inner, action)
        endings = after.is_termination(), after.is_truncation()
        obs = _observed(self.source.env, after)
        step = Step(obs, after.reward, *endings, {"success": after.reward > 0})
        return adapter.advanced(state, self._kept(after), step, self.max_steps)

    def render(self, state: Timed) -> np.ndarray:
        navix = adapter.import_suite("navix", "navix")
        world = jax.device_put(state.inner.state)
        cache = navix.rendering.cache.RenderingCache.init(world.grid)
        pixels = np.asarray(navix.observations.rgb(world.replace(cache=cache)))
        zoom = max(WIDTH // pixels.shape[1], 1)  # a tile has only 8 pixels
        return pixels.repeat(zoom, 0).repeat(zoom, 1)


def from_navix(env: Any) -> NavixEnv:
    """A Navix env, such as one with reward or observation functions of your own.

    Args:
        env: from `navix.make`, or a class's `create`.

    Returns:
        The adapted env.
    """
    adapter.require(env, "a Navix env", "reset", "_step", "observation_fn")
    with adapter.loading():
        seen = adapter.space_of(lambda key: _observed(env, env.reset(key)))
        actions = spaces.Discrete(int(env.action_space.n))
    return NavixEnv(Source(env, seen, actions), env.max_steps)


def ids() -> list[str]:
    return list(adapter.import_suite("navix", "navix").registry())


def load(name: str, observation: str | None = None, **options: Any) -> NavixEnv:
    navix = adapter.import_suite("navix", "navix")
    if observation is not None:
        if observation not in _OBSERVATIONS:
            raise unknown_name("observation", observation, _OBSERVATIONS)
        options["observation_fn"] = getattr(navix.observations, observation)
    return from_navix(navix.make(name, **options))
