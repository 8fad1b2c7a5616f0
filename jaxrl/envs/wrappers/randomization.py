"""Domain randomisation (Tobin et al. 2017): settings that are drawn anew for each episode."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, PyTree, Step, Struct, Wrapper, trees
from jaxrl.core.env import reset_env, step_env
from jaxrl.core.keys import derive_key, fold_in
from jaxrl.core.settings import checked, coerce
from jaxrl.errors import UsageError, unknown_name


class Draw(Struct):
    """A setting that differs between episodes.

    Attributes:
        values: the choices along a first axis, or the two ends of a range.
        is_relative: they are factors on the setting's usual value.
    """

    values: Array
    is_range: bool = False
    is_relative: bool = False

    def sample(self, key: Array) -> Array:
        if self.is_range:
            return jax.random.uniform(key, self.values.shape[1:], jnp.float32, *self.values)
        return jax.random.choice(key, jnp.asarray(self.values))


@checked()
def uniform(low: Array, high: Array) -> Draw:
    """A uniform distribution, for `randomize` or a `Scenario`.

    Args:
        low: the lower end: a number, or an array of the setting's shape, whose entries are then
            drawn independently.
        high: the upper end, likewise.

    Returns:
        The distribution.
    """
    bounds = np.array(np.broadcast_arrays(low, high), np.float32)
    if not (np.isfinite(bounds).all() and np.all(bounds[0] <= bounds[1])):
        raise UsageError(f"uniform({low}, {high}) needs finite bounds, with the lower one first.")
    return Draw(jnp.asarray(bounds), is_range=True)


def one_of(*values: Any) -> Draw:
    """A uniform choice, for `randomize` or a `Scenario`.

    Args:
        *values: numbers, or arrays of one shape.

    Returns:
        The distribution.
    """
    if not values or any(isinstance(value, str) for value in values):
        raise UsageError(f"one_of{values} needs numbers. For other choices, list a scenario each.")
    return Draw(coerce("one_of", values, Array))


@checked()
def scaled(low: Array, high: Array) -> Draw:
    """A setting's usual value times a uniform factor, which is drawn for each of its entries.

    Args:
        low: the least factor, such as 0.8.
        high: the greatest factor, such as 1.2.

    Returns:
        The distribution.
    """
    return uniform(low, high).replace(is_relative=True)


def draw_for(name: str, draw: Draw, usual: Any) -> Draw:
    """The draw in a setting's own units, given that setting's usual value."""
    if draw.values.shape[1:] not in ((), np.shape(usual)):
        raise UsageError(
            f"{name} must have the shape {np.shape(usual)}. For a range write "
            "uniform(low, high), and for a set one_of(a, b)."
        )
    if not draw.is_relative:
        return draw
    if usual is None:
        raise UsageError(f"{name} has no value to scale. Use uniform(low, high).")
    ends = jnp.stack([factor * usual for factor in draw.values])
    return Draw(jnp.sort(ends, 0), is_range=True)


def sampled(draws: Mapping[str, Draw], key: Array) -> dict[str, Array]:
    """One episode's settings, from the key that also resets the env."""
    names = enumerate(sorted(draws))
    return {name: draws[name].sample(fold_in(derive_key(key, 2), n)) for n, name in names}


class _State(NamedTuple):
    settings: dict[str, Array]
    env_state: PyTree


class Randomized(Wrapper):
    draws: dict[str, Draw]

    def reset(self, key: Array) -> tuple[_State, PyTree]:
        settings = sampled(self.draws, key)
        env_state, obs = reset_env(self.env.replace(**settings), key)
        return _State(settings, env_state), obs

    def step(self, key: Array, state: _State, action: PyTree) -> tuple[_State, Step]:
        env_state, step = step_env(self.env.replace(**state.settings), key, state.env_state, action)
        drawn = {f"drawn/{name}": x for name, x in state.settings.items() if not x.ndim}
        return state._replace(env_state=env_state), step._replace(info={**step.info, **drawn})


@checked()
def randomize(env: Env, draws: Mapping[str, Any] | None = None, /, **named: Any) -> Env:
    """Domain randomisation: draw some of an env's settings anew for each episode.

    The agent does not observe them. Each that is one number is the episode metric `drawn/<name>`.

    Args:
        env: whose float or array settings are drawn. A robot's include every array of its model.
        draws: for each setting, `uniform(low, high)` or just `(low, high)`, `scaled(low, high)` or
            `one_of(a, b, …)`. Names may have dots, as in `"model.body_mass"`.
        **named: further draws.

    Returns:
        The wrapped env.

    Examples:
        >>> env = jaxrl.envs.randomize(jaxrl.make("CartPole-v1"), gravity=(5, 15))
    """
    usual, checked_draws = env.current_settings(), {}
    for name, given in {**(draws or {}), **named}.items():
        if name not in usual:
            raise unknown_name("setting to randomise", name, usual)
        if isinstance(given, list | tuple) and len(given) == 2:
            given = uniform(*given)
        if not isinstance(given, Draw):
            raise UsageError(f"{name}={given!r} is no range. Give its two ends, as [0.5, 1.5].")
        if not isinstance(usual[name], float | Array | np.ndarray | None):
            raise UsageError(
                f"{name} is static, so it cannot be drawn: only floats and arrays can."
            )
        draw = checked_draws[name] = draw_for(name, given, usual[name])
        ends = [env.replace(**{name: x}) for x in draw.values]  # which checks their range
        if len({trees.structure(end) for end in ends}) > 1:
            raise UsageError(
                f"{name} is static, so it cannot be drawn: only floats and arrays can."
            )
    return Randomized(env, checked_draws) if checked_draws else env
