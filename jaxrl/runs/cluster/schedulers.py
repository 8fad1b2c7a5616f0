"""From what a user names as a scheduler to something that acts."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.core import Agent, Env, Policy
from jaxrl.envs import cluster
from jaxrl.envs.cluster import TraceReplay
from jaxrl.envs.cluster.traces import multifactor, tunable
from jaxrl.envs.importing import import_object
from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs.analysis.comparing import env_config, heuristics, is_folder, world_settings
from jaxrl.runs.config.settings import Config
from jaxrl.runs.kinds.kind import Saved
from jaxrl.runs.kinds.registry import open_run

Prepared = dict[str, tuple[Env, Policy | Agent]]


def labelled(policies: Any) -> dict[str, Any]:
    if policies is None or isinstance(policies, Mapping):
        return dict(policies or {})
    given = policies if isinstance(policies, list | tuple) else [policies]
    if not all(isinstance(entry, str | os.PathLike) for entry in given):
        raise UsageError("Label agents and policies, as in policies={'mine': policy}.")
    return {os.fspath(entry): entry for entry in given}


def runs_among(entries: Mapping[str, Any], env_name: str) -> dict[str, Config]:
    """The stored env settings of those that are run folders."""
    runs = {label: env_config(Path(x)) for label, x in entries.items() if _is_run(x)}
    for label, config in runs.items():
        if config["env"] != env_name:
            raise UsageError(f"{label} was trained on {config['env']}, but this is {env_name}.")
    return runs


def prepared(
    entries: Mapping[str, Any], runs: Mapping[str, Config], env: Env, settings: Config, best: bool
) -> Prepared:
    """Each with its env. A run's has these `settings`, but its own way to see and act."""
    overrides = {f"env.{name}": value for name, value in settings.items()}

    def opened(label: str) -> tuple[Env, Policy]:
        saved = Saved(Path(entries[label]), None, best, overrides, world_settings(runs[label]))
        return open_run(saved)[1:]

    return {k: opened(k) if k in runs else (env, _agent(x, env)) for k, x in entries.items()}


def _is_run(entry: Any) -> bool:
    is_path = isinstance(entry, os.PathLike) or (isinstance(entry, str) and is_folder(entry))
    return is_path and not _is_priority_file(entry)


def _is_priority_file(entry: Any) -> bool:
    is_named = isinstance(entry, str | os.PathLike) and not Path(entry).is_dir()
    return is_named and Path(entry).suffix.lower() in (".conf", ".json")


def _agent(entry: Any, env: Env) -> Policy | Agent:
    if _is_priority_file(entry):
        if not isinstance(env, TraceReplay):
            raise UsageError(f"{entry} would be a priority for a trace, and this is none.")
        is_json = Path(entry).suffix.lower() == ".json"
        return (tunable.read(entry) if is_json else multifactor.read(entry, env)).agent(env)
    if isinstance(entry, str) and ":" not in entry:
        return _heuristic(entry, env)
    found = import_object(entry) if isinstance(entry, str) else entry
    if isinstance(found, Policy | Agent):
        return found
    if not (callable(found) and isinstance(env, TraceReplay)):
        raise UsageError(f"{entry!r} must be an agent, a policy, or a trace's priority function.")
    return cluster.by_priority(found)


def _heuristic(name: str, env: Env) -> Agent:
    def plain(word: str) -> str:
        return re.sub(r"[-_ ]", "", word.lower())

    known = heuristics(env)
    if isinstance(env, TraceReplay) and plain(name) == "multifactor":
        return multifactor.usual(env).agent(env)
    if (found := {plain(own): x for own, x in known.items()}.get(plain(name))) is None:
        raise unknown_name("run folder or heuristic", name, known)
    return found
