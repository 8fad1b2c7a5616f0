"""From the names in a config to a learner, and to its program."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import optax
from jax import Array

from jaxrl.agents.dense import Activation, Widths
from jaxrl.agents.members import View
from jaxrl.core import Agent, Env, Policy, Trajectory, trees
from jaxrl.core.settings import admits, alternatives, coerce
from jaxrl.core.stepping.evaluation import Evaluation, record
from jaxrl.data import Dataset
from jaxrl.errors import UsageError
from jaxrl.learners import Learner
from jaxrl.learners.drivers import HostDriver
from jaxrl.learners.independent import envs_of_groups, independent
from jaxrl.objectives import Objective, Term, Transform, limit
from jaxrl.runs.config import naming
from jaxrl.runs.config.fingerprint import is_placeholder
from jaxrl.runs.config.naming import OBJECTIVES, TRANSFORMS, is_function, names_code
from jaxrl.runs.config.options import options_of
from jaxrl.runs.config.preset_files import asked_preset, preset_for
from jaxrl.runs.config.recipe import Recipe, annotations_of, recipe_of
from jaxrl.runs.config.resolved import RunConfig
from jaxrl.runs.config.settings import OBJECT_SETTINGS, Config, section
from jaxrl.runs.engine.compiled import CompiledProgram, Rebuilding
from jaxrl.runs.engine.layout import Layout
from jaxrl.runs.engine.on_host import HostProgram
from jaxrl.runs.engine.program import Program
from jaxrl.runs.engine.scoring import evaluate_for_run
from jaxrl.runs.engine.sizing import choose_num_envs
from jaxrl.runs.kinds.kind import Saved
from jaxrl.runs.kinds.registry import open_run
from jaxrl.runs.kinds.standard import stored_data
from jaxrl.runs.kinds.standard.named_agents import AGENTS
from jaxrl.runs.logs.member import Member

AGENT_SETTINGS = ("agent", "critic")
_AGENT_SHAPE: dict[str, tuple[Any, Any]] = {  # for a learner that has no such setting
    "hidden": ((64, 64), Widths),
    "activation": ("tanh", Activation),
}
_KINDS: dict[str, Any] = {
    **dict.fromkeys(AGENT_SETTINGS, Agent),
    "objective": Objective,
    "optimizer": optax.GradientTransformation,
    "transform": Transform | Term | Objective,
}
_KNOWN: dict[str, Any] = {"objective": OBJECTIVES, "transform": TRANSFORMS}
_EXPERT_EPISODES = 64


def replaced_shorthands(recipe: Recipe, config: Config) -> set[str]:
    """The settings that the config's long forms, such as `optimizer`, stand in for."""
    return {
        shorthand
        for long_form, shorthands in recipe.long_forms.items()
        if config.get(long_form) is not None and not _names_an_agent(long_form, config[long_form])
        for shorthand in shorthands
    }


def _names_an_agent(setting: str, value: Any) -> bool:
    return setting in AGENT_SETTINGS and isinstance(value, str) and value in AGENTS


def make_learner(config: Config, env: Env, data: Dataset | None = None) -> Learner:
    """The files that the config's `data` names are not read: to train, pass what they hold."""
    algorithm, config = recipe_of(config["learner"]), with_other_runs(config, env)
    settings = {name: value for name, value in config.items() if algorithm.takes(name)}
    if "data" in algorithm.parameters or "data" in settings:
        settings["data"] = data
    given = algorithm.defaults | settings

    def shaped(agent: Callable[..., Agent]) -> Callable[..., Agent]:
        shape = [coerce(n, given.get(n, usual), kind) for n, (usual, kind) in _AGENT_SHAPE.items()]
        norm = [coerce("layer_norm", given["layer_norm"], bool)] if "layer_norm" in given else []
        return functools.partial(agent, *shape, *norm)

    def built(name: str, env: Env) -> Any:
        known = _KNOWN.get(name, {})
        if name in AGENT_SETTINGS:
            known = {x: shaped(AGENTS[x]) if x == config.get(name) else AGENTS[x] for x in AGENTS}
        return naming.build(config, name, known, env, _KINDS[name])

    if _names_an_agent("agent", settings.get("agent")):
        settings = {k: v for k, v in settings.items() if k not in (*_AGENT_SHAPE, "layer_norm")}

    takes_all_agents = "share_weights" in algorithm.parameters and bool(env.agent_groups)

    def recipe(env: Env) -> Learner:
        # A factory of networks or losses is built for the spaces of one agent.
        one = next(iter(envs_of_groups(env, View()).values())) if takes_all_agents else env
        objects = {name: built(name, one) for name in _object_settings(algorithm, config)}
        learner = algorithm(env, **settings | objects)
        transform = built("transform", one)
        return _limited(learner.with_parts(transform) if transform else learner, config)

    if "place" in config:  # in a sequence of tasks
        if is_placeholder(config["place"]):
            raise UsageError("This run is one task of a sequence. Name the folder above it.")
        return config["place"].learner(recipe, env)
    return independent(recipe, env) if env.agent_groups and not takes_all_agents else recipe(env)


