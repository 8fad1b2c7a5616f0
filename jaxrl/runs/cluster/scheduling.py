"""Replay a trace, or a cluster's own workload, under several schedulers."""

import os
import re
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax

from jaxrl import envs
from jaxrl.core import Agent, Env, Policy
from jaxrl.core.policy import as_policy
from jaxrl.core.settings import Count, Whole, checked
from jaxrl.core.stepping.evaluation import play
from jaxrl.envs import cluster
from jaxrl.envs.cluster import Schedule, Trace, TraceReplay
from jaxrl.envs.cluster.traces.building import inputs_of
from jaxrl.envs.registry import CLUSTERS
from jaxrl.errors import UsageError, logger, unknown_name
from jaxrl.runs.analysis.comparing import world_settings
from jaxrl.runs.cluster import files, report, schedulers, windows
from jaxrl.runs.config.options import Seed
from jaxrl.runs.config.settings import Config, section
from jaxrl.runs.engine.scoring import episodes_key

Source = str | os.PathLike[Any] | Trace
TRACE = "cluster/trace"
_EPISODES = 32
_RULES = ("protocol", "backfill")


@checked()
def schedule(
    source: Source,
    policies: Any = None,
    *,
    start: tuple[Whole, ...] | Whole | None = None,
    stride: Count | None = None,
    since: Any = None,
    until: Any = None,
    episodes: Count | None = None,
    seed: Seed = 1,
    best: bool = False,
    out: str | os.PathLike[Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """`jaxrl schedule` from Python: every policy schedules the same jobs.

    Args:
        source: a trace file, a `Trace`, or the name of a cluster env that draws its own jobs.
        policies: a list of heuristics' names, run folders, `my.module:priority_function` and
            priority files (`.conf` or `.json`), or a dict from labels to those, agents or policies.
            By default, all the heuristics.
        start: for a trace, the position of each window's first job.
        stride: slide a window from `start` to the end, by this many jobs at a time.
        since: a date or ISO text. Only the jobs submitted from then on count.
        until: likewise, only those submitted before then.
        episodes: for other envs, the number of job sets to draw.
        seed: chooses those job sets.
        best: use each run's best weights rather than its last.
        out: a folder for `schedule.json`, `schedule.csv` and the plots.
        **settings: the env's, such as `cluster`, `count` or `backfill`. `count` is all jobs by
            default; a trace's rules, and any other env's settings, default to the first run's.

    Returns:
        What `--json` prints: the first policy's `avg_bsld`, `avg_wait` and other metrics, and each
        policy's under `policies`.
    """
    entries, name = schedulers.labelled(policies), env_name(source)
    runs = schedulers.runs_among(entries, name)
    settings = _shared_settings(source, name, runs, settings)
    env, inputs, firsts = envs.make(name, **settings), None, []
    if isinstance(env, TraceReplay):
        if episodes is not None:
            raise UsageError("A trace has windows, not episodes: give count, with start or stride.")
        inputs = inputs_of(**settings)
        if (since, until) != (None, None):
            if start is not None or "stop" in settings:
                raise UsageError("Choose the jobs by dates or by start and stop, not by both.")
            start, settings["stop"] = windows.between(inputs.jobs, since, until)
            env = env.replace(start=start, stop=settings["stop"])
        firsts = windows.firsts_of(env, start, stride)
        env, settings = env.replace(start=firsts[0]), settings | {"start": firsts[0]}
    else:
        _require_job_lists(env, (start, stride, since, until))
    if not (entries := entries or dict(cluster.heuristics(env))):
        raise UsageError("No heuristic works under dilation: name a trained run as the policy.")
    if out is not None:
        files.check_folder(Path(out), [getattr(env, x, None) for x in ("trace", "cluster")])

    schedules = {
        label: cluster.replay(own, policy, firsts)
        if isinstance(own, TraceReplay)
        else _episodes(own, policy, seed, episodes or _EPISODES)
        for label, (own, policy) in schedulers.prepared(entries, runs, env, settings, best).items()
    }
    if inputs is None or not isinstance(env, TraceReplay):
        result, logged = report.of_episodes(name, schedules), []
    else:
        schedules = {k: [windows.dated(x, inputs.jobs) for x in v] for k, v in schedules.items()}
        logged = report.recorded(inputs.jobs, next(iter(schedules.values())))
        is_resized = not env.cluster and inputs.jobs.logged_processors not in (None, env.processors)
        is_what_if = is_resized or bool(env.add_nodes) or env.load_percent != 100
        result = report.of_windows(env, inputs, firsts, schedules, logged, is_what_if)
        for warning in result["warnings"]:
            logger.warning("%s", warning)
    if out is not None:
        files.write(Path(out), result, schedules, logged, inputs)
    return result


def env_name(source: Source) -> str:
    if isinstance(source, str) and source in CLUSTERS:
        if source == "cluster/placement":
            raise UsageError("Pods are placed, not queued. Use `jaxrl place`.")
        return source
    if re.fullmatch(r"cluster/\w+", str(source)) and not Path(str(source)).exists():
        raise unknown_name("cluster env", source, CLUSTERS)
    if f"cluster/{source}" in CLUSTERS and not Path(str(source)).exists():
        raise UsageError(f"There is no file {source}. Did you mean cluster/{source}?")
    return TRACE


def _shared_settings(source: Source, name: str, runs: dict[str, Config], given: Config) -> Config:
    stored = next(iter(runs.values()), {"env": name})
    first = section({setting: stored[setting] for setting in world_settings(stored)}, "env")
    if name != TRACE:
        if ruled := [rule for rule in (*_RULES, "cluster", "add_nodes") if rule in given]:
            raise UsageError(f"{ruled[0]} is a rule for traces, and {name} is none.")
        return first | given
    rules = {k: v for k, v in first.items() if k in _RULES}
    return {"trace": None if source == TRACE else source, "count": None} | rules | given


def _require_job_lists(env: Env, choices: tuple[Any, ...]) -> None:
    if any(choice is not None for choice in choices):
        raise UsageError("start, stride and dates choose windows of a trace. Here, give episodes.")
    if getattr(env, "ticks", 1) is None or getattr(env, "arrival_rate", None) is not None:
        raise UsageError("An endless stream keeps no list of jobs. Use `jaxrl compare`.")


def last_states(env: Any, policy: Policy | Agent, seed: int, episodes: int) -> list[Any]:
    """Of the episodes that `jaxrl compare` plays with this seed."""
    played = play(env, as_policy(policy, env), episodes_key(seed), episodes, True, env.max_steps, 0)
    states = jax.device_get(played.now.env_state)
    return [jax.tree.map(itemgetter(n), states) for n in range(episodes)]


def _episodes(env: Any, policy: Policy | Agent, seed: int, episodes: int) -> list[Schedule]:
    return [env.schedule(state) for state in last_states(env, policy, seed, episodes)]
