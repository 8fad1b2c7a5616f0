"""From a name in a config to the object that it stands for."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxrl import agents, envs, learners, objectives
from jaxrl.core import Agent, Env
from jaxrl.core.settings import alternatives, coerce_arguments
from jaxrl.envs.importing import import_object
from jaxrl.envs.wrappers.named import is_of_a_wrapper, wrapped
from jaxrl.errors import UsageError, unknown_name
from jaxrl.learners.learner import Learner
from jaxrl.objectives import Objective, Term, Transform, recipes
from jaxrl.runs.config.fingerprint import is_placeholder, name_of
from jaxrl.runs.config.resolved import env_by_name
from jaxrl.runs.config.settings import Config, section, storable

LEARNERS: dict[str, Callable[..., Learner]] = {
    name: getattr(learners, name)
    for name in (
        *("ppo", "sac", "grpo", "reinforce", "a2c", "dqn", "pqn", "ddpg", "td3", "es"),
        *("crossq", "droq", "tqc", "c51", "qrdqn", "iqn", "ippo", "mappo", "bc", "dt", "iql"),
    )
}
OBJECTIVES: dict[str, Callable[..., Objective]] = {
    name: getattr(recipes, name) for name in recipes.__all__
}
TRANSFORMS: dict[str, Callable[..., Transform | Term]] = {
    "normalize_rewards": objectives.normalize_rewards,
    "rnd": objectives.rnd,
    "smoothness": objectives.smoothness,
}


def build(
    config: Config,
    setting: str,
    known: Mapping[str, Callable[..., Any]],
    env: Env | None = None,
    kind: Any = None,
) -> Any:
    """What a setting stands for, made with the `setting.…` entries as arguments.

    It is the name of one of the `known` factories, or `my.module:factory`. An object, or None,
    stands for itself.

    Args:
        env: for a factory that has a parameter `env` without a default.
        kind: what the factory must give. With it, a function counts as a factory too.
    """
    name, arguments = config.get(setting), section(config, setting)
    if not (isinstance(name, str) or (kind and is_function(name))):
        if arguments:
            raise UsageError(
                f"{setting}.{next(iter(arguments))} needs {setting} to be given by name, as in "
                "objective=dapo objective.high=0.3 or agent=transformer agent.window=8."
            )
        return name
    factory = factory_of(config, setting, known)
    if kind is Agent and _derives_from(factory, "flax.nnx."):
        return agents.from_flax(functools.partial(factory, **arguments) if arguments else factory)
    owner = str(name) if name in known else f"{setting}={name_of(name)}"
    signature = inspect.signature(factory)
    wanted = signature.parameters.get("env")
    if env is not None and wanted is not None and wanted.default is wanted.empty:
        arguments = {"env": env} | arguments
    coerce_arguments(owner, signature, {}, (), arguments)
    made = factory(**arguments)
    if kind is Agent and _derives_from(type(made), "flax."):
        made = agents.from_flax(made)
    return made if kind is None or made is None else require_result(owner, made, kind)


def factory_of(
    config: Config, setting: str, known: Mapping[str, Callable[..., Any]]
) -> Callable[..., Any]:
    name = config[setting]
    if not isinstance(name, str):
        return name
    refuse_placeholder(setting, name)
    if name not in known and ":" not in name:
        raise unknown_name(setting, name, [*known, "my.module:factory"])
    found = known.get(name) or import_object(name)
    return found if callable(found) else lambda: found


def _derives_from(value: Any, package: str) -> bool:
    """Whether this is a class with a base in that package, which need not be imported to tell."""
    return any(base.__module__.startswith(package) for base in getattr(value, "__mro__", ()))


def is_function(value: Any) -> bool:
    return inspect.isfunction(value) or isinstance(value, functools.partial)


def require_result(owner: str, made: Any, kind: Any) -> Any:
    if not isinstance(made, kind):
        wanted = " or ".join(each.__name__ for each in alternatives(kind))
        given = "None" if made is None else f"a {type(made).__name__}"
        raise UsageError(f"{owner} gave {given}, but must give one of type {wanted}.")
    return made


def make_env(config: Config) -> Env:
    env, given = config["env"], section(config, "env")
    settings = {name: value for name, value in given.items() if not is_of_a_wrapper(name)}
    refuse_placeholder("env", env)
    if not isinstance(env, str | Env):
        raise UsageError(
            f"env={env!r} must be a name, such as CartPole-v1, or a jaxrl.Env. Adapt an env of "
            "another suite with jaxrl.from_gymnax, from_brax or their like in jaxrl.envs."
        )
    built = env.replace(**settings) if isinstance(env, Env) else envs.make(env, **settings)
    return wrapped(built, given)


def env_defaults(name: str | Env) -> Config:
    env = make_env({"env": name})
    settings = section(env_by_name(env), "env") or env.current_settings()
    return {f"env.{setting}": storable(value) for setting, value in settings.items()}


def names_code(source: str) -> bool:
    """Whether a setting that may name a file names a factory, or stands for an object."""
    return is_placeholder(source) or (":" in source and not Path(source).exists())


def refuse_placeholder(setting: str, value: Any) -> None:
    if is_placeholder(value):
        raise UsageError(
            f"This run was given its {setting} as a Python object, and code is never stored. "
            f"Pass {setting}= again: the object from Python, or my.module:factory."
        )
