"""Brax's half cheetah with other bodies and worlds, in the four sequences of Gaya et al. (2023)."""

import re
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.continual.tasks import Tasks
from jaxrl.core import Step
from jaxrl.core.settings import Positive, Scalar, checked
from jaxrl.envs.suites.adapter import Timed
from jaxrl.envs.suites.brax import BraxEnv

_GRAVITY = 9.81
_CHANGES: dict[str, dict[str, float]] = {
    "usual": {},
    "big feet": {"feet": 1.5},
    "small feet": {"feet": 0.5},
    "moon": {"gravity": 0.15 * _GRAVITY},
    "heavy torso": {"torso": 4},
    "overweight": {"torso": 4, "gravity": 1.5 * _GRAVITY},
    "rain": {"friction_scale": 0.4},
    "half blind": {"faulty_sensors": 0},
    "inverted": {"action_scale": -1},
}
_SEQUENCES = {
    "forgetting": ("big feet", "moon", "heavy torso", "rain"),
    "transfer": ("overweight", "moon", "half blind", "big feet + rain"),
    "distraction": ("usual", "inverted", "usual", "inverted"),
    "composability": ("small feet", "moon", "overweight", "small feet + moon"),
}


class Cheetah(BraxEnv):
    """Attributes:
    torso: with `feet`, multiplies those links' masses, inertias and capsule radii.
    faulty_sensors: multiplies every second entry of the observation.
    """

    name: str = "halfcheetah"
    torso: Positive = 1.0
    feet: Positive = 1.0
    action_scale: Scalar = 1.0
    faulty_sensors: Scalar = 1.0

    @property
    def brax_env(self) -> Any:
        env = super().brax_env
        system, parts = env.sys, {"torso": self.torso, "foot": self.feet}
        links = jnp.array([parts.get(re.sub("^[bf]", "", x), 1.0) for x in system.link_names])
        bodies, inertia = jnp.append(1.0, links), system.link.inertia  # body 0 is the world
        env.sys = system.tree_replace(
            {
                "link.inertia.mass": inertia.mass * links,
                "link.inertia.i": inertia.i * links[:, None, None],
                "body_mass": system.body_mass * bodies,
                "body_inertia": system.body_inertia * bodies[:, None],
                "geom_size": system.geom_size.at[:, 0].multiply(bodies[system.geom_bodyid]),
            }
        )
        return env

    def _sensed(self, obs: Array) -> Array:
        return obs * jnp.where(np.arange(len(obs)) % 2, self.faulty_sensors, 1)

    def reset(self, key: Array) -> tuple[Timed, Array]:
        state, obs = super().reset(key)
        return state, self._sensed(obs)

    def step(self, key: Array, state: Timed, action: Array) -> tuple[Timed, Step]:
        state, step = super().step(key, state, self.action_scale * action)
        return state, step._replace(obs=self._sensed(step.obs))


@checked()
def cheetahs(
    kind: Literal["forgetting", "transfer", "distraction", "composability"], *, long: bool = False
) -> Tasks:
    """One of SaLinA's sequences of four half cheetahs, on Brax.

    Args:
        kind: what the sequence tests.
        long: repeat the four tasks.

    Returns:
        The tasks.
    """
    names = _SEQUENCES[kind] * (1 + long)
    changes = [{k: v for x in name.split(" + ") for k, v in _CHANGES[x].items()} for name in names]
    return Tasks([Cheetah().replace(**each) for each in changes], names)
