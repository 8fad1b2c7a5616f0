"""A JAX env stepped as an outside simulator is, so that it can be served."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl.core import Env, Named, PyTree, Step, trees
from jaxrl.core.env import reset_env, step_env
from jaxrl.core.labels import labels_of
from jaxrl.core.stepping.evaluation import figures_of
from jaxrl.core.stepping.simulator import SimulatorEnv, is_external
from jaxrl.envs.pictures import picture
from jaxrl.envs.simulators.finite import require_finite
from jaxrl.errors import UsageError


class Compiled(SimulatorEnv):
    source: Env | None = None

    def open(self, copies: int) -> "_Copies":
        assert self.source is not None
        return _Copies(self.source, dict(self.settable), copies)


def as_simulator(env: Env) -> SimulatorEnv:
    if isinstance(env, SimulatorEnv):
        return env
    if is_external(env):
        raise UsageError("Serve the simulator itself, and put its wrappers around the URL's env.")
    own = env.observation_space, env.action_space, env.max_steps, tuple(figures_of(env))
    floats = {name: x for name, x in env.current_settings().items() if isinstance(x, float)}
    whole = trees.structure(env)
    traced = {n: x for n, x in floats.items() if trees.structure(env.replace(**{n: x})) == whole}
    return Compiled(*own, labels=labels_of(env), source=env).with_settable(traced)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _reset(env: Env, settings: Named, seed: Array) -> tuple[Array, PyTree, PyTree]:
    key, reset_key = jax.random.split(jax.random.key(seed))
    return jax.random.key_data(key), *reset_env(env.replace(**settings), reset_key)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0, 0))
def _step(env: Env, settings: Named, key_data: Array, state: PyTree, action: PyTree) -> Any:
    key, step_key = jax.random.split(jax.random.wrap_key_data(key_data))
    return jax.random.key_data(key), *step_env(env.replace(**settings), step_key, state, action)


_where = jax.jit(trees.where)


class _Copies:
    def __init__(self, env: Env, usual: Mapping[str, float], copies: int) -> None:
        self._env, self._on_device, self._usual = env, jax.device_put(env), usual
        self._settings: Named = {}
        self._now: Any = None  # the keys, states and observations

    def reset(self, due: np.ndarray, seeds: np.ndarray, attributes: Mapping[str, Any]) -> PyTree:
        for name, values in attributes.items():
            before = self._settings.get(name, self._usual[name])
            self._settings[name] = np.where(due, values, before).astype(np.float32)
        fresh = _reset(self._on_device, self._settings, seeds.astype(np.uint32))
        self._now = _where(due, fresh, self._now or fresh)
        require_finite("reset", observation=(obs := jax.device_get(self._now[2])))
        return obs

    def step(self, action: PyTree) -> Step:
        keys, state, step = _step(self._on_device, self._settings, *self._now[:2], action)
        self._now, step = (keys, state, step.obs), jax.tree.map(np.asarray, step)
        require_finite("step", observation=step.obs, reward=step.reward, duration=step.duration)
        return step

    def render(self, copy: int) -> np.ndarray:
        own = jax.tree.map(lambda x: x[copy], jax.device_get(self._now[1:]))
        return np.asarray(picture(self._env, *own))

    def close(self) -> None:
        self._now = None
