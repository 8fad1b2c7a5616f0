"""gymnax's envs. Each gets an `Env` class whose fields are its `EnvParams`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Env, PyTree, Step, spaces, trees
from jaxrl.core.settings import Count
from jaxrl.envs.suites import adapter
from jaxrl.envs.suites.gymnax_import import import_gymnax
from jaxrl.errors import UsageError, unknown_name

# gymnax stores these beside the settings that they follow from, and never updates them.
_DERIVED: dict[str, Callable[[Any], Any]] = {
    "total_mass": lambda env: env.masscart + env.masspole,
    "polemass_length": lambda env: env.masspole * env.length,
}
_LIMIT_NAMES = ("max_steps_in_episode", "max_timesteps", "max_steps")
# These give observations outside the bounds that they declare.
_WRONG_BOUNDS = {
    "GaussianBandit-misc",
    "MemoryChain-bsuite",
    "MetaMaze-misc",
    "UmbrellaChain-bsuite",
}


class GymnaxEnv(Env):
    gymnax_env: ClassVar[Any]
    usual_params: ClassVar[Any]
    seen: ClassVar[Any]  # the space of its observations' shapes
    id: ClassVar[str]
    options: ClassVar[tuple[tuple[str, Any], ...] | None]  # None if it was given as an object
    limit_name: ClassVar[str]
    derived_names: ClassVar[list[str]]

    max_steps: Count | None = 1

    @property
    def params(self) -> Any:
        """The settings as gymnax's `EnvParams`."""
        given = dict(vars(self))
        usual, limit = getattr(self.usual_params, self.limit_name, 0), given.pop("max_steps")
        # One env needs its limit as a float.
        given[self.limit_name] = (float if type(usual) is float else int)(limit or adapter.NO_LIMIT)
        derived = {name: _DERIVED[name](self) for name in self.derived_names}
        return with_fields(self.usual_params, given | derived)

    @property
    def arrays(self) -> Any:
        """`params` with JAX's arrays, which a traced index can read."""
        return jax.tree.map(lambda x: jnp.asarray(x) if np.ndim(x) else x, self.params)

    @property
    def observation_space(self) -> spaces.Space:
        space = self._space(self.gymnax_env.observation_space)
        if not isinstance(space, spaces.Box):
            return space
        low, high = (-np.inf, np.inf) if self.id in _WRONG_BOUNDS else (space.low, space.high)
        return spaces.Box(low, high, self.seen.shape)

    @property
    def action_space(self) -> spaces.Space:
        return self._space(self.gymnax_env.action_space)

    def _space(self, declare: Callable[[Any], Any]) -> spaces.Space:
        with jax.ensure_compile_time_eval():  # bounds stay concrete unless a setting is traced
            return adapter.converted(declare(self.params))

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        obs, state = self.gymnax_env.reset_env(key, self.params)
        return trees.strongly_typed(state), self._declared(obs)

    def step(self, key: Array, state: Any, action: Any) -> tuple[PyTree, Step]:
        params = self.arrays
        # step_env, unlike step, neither resets nor folds the time limit into termination.
        obs, after, reward, terminated, info = self.gymnax_env.step_env(key, state, action, params)
        truncated = self.gymnax_env.is_truncated(after, params)
        info = {name: value for name, value in info.items() if name != "discount"}
        step = Step(self._declared(obs), jnp.float32(reward), terminated, truncated, info)
        return trees.cast_like(after, state), step

    def _declared(self, obs: PyTree) -> PyTree:
        return trees.cast_like(obs, self.observation_space.zeros())


def _fields_of(params: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return params._asdict() if hasattr(params, "_asdict") else {}


def with_fields(params: Any, changes: dict[str, Any]) -> Any:
    """A copy with those of the changes for which it has a field."""
    known = {name: x for name, x in changes.items() if name in _fields_of(params)}
    if dataclasses.is_dataclass(params):
        return dataclasses.replace(params, **known)  # type: ignore[type-var]
    return params._replace(**known) if known else params


def names() -> list[str]:
    return list(import_gymnax().registered_envs)


def make(name: str, /, **settings: Any) -> Env:
    """Settings are the env's `EnvParams`, `max_steps`, and its constructor's arguments."""
    usual = _registered(name, ())
    fields = [field.name for field in dataclasses.fields(usual)]
    constructor = inspect.signature(type(usual.gymnax_env)).parameters
    options = [option for option in constructor if option not in ("args", "kwargs")]
    for setting in settings:
        if setting not in fields + options:
            raise unknown_name(f"{name} setting", setting, fields + options)
    given = tuple((k, _hashable(settings.pop(k))) for k in options if k in settings)
    return _registered(name, given)(**settings)


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@functools.cache
def _registered(name: str, options: tuple[tuple[str, Any], ...]) -> type[GymnaxEnv]:
    gymnax = import_gymnax()
    if name == "MNISTBandit-bsuite":
        adapter.announce_download(name, "the MNIST digits")
    with jax.ensure_compile_time_eval():  # the class outlives any trace that first asks for it
        try:
            env, params = gymnax.make(name, **dict(options))
        except (TypeError, ValueError, AssertionError) as error:
            raise UsageError(f"{name} refuses {dict(options)}: {error}") from error
    return env_class(GymnaxEnv, env, params, name, options)


def _limit_name(params: Any) -> str:
    return next((name for name in _LIMIT_NAMES if name in _fields_of(params)), _LIMIT_NAMES[0])


def _derived_names(params: Any) -> list[str]:
    """Those that follow from the others in these params."""
    if not {*_DERIVED, "masscart", "masspole", "length"} <= (fields := _fields_of(params)).keys():
        return []
    return [name for name, rule in _DERIVED.items() if np.allclose(rule(params), fields[name])]


def settings_of(params: Any) -> dict[str, Any]:
    """The numbers, words and arrays among the params, and the time limit as `max_steps`."""
    fields = _fields_of(params)
    limit = fields.pop(_limit_name(params), adapter.LONG_EPISODE)
    plain = bool | int | float | str | Array | np.ndarray
    taken = {*dir(GymnaxEnv), *GymnaxEnv.__annotations__, *_derived_names(params)}
    own = {name: x for name, x in fields.items() if isinstance(x, plain) and name not in taken}
    return own | {"max_steps": None if limit is None else int(limit)}


def env_class(
    base: type[GymnaxEnv], env: Any, params: Any, name: str | None = None, options: Any = ()
) -> type[GymnaxEnv]:
    """A class with a field for each of the params. Only a named one has them as its defaults."""
    defaults = settings_of(params)
    annotations: dict[str, Any] = {
        field: Array if isinstance(value, Array | np.ndarray) else type(value)
        for field, value in defaults.items()
    }
    label, reset = (
        name or type(env).__name__,
        env.reset_env if name or not hasattr(env, "reset") else env.reset,
    )
    namespace = {field: name and defaults[field] for field in annotations} | {
        "__annotations__": annotations | {"max_steps": Count if name else Count | None},
        "gymnax_env": env,
        "usual_params": params,
        "seen": adapter.space_of(lambda key: adapter.as_dicts(reset(key, params)[0])),
        "id": label,
        "limit_name": _limit_name(params),
        "derived_names": _derived_names(params),
        "options": options if name else None,
    }
    return type(label, (base,), namespace)
