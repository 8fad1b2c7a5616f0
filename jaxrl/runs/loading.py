"""Policies and weights from run folders."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core.agent import Agent, Variables
from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError
from jaxrl.core.policy import Policy
from jaxrl.core.struct import PyTree
from jaxrl.runs import assessing, build, designs, folder, language_runs, sequences, stages
from jaxrl.runs.checkpoints import Checkpoints, MismatchError
from jaxrl.runs.config import Config
from jaxrl.runs.layout import Layout
from jaxrl.runs.plan import Plan, member_config, split_member
from jaxrl.runs.program import Program
from jaxrl.runs.resolve import is_sweep, override, resolve
from jaxrl.teaching.design import Design, Trained
from jaxrl.teaching.skills import Scenarios

# A policy does not depend on these, so a run that was given them as objects loads without them.
_TRAINING_ONLY = ("critic", "objective", "optimizer", "limit")


class Loaded(NamedTuple):
    config: Config
    env: Env
    policy: Policy


def load(
    folder: str | os.PathLike[str], *, member: int | None = None, best: bool = False, **objects: Any
) -> Policy:
    """The policy of a run, from its newest sound checkpoint, on whatever devices there are.

    Args:
        member: for a sweep, which one; by default the best member of the best trial. The path
            `<sweep>/3` means the same as `member=3`.
        best: take the weights that did best in the run's evaluations, rather than the last.
        **objects: `agent=`, `env=` or `design=` again, if the run was given one as a Python object.
            For a sequence, `task=` numbers the task, from 1; by default it is the last.
    """
    if is_language_run(Path(folder)):
        return language_runs.open_policy(Path(folder), best, objects)
    return open_run(Path(folder), member, best, objects).policy


def is_language_run(path: Path) -> bool:
    last = stages.last_stage(path)
    return (last / "config.yaml").is_file() and "model" in folder.require_run(last)


def open_run(
    path: Path, member: int | None, best: bool, overrides: Config, without: Collection[str] = ()
) -> Loaded:
    """A run's config, env and policy, with overrides and `without` some stored settings."""
    if member and (is_design_run(path) or sequences.is_sequence_run(path)):
        raise UsageError(f"{path} is no sweep, so it has no member {member}.")
    if is_design_run(path):
        config, design, trained = open_design(path, best, overrides)
        return Loaded(config, design.env, design.policy(trained))
    if sequences.is_sequence_run(path):
        if best:
            raise UsageError("A sequence has no best weights: each task builds on the last ones.")
        return Loaded(*sequences.open_task(path, overrides))
    _refuse_language(path)
    stored = _Stored.find(path, member)
    unneeded = dict.fromkeys(set(_TRAINING_ONLY) & set(stored.config))
    dropped = {*without, *(name for name in stored.config if name.split(".")[0] in unneeded)}
    kept = {name: value for name, value in stored.config.items() if name not in dropped}
    config = resolve(override(kept | unneeded | {"preset": False}, overrides))
    env = build.make_env(config)
    learner = build.make_learner(config, env)
    example = {"obs": env.observation_space.zeros(), "action": env.action_space.zeros()}
    template = jax.eval_shape(learner.actor.init, jax.random.key(0), example)
    variables = stored.best(template) if best else stored.network("actor", template)
    if not all(np.isfinite(weights).all() for weights in jax.tree.leaves(variables.params)):
        logging.getLogger("jaxrl").warning("%s diverged: its weights are not finite.", path)
    return Loaded(config, env, Policy(learner.actor, jax.device_put(variables)))


def is_design_run(path: Path) -> bool:
    return (path / "config.yaml").is_file() and "design" in folder.require_run(path)


