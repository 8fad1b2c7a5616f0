"""Replay a trace, or a cluster's own workload, under several schedulers."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl import envs
from jaxrl.core import Agent, Env, Policy
from jaxrl.core.policy import as_policy
from jaxrl.core.settings import Count, Whole, checked
from jaxrl.core.stepping.evaluation import play
from jaxrl.envs import cluster
from jaxrl.envs.cluster import Schedule, Trace, TraceReplay
from jaxrl.envs.cluster.traces.building import as_trace
from jaxrl.envs.registry import CLUSTERS, import_object
from jaxrl.errors import UsageError, unknown_name
from jaxrl.runs import statistics
from jaxrl.runs.analysis.comparing import env_config, heuristics, is_folder, world_settings
from jaxrl.runs.cluster import files
from jaxrl.runs.config.options import Seed
from jaxrl.runs.config.settings import Config, section
from jaxrl.runs.engine.scoring import episodes_key
from jaxrl.runs.kinds.kind import Saved
from jaxrl.runs.kinds.registry import open_run

Source = str | os.PathLike[Any] | Trace
_TRACE = "cluster/trace"
_EPISODES = 32
_MOST_JOBS_KEPT = 10**8
_RULES = ("protocol", "backfill")


@checked()
def schedule(
    source: Source,
    policies: Any = None,
    *,
    start: tuple[Whole, ...] | Whole | None = None,
    stride: Count | None = None,
    episodes: Count | None = None,
    seed: Seed = 1,
    best: bool = False,
    out: str | os.PathLike[Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """`jaxrl schedule` from Python: every policy schedules the same jobs.

    Args:
        source: a trace file, a `Trace`, or the name of a cluster env that draws its own jobs.
        policies: a list of heuristics' names, run folders and `my.module:priority_function`, or a
            dict from labels to those, agents or policies. By default, all the heuristics.
        start, stride: for a trace, the position of each window, or the first and the step between
            sliding ones.
        episodes, seed: for other envs, how many job sets to draw, and which.
        best: use each run's best weights rather than its last.
        out: a folder for `schedule.json`, `schedule.csv`, `gantt.png` and `utilisation.png`.
        **settings: the env's, such as `count`, `backfill` or `load`. `count` is all jobs by
            default; a trace's rules, and any other env's settings, default to the first run's.

    Returns:
        The first policy's figures, and each policy's under `policies`; see docs/traces.md.
    """
    entries = _labelled(policies)
    runs = {k: env_config(Path(v)) for k, v in entries.items() if _is_run(v)}
    name, settings = _shared_env(source, runs, settings)
    firsts = _windows(envs.make(name, **settings), start, stride, episodes)
    settings |= {"start": firsts[0]} if firsts else {}
    env = envs.make(name, **settings)
    if not (entries := entries or dict(cluster.heuristics(env))):
        raise UsageError("No heuristic works under dilation: name a trained run as the policy.")
    if out is not None:
        files.check_folder(Path(out), getattr(env, "trace", None))

    def prepared(label: str) -> tuple[Env, Policy | Agent]:
        if label in runs:
            return _run_on(Path(entries[label]), runs[label], settings, best)
        return env, _agent(entries[label], env, heuristics(env))

    schedules = {
        label: cluster.replay(own, policy, firsts)
        if isinstance(own, TraceReplay)
        else _episodes(own, policy, seed, episodes or _EPISODES)
        for label, (own, policy) in {label: prepared(label) for label in entries}.items()
    }
    result = _report(env, name, firsts, schedules)
    trace = as_trace(settings["trace"], settings.get("processors")) if firsts else None
    if trace is not None:
        result |= {"dropped": dict(trace.dropped), "without_estimate": trace.without_estimate}
    if out is not None:
        files.write(Path(out), result, schedules, trace)
    return result


def _labelled(policies: Any) -> dict[str, Any]:
    if policies is None or isinstance(policies, Mapping):
        return dict(policies or {})
    given = policies if isinstance(policies, list | tuple) else [policies]
    if not all(isinstance(entry, str | os.PathLike) for entry in given):
        raise UsageError("Label agents and policies, as in policies={'mine': policy}.")
    return {os.fspath(entry): entry for entry in given}


def _is_run(entry: Any) -> bool:
    return isinstance(entry, os.PathLike) or (isinstance(entry, str) and is_folder(entry))


def _shared_env(source: Source, runs: dict[str, Config], given: Config) -> tuple[str, Config]:
    is_env = isinstance(source, str) and source in CLUSTERS
    if not is_env and re.fullmatch(r"cluster/\w+", str(source)) and not Path(str(source)).exists():
        raise unknown_name("cluster env", source, CLUSTERS)
    if f"cluster/{source}" in CLUSTERS and not Path(str(source)).exists():
        raise UsageError(f"There is no file {source}. Did you mean cluster/{source}?")
    name = str(source) if is_env else _TRACE
    if name != _TRACE and (ruled := [rule for rule in _RULES if rule in given]):
        raise UsageError(f"{ruled[0]} is a rule for traces, and {name} is none.")
    for label, config in runs.items():
        if config["env"] != name:
            raise UsageError(f"{label} was trained on {config['env']}, but this is {name}.")
    stored = next(iter(runs.values()), {"env": name})
    first = section({setting: stored[setting] for setting in world_settings(stored)}, "env")
    if name != _TRACE:
        return name, first | given
    rules = {k: v for k, v in first.items() if k in _RULES}
    return name, {"trace": None if is_env else source, "count": None} | rules | given


def _windows(
    env: Env, start: int | tuple[int, ...] | None, stride: int | None, episodes: int | None
) -> list[int]:
    """The position of each window's first job; none if the env is no trace."""
    if not isinstance(env, TraceReplay):
        if (start, stride) != (None, None):
            raise UsageError("start and stride choose windows of a trace. Here, give episodes.")
        if getattr(env, "ticks", 1) is None or getattr(env, "arrival_rate", None) is not None:
            raise UsageError("An endless stream keeps no list of jobs. Use `jaxrl compare`.")
        return []
    if episodes is not None:
        raise UsageError("A trace has windows, not episodes: give count, with start or stride.")
    firsts = sorted(set(np.atleast_1d(start or 0).tolist()))
    if env.count is None and (stride or len(firsts) > 1):
        raise UsageError("Several windows need a length, such as count=1024.")
    if stride and len(firsts) > 1:
        raise UsageError("Give one start with stride, or several without.")
    env.replace(start=firsts[-1])  # refuses a window that leaves the trace
    firsts = list(range(firsts[0], env.end - env.window + 1, stride)) if stride else firsts
    if len(firsts) * env.window > _MOST_JOBS_KEPT:
        raise UsageError(
            f"{len(firsts):,} windows of {env.window:,} jobs are over the limit of "
            f"{_MOST_JOBS_KEPT:,} in all. Raise stride."
        )
    return firsts


