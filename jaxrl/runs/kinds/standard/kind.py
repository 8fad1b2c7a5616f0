"""The standard kind of run."""

import inspect
from pathlib import Path

import jax
import numpy as np

from jaxrl.core import Env, Policy
from jaxrl.core.env import example_inputs, unwrapped
from jaxrl.envs.importing import import_object
from jaxrl.envs.registry import caution, env_names, is_of_an_extra, names_a_factory
from jaxrl.envs.simulators.building import is_fmu
from jaxrl.envs.suites.named import SUITES
from jaxrl.errors import UsageError, logger
from jaxrl.runs.config.fingerprint import is_placeholder, name_of
from jaxrl.runs.config.naming import LEARNERS, OBJECTIVES, TRANSFORMS, env_defaults, make_env
from jaxrl.runs.config.options import OPTIONS, is_sweep
from jaxrl.runs.config.preset_files import mention_accelerator_preset, preset_names
from jaxrl.runs.config.recipe import OF_THE_RUN, recipe_of, takes_an_env
from jaxrl.runs.config.resolved import RunConfig, override
from jaxrl.runs.config.settings import Config
from jaxrl.runs.engine.layout import Layout
from jaxrl.runs.engine.program import Program
from jaxrl.runs.kinds.kind import Loaded, RunKind, Saved
from jaxrl.runs.kinds.registry import LEARNER_NAMES
from jaxrl.runs.kinds.standard.build import make_learner, program_for, with_chosen_num_envs
from jaxrl.runs.kinds.standard.named_agents import AGENTS
from jaxrl.runs.kinds.standard.settings import resolve, with_env_defaults, with_masks_as_trained
from jaxrl.runs.logs.member import Member
from jaxrl.runs.storage import folder, simulator_file
from jaxrl.runs.storage.checkpoints import Checkpoints
from jaxrl.runs.storage.weights import StoredMember

# A policy does not depend on these, so a run that was given them as objects loads without them.
_TRAINING_ONLY = ("critic", "objective", "optimizer", "limit", "transform")


class EnvRuns(RunKind):
    """One learner on one env. Other kinds build on this for their stages."""

    name = "stages"  # in the title of a folder that names no learner

    def title(self, config: Config) -> str:
        env = config.get("env", "")
        subject = env if isinstance(env, str) else type(unwrapped(env)).__name__
        subject = Path(subject).name if is_fmu(subject) else subject
        return f"{name_of(config.get('learner', self.name))} {subject}".strip()

    def begun_with(self, stored: Config) -> list[Config]:
        kept = {name: value for name, value in stored.items() if name != "devices"}
        return [] if is_placeholder(stored["env"]) else [kept]

    def resolve(self, layers: list[Config]) -> RunConfig:
        return resolve(layers)

    def check_stage(self, config: RunConfig, first: RunConfig) -> None:
        if config.get("num_envs") != "auto":
            make_learner(config, make_env(config))

    def build(self, config: RunConfig) -> tuple[RunConfig, Env]:
        if is_sweep(config):
            raise UsageError(
                "This config describes a sweep: run it with `jaxrl sweep` or jaxrl.sweep."
            )
        mention_accelerator_preset(config)
        env = make_env(config)
        if warning := caution(env):
            logger.warning(warning)
        return with_env_defaults(config, env), env

    def program(self, config: RunConfig, built: Env, path: Path, layout: Layout) -> Program:
        stored = folder.stored_config(path) if Checkpoints(path / "checkpoints").steps() else None
        config, built = with_masks_as_trained(config, built, stored)
        simulator_file.write(path, built, replace=stored is None)
        config = with_chosen_num_envs(config, Member(0, config, built, path), layout)
        return program_for([Member(0, {**config}, built, path)], layout)

    def env_config(self, path: Path) -> Config:
        return {**resolve(StoredMember.find(path).layers)}

    def open(self, saved: Saved) -> Loaded:
        stored = StoredMember.find(saved.path, saved.member)
        given = {name: x for name, x in saved.overrides.items() if name == "learner"}
        own = resolve([*stored.layers, given])
        unneeded = _unneeded(own)
        dropped = {*saved.without, *(name for name in own if name.split(".")[0] in unneeded)}
        kept = {name: value for name, value in own.items() if name not in dropped}
        config = resolve(override(kept | {"preset": False}, saved.overrides))
        config, env = with_masks_as_trained(config, make_env(config), own)
        actor = make_learner(config, env).actor
        arguments = jax.random.key(0), example_inputs(env)
        if actor.without_cache() is actor:
            variables = stored.actor(jax.eval_shape(actor.init, *arguments), saved.best)
        else:  # a cache's shape follows the env
            fresh = actor.init(*arguments)
            variables = fresh._replace(params=stored.actor(fresh.params, saved.best, ".params"))
        if not all(np.isfinite(weights).all() for weights in jax.tree.leaves(variables.params)):
            logger.warning("%s diverged: its weights are not finite.", saved.path)
        return Loaded(config, env, Policy(actor, jax.device_put(variables)))


def _unneeded(config: Config) -> set[str]:
    """The settings that a policy loads without. A user's actor may depend on any of them."""
    names = config.keys() & _TRAINING_ONLY
    if recipe_of(config["learner"]).is_built_in:
        return names
    return {name for name in names if is_placeholder(config[name]) or name in OF_THE_RUN}


class StandardKind(EnvRuns):
    can_sweep = True

    def catalogue(self) -> dict[str, list[str]]:
        return {
            "learners": list(LEARNERS),
            "objectives": list(OBJECTIVES),
            "agents": list(AGENTS),
            "transforms": list(TRANSFORMS),
            "envs": env_names(),
            "suites": [f"{suite}/" for suite in SUITES],
            "presets": preset_names(True),
            "accelerator presets": preset_names("accelerator"),
        }

    def defaults(self, name: str) -> Config | None:
        if name in LEARNERS or _names_a_learner(name):
            learner = recipe_of(name)
            return dict.fromkeys(learner.parameters) | learner.defaults | OPTIONS
        if (recipe := name.removeprefix("objective=")) in OBJECTIVES and name not in LEARNER_NAMES:
            own = inspect.signature(OBJECTIVES[recipe]).parameters.values()
            return {f"objective.{p.name}": None if p.default is p.empty else p.default for p in own}
        is_env = ":" in name or is_fmu(name) or is_of_an_extra(name) or name in env_names()
        return env_defaults(name) if is_env else None


def _names_a_learner(name: str) -> bool:
    """An env's factory can be called with no arguments, and a learner's needs the env."""
    return names_a_factory(name) and takes_an_env(import_object(name))


KIND = StandardKind()
