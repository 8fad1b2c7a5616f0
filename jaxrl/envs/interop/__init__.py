"""Hand a jaxrl env to code that was written for Gymnasium or gymnax. Each loads on first use."""

from typing import TYPE_CHECKING, Literal

from jaxrl.core import Env
from jaxrl.core.settings import coerce
from jaxrl.errors import import_extra

if TYPE_CHECKING:
    from gymnax.environments.environment import EnvParams

    from jaxrl.envs.interop.gymnasium_env import AsGymnasium
    from jaxrl.envs.interop.gymnax_env import AsGymnax


def to_gymnasium(env: Env, render_mode: Literal["rgb_array"] | None = None) -> "AsGymnasium":
    """Give an env Gymnasium's interface, with NumPy observations.

    Args:
        env: the environment.
        render_mode: `"rgb_array"` makes `render` give pictures.

    Returns:
        A `gymnasium.Env`, whose `info` holds the episode metrics and `duration`. Any legal actions
        are in the observation, in `info["action_mask"]` and in `action_masks()`.
    """
    import_extra("gymnasium", "gymnasium")
    from jaxrl.envs.interop.gymnasium_env import AsGymnasium

    return AsGymnasium(coerce("env", env, Env), render_mode)


def to_gymnax(env: Env) -> tuple["AsGymnax", "EnvParams"]:
    """Give an env gymnax's interface, whose `step` resets at the end of an episode.

    Args:
        env: the environment.

    Returns:
        gymnax's `(env, params)`. `params` has the env's float and array fields, which `vmap` can
        sweep, and `max_steps_in_episode`, which can shorten episodes but does not lift the env's
        own limit.
    """
    from jaxrl.envs.interop.gymnax_env import AsGymnax

    adapted = AsGymnax(coerce("env", env, Env))
    return adapted, adapted.default_params
