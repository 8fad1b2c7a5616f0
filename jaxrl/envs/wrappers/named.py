"""The wrappers that a config names, as in `env.wrap.frame_stack=4`."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.core import Env
from jaxrl.envs.wrappers.observations import frame_stack, select_observations
from jaxrl.envs.wrappers.randomization import randomize, scaled, uniform
from jaxrl.envs.wrappers.timing import action_repeat, time_limit
from jaxrl.errors import UsageError, blaming, unknown_name

# From the innermost to the outermost. Randomisation lies within them all.
_WRAPPERS: dict[str, Callable[[Env, Any], Env]] = {
    "action_repeat": action_repeat,
    "time_limit": time_limit,
    "select_observations": select_observations,
    "frame_stack": frame_stack,
}
_WRAP, _RANDOMIZE, _SCALE = "wrap.", "randomize.", "randomize_scale."


def is_of_a_wrapper(setting: str) -> bool:
    return setting.startswith((_WRAP, _RANDOMIZE, _SCALE))


def wrapped(env: Env, settings: Mapping[str, Any]) -> Env:
    """The env within the wrappers that these settings name. None turns one off."""
    given = {name: x for name, x in settings.items() if is_of_a_wrapper(name) and x is not None}
    known, draws = {_WRAP + name: wrap for name, wrap in _WRAPPERS.items()}, {}
    for name, value in given.items():
        if name.startswith(_WRAP):
            if name not in known:
                raise unknown_name("wrapper", name, known)
        elif isinstance(value, list | tuple) and len(value) == 2:
            draw = scaled if name.startswith(_SCALE) else uniform
            draws[name.partition(".")[2]] = draw(*value)
        else:
            raise UsageError(f"env.{name}={value} is no range. Give its two ends, as [0.5,1.5].")
    env = randomize(env, draws) if draws else env
    for name in filter(given.__contains__, known):
        with blaming(f"env.{name}"):
            env = known[name](env, given[name])
    return env
