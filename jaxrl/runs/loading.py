"""Policies from run folders."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core.agent import Variables
from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError
from jaxrl.core.policy import Policy
from jaxrl.core.struct import PyTree
from jaxrl.runs import build, folder
from jaxrl.runs.checkpoints import Checkpoints
from jaxrl.runs.config import Config
from jaxrl.runs.program import Program, Progress
from jaxrl.runs.resolve import gather, resolve

# A policy does not depend on these, so a run that was given them as objects loads without them.
_TRAINING_ONLY = ("critic", "objective", "optimizer")


class Loaded(NamedTuple):
    config: Config
    env: Env
    policy: Policy


def load(folder: str | os.PathLike[str], *, best: bool = False, **objects: Any) -> Policy:
    """The policy of a run, from its newest sound checkpoint.

    Args:
        best: take the weights that did best in the run's evaluations, rather than the last.
        **objects: `agent=` or `env=` again, if the run was given one as a Python object.
    """
    return open_run(Path(folder), best=best, overrides=objects).policy


def open_run(path: Path, *, best: bool = False, overrides: Config) -> Loaded:
    """A run's config, env and policy. Overrides such as `env.gravity` apply to all three."""
    folder.require_run(path)
    overrides = dict(overrides)
    stored, given = gather(path / "config.yaml", overrides.pop("env", None), overrides)
    config = resolve([stored | dict.fromkeys(set(_TRAINING_ONLY) & set(stored)), given])
    env = build.make_env(config)
    learner = build.make_learner(config, env)
    example = {"obs": env.observation_space.zeros(), "action": env.action_space.zeros()}
    template = jax.eval_shape(learner.actor.init, jax.random.key(0), example)
    checkpoints = Checkpoints(path / "checkpoints")
    variables = _read_best(checkpoints, template) if best else _read_actor(checkpoints, template)
    return Loaded(config, env, Policy(learner.actor, jax.device_put(variables)))


def _networks(variables: dict[str, Variables]) -> PyTree:
    """A tree with the paths that these variables have in a checkpoint."""
    networks = {name: {"variables": own} for name, own in variables.items()}
    return {"progress": {"state": {"networks": networks}}}


def _read_actor(checkpoints: Checkpoints, template: Variables) -> Variables:
    tree, _ = checkpoints.restore(_networks({"actor": template}))
    return tree["progress"]["state"]["networks"]["actor"]["variables"]


def _read_best(checkpoints: Checkpoints, template: Variables) -> Variables:
    tree, _ = checkpoints.restore({"best": {"variables": template, "iterations": np.int64(0)}})
    if not tree["best"]["iterations"]:
        raise UsageError("This run has no best weights, as it was not evaluated: set eval_every.")
    return tree["best"]["variables"]


def initial_weights(program: Program, checkpoints: Checkpoints) -> Callable[[Progress], Progress]:
    return lambda progress: progress
