"""Craftax and Craftax-Classic, whose interface is that of older gymnax."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl.core import Env, Step
from jaxrl.envs.suites import adapter
from jaxrl.envs.suites.gymnax import env_class
from jaxrl.envs.suites.gymnax_objects import GymnaxObject
from jaxrl.errors import unknown_name

_TILE_PIXELS = 16


class CraftaxEnv(GymnaxObject):
    """Its episode metrics are the achievements, each 0 or 100."""

    costly_reset = True

    @property
    def _package(self) -> str:
        return type(self.gymnax_env).__module__.partition(".envs")[0]

    def step(self, key: Array, state: adapter.Timed, action: Any) -> tuple[adapter.Timed, Step]:
        after, step = super().step(key, state, action)
        # Craftax gives zeros until its own `done`, which a wrapper's time limit may come before.
        common = importlib.import_module(f"{self._package}.envs.common")
        achieved = getattr(common, "compute_score", None) or common.log_achievements_to_info
        return after, step._replace(info={**step.info, **achieved(after.inner, True)})

    def _ends_without_limit(self, key: Array, state: Any, action: Any, after: Any) -> Array:
        return self.gymnax_env.is_terminal(after, self._params_without_limit)

    def render(self, state: adapter.Timed) -> np.ndarray:
        return np.asarray(_renderer(self._package)(state.inner), np.uint8).repeat(3, 0).repeat(3, 1)


@functools.cache
def _renderer(package: str) -> Callable[[Any], Array]:
    with adapter.loading():
        drawing = importlib.import_module(f"{package}.renderer")
        return jax.jit(drawing.make_craftax_pixel_renderer(_TILE_PIXELS))


def ids() -> list[str]:
    return [f"Craftax-{x}{kind}-v1" for x in ("", "Classic-") for kind in ("Symbolic", "Pixels")]


@functools.cache
def _usual(name: str) -> Env:
    makers = adapter.import_suite("craftax.craftax_env", "craftax")
    with adapter.loading():
        env = makers.make_craftax_env_from_name(name, auto_reset=False)
        return env_class(CraftaxEnv, env, env.default_params, f"craftax/{name}")()


def settings(name: str) -> list[str]:
    return list(_usual(name).current_settings())


def load(name: str, **options: Any) -> Env:
    for option in options:
        raise unknown_name(f"{name} setting", option, settings(name))
    return _usual(name)
