"""From the names in a config to an env and a learner."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxrl import agents, envs, learners
from jaxrl.core import trees
from jaxrl.core.agent import Agent
from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError, unknown_name
from jaxrl.core.evaluation import record
from jaxrl.core.policy import Policy
from jaxrl.core.settings import alternatives, coerce, coerce_arguments
from jaxrl.core.trajectory import Trajectory
from jaxrl.data import Dataset
from jaxrl.envs.registry import import_object
from jaxrl.learners import Learner
from jaxrl.objectives import Objective, chain, limit, recipes
from jaxrl.runs.config import OBJECT_SETTINGS, Config, section
from jaxrl.runs.fingerprint import is_placeholder
from jaxrl.teaching.team_learner import is_team, together

LEARNERS: dict[str, Callable[..., Learner]] = {
    name: getattr(learners, name)
    for name in (
        *("ppo", "sac", "grpo", "reinforce", "a2c", "dqn", "pqn", "ddpg", "td3", "es"),
        *("bc", "dt", "iql"),
    )
}
OBJECTIVES: dict[str, Callable[..., Objective]] = {
    name: getattr(recipes, name) for name in recipes.__all__
}


def _ending_in(cell: Callable[..., Agent]) -> Callable[..., Agent]:
    def build(hidden: tuple[int, ...], *layers: Any, **settings: Any) -> Agent:
        if not hidden:
            raise UsageError("An agent with memory needs at least one width, such as hidden=[64].")
        if settings.keys() & {"width", "size"}:
            raise UsageError("The last of hidden is the memory's width: set that, as hidden=[32].")
        return agents.chain(agents.mlp(hidden[:-1], *layers), cell(hidden[-1], **settings))

    return build


# Each is built from the learner's `hidden`, `activation` and `layer_norm`, and `agent.…`.
AGENTS: dict[str, Callable[..., Agent]] = {
    "mlp": agents.mlp,
    "cnn": lambda *shape, **settings: agents.chain(agents.cnn(**settings), agents.mlp(*shape)),
    "gru": _ending_in(agents.gru),
    "lstm": _ending_in(agents.lstm),
    "transformer": _ending_in(agents.transformer),
    "job_scorer": lambda *shape, **settings: agents.job_scorer(*shape[:2], **settings),
}
AGENT_SETTINGS = ("agent", "critic")
_AGENT_SHAPE = ("hidden", "activation", "layer_norm")
_EXPERT_EPISODES = 64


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


def make_learner(config: Config, env: Env, data: Dataset | None = None) -> Learner:
    """The files that the config's `data` names are not read: to train, pass what they hold."""
    parameters = learner_parameters(config["learner"])
    settings = {name: config[name] for name in parameters if name in config}
    if "data" in parameters:
        settings["data"] = data
    shape = [
        coerce(name, settings.get(name, parameters[name].default), parameters[name].annotation)
        for name in _AGENT_SHAPE
        if name in parameters
    ]
    if _names_an_agent("agent", settings.get("agent")):
        settings = {k: v for k, v in settings.items() if k not in _AGENT_SHAPE}
    config = with_other_runs(config, env)
    for name in OBJECT_SETTINGS:
        value, own = settings.get(name), section(config, name)
        if _names_an_agent(name, value):
            settings[name] = AGENTS[settings[name]](*shape, **own)
        elif isinstance(value, str):
            settings[name] = named(name, value, own)
        elif own:
            raise UsageError(
                f"{name}.{next(iter(own))} needs {name} to be given by name, as in "
                "objective=dapo objective.high=0.3 or agent=transformer agent.window=8."
            )

    def recipe(env: Env) -> Learner:
        return _limited(LEARNERS[config["learner"]](env, **settings), config)

    if "place" in config:  # in a sequence of tasks
        if is_placeholder(config["place"]):
            raise UsageError("This run is one task of a sequence. Name the folder above it.")
        return config["place"].learner(recipe, env)
    return together(recipe, env) if is_team(env) else recipe(env)


def _limited(learner: Learner, config: Config) -> Learner:
    """`limit=<figure> limit.at_most=…` goes in front of whatever objective the learner has."""
    figure, settings = config.get("limit"), section(config, "limit")
    if figure is None and not settings:
        return learner
    if figure is None:
        raise UsageError("Name the figure to limit, as in limit=runaway limit.at_most=0.01.")
    return dataclasses.replace(
        learner, objective=chain(limit(figure, **settings), learner.objective)
    )


def annotations(config: Config) -> dict[str, Any]:
    """The type of each setting of the learner, and of its objective if that is named."""
    found = learner_parameters(config["learner"])
    if isinstance(config.get("objective"), str) and config["objective"] in OBJECTIVES:
        own = inspect.signature(OBJECTIVES[config["objective"]]).parameters
        found |= {f"objective.{name}": parameter for name, parameter in own.items()}
    return {name: parameter.annotation for name, parameter in found.items()}


def with_other_runs(config: Config, env: Env) -> Config:
    """The config with the teacher or the expert that it names loaded. Call it outside a trace."""
    loaded = {}
    if (
        config.get("objective") in ("sft", "mix", "chord")
        and config.get("objective.expert") is None
    ):
        raise UsageError(
            f"objective={config['objective']} needs objective.expert, a run to imitate."
        )
    for name, annotation in annotations(config).items():
        kinds, source = alternatives(annotation), config.get(name)
        if isinstance(source, str) and (Policy in kinds or Trajectory in kinds):
            found = (
                named(name, source, {}) if names_code(source) else _policy_for(env, name, source)
            )
            if Trajectory in kinds and not isinstance(found, Trajectory):
                length = config.get("rollout_length")
                found = record(env, found, jax.random.key(0), _EXPERT_EPISODES, steps=length)
            loaded[name] = found
    return config | loaded


def names_code(source: str) -> bool:
    """Whether a setting that may name a file names a factory, or stands for an object."""
    return is_placeholder(source) or (":" in source and not Path(source).exists())


def _policy_for(env: Env, setting: str, run: str) -> Policy:
    from jaxrl.runs.loading import open_run  # which builds learners itself

    _, theirs, policy = open_run(Path(run), None, False, {})
    obs = theirs.observation_space.zeros(), env.observation_space.zeros()
    if trees.differences(*obs, "", "") or str(theirs.action_space) != str(env.action_space):
        raise UsageError(f"{setting}={run} was trained with other observations or actions.")
    return policy


def named(setting: str, name: str, arguments: Config) -> Any:
    """A built-in objective, or what `my.module:factory` gives."""
    _refuse_placeholder(setting, name)
    if setting == "objective" and name in OBJECTIVES:
        return OBJECTIVES[name](**arguments)
    if ":" not in name:
        known = (
            AGENTS if setting in AGENT_SETTINGS else OBJECTIVES if setting == "objective" else ()
        )
        raise unknown_name(setting, name, [*known, "my.module:factory"])
    found = import_object(name)
    factory = found if callable(found) else lambda: found
    coerce_arguments(f"{setting}={name}", inspect.signature(factory), {}, (), arguments)
    return factory(**arguments)


def _refuse_placeholder(setting: str, value: Any) -> None:
    if is_placeholder(value):
        raise UsageError(
            f"This run was given its {setting} as a Python object, and code is never stored. "
            f"Pass {setting}= again: the object from Python, or my.module:factory."
        )