def _object_settings(recipe: Recipe, config: Config) -> list[str]:
    """Those that are built from a name. A user's learner may have words of its own for them."""

    def is_ours(name: str) -> bool:
        value, known = config.get(name), AGENTS if name in AGENT_SETTINGS else _KNOWN.get(name, ())
        is_word = isinstance(value, str) and not names_code(value) and value not in known
        parameter = recipe.parameters.get(name)
        wants_ours = parameter is None or admits(parameter.annotation, _KINDS[name])
        return wants_ours or bool(section(config, name)) or not (is_word or is_function(value))

    given = [name for name in OBJECT_SETTINGS if name in config or section(config, name)]
    return [name for name in given if recipe.takes(name) and is_ours(name)]


def _limited(learner: Learner, config: Config) -> Learner:
    """`limit=<figure> limit.at_most=…` goes in front of whatever objective the learner has."""
    figure, settings = config.get("limit"), section(config, "limit")
    if figure is None and not settings:
        return learner
    if figure is None:
        raise UsageError("Name the figure to limit, as in limit=runaway limit.at_most=0.01.")
    return learner.with_parts(limit(figure, **settings))


def annotations(config: Config, *, built_in: bool) -> dict[str, Any]:
    """The type of each setting of the learner and its factories: jaxrl's own, or else a user's."""
    recipe, found = recipe_of(config["learner"]), {}
    if recipe.is_built_in == built_in:
        found = {name: parameter.annotation for name, parameter in recipe.parameters.items()}
    for setting in [*_object_settings(recipe, config), "transform"]:
        name, known = config.get(setting), _KNOWN.get(setting, {})
        is_known = isinstance(name, str) and name in known
        is_own = is_function(name) or (isinstance(name, str) and ":" in name)
        if is_known if built_in else is_own:
            own = annotations_of(naming.factory_of(config, setting, known))
            found |= {f"{setting}.{name}": annotation for name, annotation in own.items()}
    return found


def traced_settings(config: Config, also: Sequence[str] = ()) -> dict[str, float]:
    """The settings that are passed as arguments rather than compiled in."""
    usual = [name for name, x in annotations(config, built_in=True).items() if admits(x, Array)]
    return {name: float(config[name]) for name in (*usual, *also) if config.get(name) is not None}


def with_other_runs(config: Config, env: Env) -> Config:
    """The config with the teacher or the expert that it names loaded. Call it outside a trace."""
    loaded = {}
    objective = config.get("objective")
    if objective in ("sft", "mix", "chord") and config.get("objective.expert") is None:
        raise UsageError(f"objective={objective} needs objective.expert, a run to imitate.")
    for name, annotation in annotations(config, built_in=True).items():
        kinds, source = alternatives(annotation), config.get(name)
        if isinstance(source, str) and (Policy in kinds or Trajectory in kinds):
            if names_code(source):
                found = naming.build({name: source}, name, {})
            else:
                found = _policy_for(env, name, source)
            if Trajectory in kinds and not isinstance(found, Trajectory):
                length = config.get("rollout_length")
                found = record(env, found, jax.random.key(0), _EXPERT_EPISODES, steps=length)
            loaded[name] = found
    return config | loaded


def _policy_for(env: Env, setting: str, run: str) -> Policy:
    _, theirs, policy = open_run(Saved(Path(run)))
    obs = theirs.observation_space.zeros(), env.observation_space.zeros()
    if trees.differences(*obs, "", "") or str(theirs.action_space) != str(env.action_space):
        raise UsageError(f"{setting}={run} was trained with other observations or actions.")
    return policy


def program_for(
    members: Sequence[Member], layout: Layout, also_traced: Sequence[str] = ()
) -> Program:
    """The program for the driver that the members' collector needs."""
    env = members[0].env
    config = with_other_runs(members[0].config, env)
    data = stored_data.load(config, env)

    def build(traced: Config, env: Env, data: Dataset | None) -> Learner:
        return make_learner(config | traced, env, data).across(layout.env_mesh)

    def score(policy: Policy, for_selection: bool) -> Evaluation:
        return evaluate_for_run(options_of(config), env, policy, for_selection)

    learner = build({}, env, data)
    if isinstance(learner.collector.driver, HostDriver):
        return HostProgram(members[0], layout, learner, score, pretrained=False)
    traced = functools.partial(traced_settings, also=also_traced)
    return CompiledProgram(members, layout, learner, Rebuilding(build, traced, data))


def with_chosen_num_envs(config: RunConfig, member: Member, layout: Layout) -> RunConfig:
    """`num_envs=auto` is tried out on a member, starting from the preset's count."""
    if config.get("num_envs") != "auto":
        return config
    learner, preset = config["learner"], asked_preset(config.asked) or True
    usual = recipe_of(learner).defaults.get("num_envs", 1)
    first: Any = preset_for(learner, config["env"], preset).get("num_envs", usual)
    return config | {"num_envs": choose_num_envs(program_for, member, layout, first)}
