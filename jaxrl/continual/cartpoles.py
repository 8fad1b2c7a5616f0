"""A cart-pole with a continuous push, and SaLinA's sequence of its variants."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.continual.tasks import Tasks
from jaxrl.core import Env, Step
from jaxrl.core.settings import Count, Positive, Scalar, checked
from jaxrl.core.spaces import Box

_STEP_TIME, _TRACK, _TILT = 0.02, 2.4, math.radians(12)
_VARIANTS: dict[str, dict[str, float]] = {
    "usual": {},
    "strong push": {"force": 20},
    "short pole": {"half_length": 0.05},
    "heavy pole": {"pole_mass": 1.0},
    "weak push": {"force": 1},
    "long pole": {"half_length": 1.0},
    "light pole": {"pole_mass": 0.01},
    "inverted": {"force": -10},
}


class CartPole(Env):
    """The equations of Barto et al. (1983), without friction. The action is a share of `force`."""

    force: Scalar = 10.0
    half_length: Positive = 0.5
    pole_mass: Positive = 0.1
    cart_mass: Positive = 1.0
    gravity: Scalar = 9.8
    max_steps: Count = 100
    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Box(-1, 1, (1,))

    def reset(self, key: Array) -> tuple[tuple[Array, Array], Array]:
        obs = jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)
        return (obs, jnp.int32(0)), obs

    def step(
        self, key: Array, state: tuple[Array, Array], action: Array
    ) -> tuple[tuple[Array, Array], Step]:
        (_, speed, angle, spin), time = state[0], state[1] + 1
        mass, moment = self.cart_mass + self.pole_mass, self.pole_mass * self.half_length
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (self.force * jnp.clip(action[0], -1, 1) + moment * spin**2 * sin) / mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * cos**2 / mass)
        turning = (self.gravity * sin - cos * push) / inertia
        slopes = jnp.stack([speed, push - moment * turning * cos / mass, spin, turning])
        obs = state[0] + _STEP_TIME * slopes
        fell = (jnp.abs(obs[0]) > _TRACK) | (jnp.abs(obs[2]) > _TILT)
        return (obs, time), Step(obs, 1.0, fell, time >= self.max_steps)


@checked()
def cartpoles(*, inverted: bool = True) -> Tasks:
    """SaLinA's sequence of seven cart-poles, each with episodes of 100 steps.

    Args:
        inverted: add an eighth, whose push goes the other way.

    Returns:
        The tasks.
    """
    names = list(_VARIANTS)[: None if inverted else -1]
    return Tasks([CartPole().replace(**_VARIANTS[name]) for name in names], names)