def open_design(path: Path, best: bool, overrides: Config) -> tuple[Config, Design, Trained]:
    """A design's run: its config with the overrides, the design, and each skill's policy."""
    if not is_design_run(path):
        folder.require_run(path)
        raise UsageError(f"{path} is not the run of a design. Use `jaxrl eval`.")
    stored, given = override(folder.require_run(path), overrides)
    for name in given:
        if name.partition(".")[0] not in ("design", "env", "eval_steps"):
            raise UsageError(f"A trained design takes only design, env and eval_steps, not {name}.")
    design, trained = designs.design_of(stored | given), dict[str, Policy]()
    for name in design.stages:
        if not (path / name / "checkpoints").is_dir():
            raise UsageError(f"{path} has not trained the skill {name!r} yet. Continue the run.")
        own = (design[name].settings or {}).get("agent")
        objects: Config = {"agent": own} if isinstance(own, Agent) else {}
        objects["env"] = design.env_for(name, trained)
        trained[name] = open_run(path / name, None, best, objects).policy
    return stored | given, design, trained


def assess(
    folder: str | os.PathLike[str],
    *,
    episodes: int = assessing.EPISODES,
    seed: int = 0,
    skill: str | None = None,
    scenarios: Scenarios | None = None,
    best: bool = False,
    out: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Run a trained design in each scenario, write its traces, and give their statistics.

    Args:
        skill: by default the top one; `scenarios` default to its own.
        out: by default `assessment` in the folder.
        **overrides: `design=` again, if it was a Python object, and changes to the env.
    """
    config, design, trained = open_design(Path(folder), best, overrides)
    options = {"skill": skill, "scenarios": scenarios, "steps": config.get("eval_steps")}
    where = Path(out or Path(folder, "assessment"))
    return assessing.write(design, trained, where, episodes, seed, **options)


def member_settings(path: Path) -> Config:
    """The config of a run or of a sweep's member; of a design's, the env alone."""
    _refuse_language(path)
    if sequences.is_sequence_run(path):
        raise UsageError(f"{path} has a policy for each task. Score one: jaxrl eval {path} task=1")
    if is_design_run(path):
        return {"env": designs.design_of(folder.require_run(path)).env}
    return _Stored.find(path, None).config


def _refuse_language(path: Path) -> None:
    if is_language_run(path):
        raise UsageError(f"{path} holds a language model: only eval and export apply to it.")


def initial_weights(program: Program) -> dict[str, Variables]:
    """What `init_from` gives: that run's actor, and those of its other networks that fit."""
    if program.options.init_from is None:
        return {}
    stored, weights = _Stored.find(Path(program.options.init_from), None), {}
    for name, network in program.one_member.state.networks.items():
        try:
            weights[name] = stored.network(name, network.variables)
        except MismatchError:
            if name == "actor":
                raise
    return weights


class _Stored(NamedTuple):
    """One member's place in a folder."""

    config: Config
    checkpoints: Checkpoints
    width: int | None = None
    position: int = 0

    @staticmethod
    def find(path: Path, member: int | None) -> "_Stored":
        if member is None:
            path, member = split_member(path)
        path = stages.last_stage(path)
        config = folder.require_run(path)
        if not is_sweep(config):
            if member:
                raise UsageError(f"{path} is a single run, so it has no member {member}.")
            return _Stored(config, Checkpoints(path / "checkpoints"))
        if member is None:
            if not (path / "summary.json").exists():
                raise UsageError(f"The sweep {path} is unfinished: name a member, as in {path}/0.")
            member = folder.read_json(path / "summary.json")["ranking"][0]["best_member"]
        plan = Plan.read(path)
        for number, batch in enumerate(plan.batches):
            if member in batch["members"]:
                own = member_config(config, *plan.member(member))
                position = batch["members"].index(member)
                return _Stored(own, plan.checkpoints(number), batch["width"], position)
        count = sum(len(batch["members"]) for batch in plan.batches)
        raise UsageError(f"{path} has no member {member}; it has {count}, numbered from 0.")

    def network(self, name: str, template: Variables) -> Variables:
        return self._read(f"progress.state.networks.{name}.variables", template)

    def best(self, template: Variables) -> Variables:
        if not self._read("best.iterations", np.int64(0)):
            raise UsageError("No evaluation chose best weights here. Train with --eval-every.")
        return self._read("best.variables", template)

    def _read(self, path: str, template: PyTree) -> PyTree:
        tree, _ = self.checkpoints.restore(Layout(width=self.width).shapes(template, 0), path)
        return tree if self.width is None else jax.tree.map(lambda x: x[self.position], tree)
