"""An env object of your own in gymnax's style, whether its `step` gives five values or six."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Env, PyTree, Step, spaces
from jaxrl.envs.suites import adapter
from jaxrl.envs.suites.adapter import Timed
from jaxrl.envs.suites.gymnax import GymnaxEnv, env_class, settings_of, with_fields
from jaxrl.errors import UsageError

_NO_FIGURES = ("discount", "terminated", "truncated", "final_observation")


class GymnaxObject(GymnaxEnv):
    """`done` may include the time limit, so the env is also asked what it says without one."""

    @property
    def observation_space(self) -> spaces.Space:
        return self.seen

    @property
    def _is_bare(self) -> bool:
        """Wrappers lend the inner env's `step_env`, and act only in `step`."""
        owners = [
            next((kind for kind in type(self.gymnax_env).__mro__ if name in vars(kind)), object)
            for name in ("step_env", "step")
        ]
        return owners[0] is not object and issubclass(*owners)

    @property
    def _params_without_limit(self) -> Any:
        return with_fields(self.arrays, {self.limit_name: adapter.NO_LIMIT})

    def reset(self, key: Array) -> tuple[Timed, PyTree]:
        env = self.gymnax_env
        obs, state = (env.reset_env if self._is_bare else env.reset)(key, self.arrays)
        return adapter.begun(state), adapter.as_dicts(obs)

    def step(self, key: Array, state: Timed, action: Any) -> tuple[Timed, Step]:
        obs, after, reward, done, cut, info = self._stepped(key, state.inner, action, self.arrays)
        if self._is_bare:
            ends = self._ends_without_limit(key, state.inner, action, after)
        else:  # at the limit, the observation is that of a new episode
            endless = self._stepped(key, state.inner, action, self._params_without_limit)
            is_cut = (done | cut) & ~(endless[3] | endless[4])
            obs = jax.tree.map(lambda *both: jnp.where(is_cut, *both), endless[0], obs)
            ends = endless[3]
            if (last := info.get("final_observation")) is not None:
                obs = jax.tree.map(lambda *both: jnp.where(done, *both), last, obs)
        figures = {name: x for name, x in info.items() if name not in _NO_FIGURES}
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        step = Step(adapter.as_dicts(obs), reward, done & ends, cut | (done & ~ends), figures)
        return adapter.advanced(state, after, step, self.max_steps)

    def _ends_without_limit(self, key: Array, state: Any, action: Any, after: Any) -> Array:
        # The compiler shares what the two calls have in common.
        return self._stepped(key, state, action, self._params_without_limit)[3]

    def _stepped(self, *arguments: Any) -> tuple[Any, ...]:
        """`(obs, state, reward, done, truncated, info)`."""
        env = self.gymnax_env
        result = (env.step_env if self._is_bare else env.step)(*arguments)
        if len(result) not in (5, 6):
            raise UsageError(
                f"{self.id}'s step gave {len(result)} values, not (obs, state, reward, done, info) "
                "or (obs, state, reward, terminated, truncated, info)."
            )
        obs, state, reward, *flags, info = result
        done, truncated = (jnp.asarray(x, bool).reshape(()) for x in [*flags, False][:2])
        return obs, state, reward, done, truncated, info


def from_gymnax(env: Any, params: Any = None, **settings: Any) -> Env:
    """An env object in gymnax's style, as PureJaxRL and Rejax take them.

    Its `step` may give `done`, or `terminated` and `truncated`, and may be wrapped, but not in a
    wrapper that batches it. An episode that only `params.max_steps_in_episode` ended is truncated,
    and keeps its true last observation.

    Args:
        env: with `action_space(params)`, and `reset_env` and `step_env`, or `reset` and `step`.
        params: by default `env.default_params`. Its numbers become the env's settings, so those
            that are floats can be swept and randomised.
        **settings: changes to them, and `max_steps`.

    Returns:
        The adapted env.

    Examples:
        >>> import gymnax
        >>> jaxrl.from_gymnax(*gymnax.make("CartPole-v1")).max_steps
        500
    """
    adapter.require(env, "a gymnax env", "action_space")
    params = getattr(env, "default_params", None) if params is None else params
    with adapter.loading():
        kind = env_class(GymnaxObject, env, params)
    return kind(**settings_of(params) | settings)
