"""Runs and heuristics on the same episodes, with paired differences."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl import agents
from jaxrl.core import Agent, Env, Policy
from jaxrl.core.labels import labels_of
from jaxrl.core.metrics import joined
from jaxrl.core.settings import Count, coerce
from jaxrl.core.stepping.evaluation import Evaluation
from jaxrl.envs import cluster
from jaxrl.envs.registry import interface_settings
from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs import statistics
from jaxrl.runs.config.naming import make_env
from jaxrl.runs.config.options import Seed
from jaxrl.runs.config.resolved import override
from jaxrl.runs.config.settings import Config, flatten
from jaxrl.runs.engine import scoring
from jaxrl.runs.kinds.kind import Saved
from jaxrl.runs.kinds.registry import kind_at, open_run


def compare(
    *entries: str | os.PathLike[str],
    episodes: int = 128,
    seed: int = 1,
    best: bool = False,
    **overrides: Any,
) -> dict[str, Any]:
    """Score runs and heuristics on the same episodes, and compare each with the first.

    Args:
        *entries: run folders, and names of the env's heuristics such as `"sjf"` or `"random"`.
        episodes: the number of episodes that every entry plays.
        seed: chooses the episodes. Those of seed 0 rank a sweep, so they flatter its winner.
        best: use each run's best weights rather than its last.
        **overrides: changes to the env, which is otherwise that of the first run.

    Returns:
        For each entry, and for its return and each episode metric: the `mean` and its `interval`,
        and the mean `difference` from the first entry with its `difference_interval`. Intervals are
        95% bootstrap intervals over episodes. `scenarios` names those that the episodes were drawn
        from, and is empty if they had the env's own settings.
    """
    names = [os.fspath(coerce("entries", entry, str | os.PathLike)) for entry in entries]
    return compare_with(names, episodes, seed, best, flatten(overrides))


def compare_with(
    names: list[str], episodes: int, seed: int, best: bool, overrides: Config
) -> dict[str, Any]:
    if len(set(names)) < max(len(names), 2):
        raise UsageError("compare needs two or more entries, each named once.")
    episodes, seed = coerce("episodes", episodes, Count), coerce("seed", seed, Seed)
    lineup = Lineup(names, overrides, best, world_settings)

    def score(name: str) -> Evaluation:
        return scoring.score(lineup.config, *lineup.player(name), seed, episodes, greedy=True)

    values = {name: _by_figure(score(name)) for name in names}
    compared = {name: _against(values[name], values[names[0]]) for name in names}
    scenarios = list(labels_of(lineup.env).scenario_names)
    return {"episodes": episodes, "scenarios": scenarios, "baseline": names[0], "entries": compared}


class Lineup:
    """Runs and heuristics by name, in one env: the first run's, with the overrides.

    `shared` names those of a config's env settings that hold for every entry.
    """

    def __init__(
        self, names: list[str], overrides: Config, best: bool, shared: Callable[[Config], list[str]]
    ) -> None:
        self._overrides, self._best, self._shared = overrides, best, shared
        self._runs = {name: env_config(Path(name)) for name in names if is_folder(name)}
        config = _first_with(self._runs, overrides)
        kept = {"env", "eval_steps", *shared(config)}
        self.config = {name: value for name, value in config.items() if name in kept}
        self.env = make_env(self.config)
        self._heuristics = heuristics(self.env)
        for name in names:
            if name not in self._runs and name not in self._heuristics:
                raise unknown_name("run folder or heuristic", name, self._heuristics)

    def player(self, name: str) -> tuple[Env, Policy | Agent]:
        if name not in self._runs:
            return self.env, self._heuristics[name]
        changes, own = self._overrides | self.config, self._shared(self._runs[name])
        return open_run(Saved(Path(name), None, self._best, changes, own))[1:]


def env_config(path: Path) -> Config:
    return kind_at(path).env_config(path)


def is_folder(name: str) -> bool:
    return Path(name).is_dir() or len(Path(name).parts) > 1


def _first_with(runs: dict[str, Config], overrides: Config) -> Config:
    if "env" not in overrides and len({str(config["env"]) for config in runs.values()}) != 1:
        found = ", ".join(f"{name} is on {config['env']}" for name, config in runs.items())
        raise UsageError(f"Say which env to use, as env=NAME: {found or 'no run names one'}.")
    base, given = override(next(iter(runs.values()), {}), overrides)
    return base | given


def world_settings(config: Config) -> list[str]:
    """The env's settings that shape its episodes. Each run keeps those for how it sees and acts."""
    own = interface_settings(config["env"])
    return [name for name in config if name.startswith("env.") and name[4:] not in own]


def heuristics(env: Env) -> dict[str, Agent]:
    return {"random": agents.random_agent(env.action_space)} | cluster.heuristics(env)


def _by_figure(evaluation: Evaluation) -> dict[str, Any]:
    own = {"return": evaluation.returns}
    return own | joined(evaluation.figures, own)


def _against(values: dict[str, np.ndarray], baseline: dict[str, np.ndarray]) -> dict[str, Any]:
    def interval(sample: np.ndarray) -> list[float]:
        return statistics.bootstrap_interval(sample, statistics.mean).tolist()

    return {
        name: {
            "mean": float(own.mean()),
            "interval": interval(own),
            "difference": float((own - baseline[name]).mean()),
            "difference_interval": interval(own - baseline[name]),
        }
        for name, own in values.items()
    }