def _run_on(path: Path, stored: Config, settings: Config, best: bool) -> tuple[Env, Policy]:
    overrides = {f"env.{name}": value for name, value in settings.items()}
    return open_run(Saved(path, None, best, overrides, world_settings(stored)))[1:]


def _agent(entry: Any, env: Env, known: dict[str, Agent]) -> Policy | Agent:
    if isinstance(entry, str) and ":" not in entry:
        if entry.lower().replace("-", "_") not in known:
            raise unknown_name("run folder or heuristic", entry, known)
        return known[entry.lower().replace("-", "_")]
    found = import_object(entry) if isinstance(entry, str) else entry
    if isinstance(found, Policy | Agent):
        return found
    if not (callable(found) and isinstance(env, TraceReplay)):
        raise UsageError(f"{entry!r} must be an agent, a policy, or a trace's priority function.")
    return cluster.by_priority(found)


def _episodes(env: Any, policy: Policy | Agent, seed: int, episodes: int) -> list[Schedule]:
    """The episodes that `jaxrl compare` plays with this seed."""
    played = play(env, as_policy(policy, env), episodes_key(seed), episodes, True, env.max_steps, 0)
    states = jax.device_get(played.now.env_state)
    return [env.schedule(jax.tree.map(itemgetter(n), states)) for n in range(episodes)]


def _report(
    env: Env, name: str, firsts: list[int], schedules: dict[str, list[Schedule]]
) -> dict[str, Any]:
    about: dict[str, Any] = {"source": name, "time_unit": "ticks"}
    block = 1
    if isinstance(env, TraceReplay):
        about = {"source": env.trace or name, "time_unit": "seconds", "processors": env.processors}
        about |= {"protocol": env.protocol, "backfill": env.backfill, "starts": firsts}
        overlapping = np.searchsorted(firsts, np.add(firsts, env.window)) - np.arange(len(firsts))
        block = math.ceil(overlapping.mean())
    figures = {label: _figures(windows) for label, windows in schedules.items()}
    baseline = next(iter(figures.values()))
    for own in figures.values():
        slowdowns = np.array(own["bsld_by_window"])
        difference = slowdowns - baseline["bsld_by_window"]
        own["bsld_interval"] = _interval(slowdowns, block)
        own["bsld_difference"] = float(difference.mean())
        own["bsld_difference_interval"] = _interval(difference, block)
    return about | {"policy": next(iter(figures))} | baseline | {"policies": figures}


def _figures(windows: Sequence[Schedule]) -> dict[str, Any]:
    """Means over the windows that have jobs; the longest waits are over all their jobs."""
    each = [figures for window in windows if (figures := window.figures())]
    if not each:
        raise UsageError("No job arrived in these episodes. Raise the load, or episodes.")
    waits = np.concatenate([window.wait for window in windows])
    return {name: float(np.mean([figures[name] for figures in each])) for name in each[0]} | {
        "p99_wait": float(np.percentile(waits, 99)),
        "max_wait": int(waits.max()),
        "jobs": len(waits),
        "unstarted": sum(int(np.sum(~window.started)) for window in windows),
        "overflows": sum(window.overflows for window in windows),
        "bsld_by_window": [figures["avg_bsld"] for figures in each],
    }


def _interval(values: np.ndarray, block: int) -> list[float]:
    return statistics.bootstrap_interval(values, statistics.mean, block).tolist()
