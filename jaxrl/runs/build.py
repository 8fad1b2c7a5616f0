"""From the names in a config to an env and a learner."""

import inspect
from collections.abc import Callable
from typing import Any

from jaxrl import agents, envs, learners
from jaxrl.core.agent import Agent
from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError, unknown_name
from jaxrl.core.settings import coerce, coerce_arguments
from jaxrl.envs.registry import import_object
from jaxrl.learners import Learner
from jaxrl.runs.config import Config, section
from jaxrl.runs.fingerprint import is_placeholder

LEARNERS: dict[str, Callable[..., Learner]] = {
    "ppo": learners.ppo,
    "sac": learners.sac,
    "grpo": learners.grpo,
    "es": learners.es,
}


def _ending_in(cell: Callable[[int], Agent]) -> Callable[..., Agent]:
    def build(hidden: tuple[int, ...], activation: str) -> Agent:
        if not hidden:
            raise UsageError("A recurrent agent needs at least one width, such as hidden=[64].")
        return agents.chain(agents.mlp(hidden[:-1], activation), cell(hidden[-1]))

    return build


# Each is built from the learner's `hidden` and `activation`.
AGENTS: dict[str, Callable[..., Agent]] = {
    "mlp": agents.mlp,
    "cnn": lambda *shape: agents.chain(agents.cnn(), agents.mlp(*shape)),
    "gru": _ending_in(agents.gru),
    "lstm": _ending_in(agents.lstm),
    "job_scorer": agents.job_scorer,
}
AGENT_SETTINGS = ("agent", "critic")
OBJECT_SETTINGS = (*AGENT_SETTINGS, "objective", "optimizer")


def learner_parameters(name: str) -> dict[str, inspect.Parameter]:
    """A learner's settings, with their defaults and annotations."""
    if not isinstance(name, str) or name not in LEARNERS:
        raise unknown_name("learner", name, LEARNERS)
    return dict(list(inspect.signature(LEARNERS[name]).parameters.items())[1:])


def replaced_shorthands(learner: str, config: Config) -> set[str]:
    """The settings that the config's long forms, such as `optimizer`, stand in for."""
    return {
        shorthand
        for long_form, shorthands in vars(LEARNERS[learner])["long_forms"].items()
        if config.get(long_form) is not None and not _names_an_agent(long_form, config[long_form])
        for shorthand in shorthands
    }


def _names_an_agent(setting: str, value: Any) -> bool:
    return setting in AGENT_SETTINGS and isinstance(value, str) and value in AGENTS


def make_env(config: Config) -> Env:
    env, settings = config["env"], section(config, "env")
    if isinstance(env, Env):
        return env.replace(**settings)
    _refuse_placeholder("env", env)
    if not isinstance(env, str):
        raise UsageError(f"env={env!r} must be a name, such as CartPole-v1, or a jaxrl.Env.")
    return envs.make(env, **settings)


def make_learner(config: Config, env: Env) -> Learner:
    parameters = learner_parameters(config["learner"])
    settings = {name: config[name] for name in parameters if name in config}
    shape = [
        coerce(name, settings.get(name, parameters[name].default), parameters[name].annotation)
        for name in ("hidden", "activation")
    ]
    if _names_an_agent("agent", settings.get("agent")):
        settings = {k: v for k, v in settings.items() if k not in ("hidden", "activation")}
    for name in OBJECT_SETTINGS:
        if _names_an_agent(name, settings.get(name)):
            settings[name] = AGENTS[settings[name]](*shape)
        elif isinstance(settings.get(name), str):
            settings[name] = _imported(name, settings[name])
    return LEARNERS[config["learner"]](env, **settings)


def _imported(setting: str, path: str) -> Any:
    _refuse_placeholder(setting, path)
    if ":" not in path:
        known = list(AGENTS) if setting in AGENT_SETTINGS else []
        raise unknown_name(setting, path, [*known, "my.module:factory"])
    found = import_object(path)
    if not callable(found):
        return found
    coerce_arguments(
        f"{setting}={path}, called without arguments", inspect.signature(found), {}, (), {}
    )
    return found()


def _refuse_placeholder(setting: str, value: Any) -> None:
    if is_placeholder(value):
        raise UsageError(
            f"This run was given its {setting} as a Python object, and code is never stored. "
            f"Pass {setting}= again: the object from Python, or my.module:factory."
        )
