"""Fit a priority to a log's earlier jobs, and report on its later ones."""

import itertools
import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np

from jaxrl import envs
from jaxrl.core.settings import Count, Range, checked
from jaxrl.envs import cluster
from jaxrl.envs.cluster import Trace, TraceReplay
from jaxrl.envs.cluster.schedule import most_at_once
from jaxrl.envs.cluster.traces import multifactor, tunable
from jaxrl.envs.cluster.traces.building import inputs_of
from jaxrl.envs.cluster.traces.env import WEEK
from jaxrl.envs.cluster.traces.sites.reading import files_of
from jaxrl.envs.cluster.traces.tunable import Family, Weights
from jaxrl.errors import UsageError, logger
from jaxrl.runs.cluster import files, windows
from jaxrl.runs.cluster.scheduling import TRACE, Source, env_name, schedule
from jaxrl.runs.cluster.searching import jittered, search
from jaxrl.runs.config.options import Seed
from jaxrl.runs.storage import folder

_HOUR = 3600
_FEWEST_JOBS = 24  # on either side of the split
_MOST_WINDOWS = 64
_WORST_WAIT_SHARE = 0.3  # of the cost under SJF, beside its slowdown
_TOLERATED = 1.25
_MOST_TIGHTENINGS = 24


@checked()
def tune(
    source: Source,
    priority: Literal["features", "multifactor"] | None = None,
    *,
    train_percent: Annotated[int, Range(1, 100)] = 60,
    test_from: Any = None,
    count: Count | None = None,
    stride: Count | None = None,
    worst_wait: Any = None,
    iterations: Count = 100,
    seed: Seed = 0,
    out: str | os.PathLike[Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """`jaxrl tune` from Python: `es` lowers the mean bounded slowdown of the earlier jobs.

    Args:
        source: a trace file or a `Trace`.
        priority: Slurm's `multifactor`, or a weighted sum of `features` that knows each user's last
            jobs. By default, the first for a `slurm.conf` and otherwise the second.
        train_percent: the part of the jobs to fit. At 100, they are scored too.
        test_from: the date or position at which the later jobs begin, in place of `train_percent`.
        count: the jobs in a test window; by default 1,024, or more for a large cluster, and at most
            a third of the later ones.
        stride: the step between test windows; by default, such that there are at most 65.
        worst_wait: the hours that an earlier job may wait, or `inf`. By default, as long as one
            does under the current priority or under SJF, whichever is longer.
        iterations: the generations of the search.
        seed: its random seed.
        out: a folder for `priority.conf` or `priority.json`, and for what `schedule` writes.
        **settings: the env's, such as `cluster` or `backfill`.

    Returns:
        What `schedule` gives for the later jobs, with the current priority first and then `tuned`,
        and under `tuning` the weights and how they were found.
    """
    if env_name(source) != TRACE:
        raise UsageError(f"A priority is fitted to a trace. For {source}, use `jaxrl train`.")
    if chosen := [name for name in ("start", "stop") if name in settings]:
        raise UsageError(f"Give train_percent or test_from in place of {chosen[0]}.")
    is_hours = isinstance(worst_wait, int | float) and worst_wait > 0
    if worst_wait is not None and not is_hours:
        raise UsageError(f"worst_wait must be a positive number of hours, not {worst_wait!r}.")
    given: dict[str, Any] = {"trace": None if source == TRACE else source} | settings
    env, jobs = envs.make(TRACE, **given, count=None), inputs_of(**given).jobs
    assert isinstance(env, TraceReplay)
    family = tunable.family_of(env, priority)
    for name in (family.file, "schedule.csv") if out is not None else ():
        inputs = [env.trace, *map(str, files_of(env.cluster) if env.cluster else ())]
        files.check_folder(Path(out or ""), inputs, name)
    split, first = _split(jobs, train_percent, test_from)
    # A window starts empty, so it must hold several times the jobs that the cluster does.
    filling = max(1024, 4 * most_at_once(jobs.submit, jobs.submit + jobs.run))
    count = count or min(filling, (len(jobs) - first) // 3)
    stride = stride or _stride(len(jobs) - first, count)
    later = windows.firsts_of(env.replace(count=count), first, stride)

    current = "multifactor" if multifactor.configured(env) else "fcfs"
    known, earlier = cluster.heuristics(env), env.replace(stop=split, count=min(count, split))
    allowed = worst_wait * _HOUR if is_hours else _worst(earlier, known[current], known["sjf"])
    training = _training_env(earlier, jittered(jobs, split, seed), settings, allowed)
    found = search(training, family.agent(), iterations)(seed)[0].variables.params
    weights = {name: float(x) for name, x in found.items()}
    weights, longest = _tightened(earlier, family, weights, allowed)

    tuned = family.priority(weights)
    policies = {current: known[current], "tuned": tuned.agent(env)} | known
    result = schedule(source, policies, start=tuple(later), count=count, out=out, **settings)
    result["tuning"] = {
        "priority": family.name,
        "weights": tuned.weights(),
        "lines": tuned.lines() if isinstance(tuned, multifactor.Multifactor) else None,
        "training_jobs": split,
        "test_from": windows.date_of(jobs, first),
        "scored_on_training_jobs": first < split,
        "worst_wait_limit": allowed,
        "training_max_wait": longest,
    }
    for warning in _warnings(result, is_hours):
        logger.warning("%s", warning)
        result["warnings"].append(warning)
    if out is not None:
        folder.write_json(Path(out, "schedule.json"), result)
        Path(out, family.file).write_text(tuned.text(), encoding="utf-8")
    return result


def _split(jobs: Trace, train_percent: int, test_from: Any) -> tuple[int, int]:
    """Where the training jobs end, and where the test jobs begin."""
    split = len(jobs) * train_percent // 100 if test_from is None else test_from
    split = split if isinstance(split, int) else windows.position(jobs, split)
    first = 0 if test_from is None and split == len(jobs) else split
    if min(split, len(jobs) - first) < _FEWEST_JOBS:
        raise UsageError(
            f"That leaves {split} jobs to fit and {len(jobs) - first} to test, and each side needs "
            f"at least {_FEWEST_JOBS}."
        )
    return split, first


def _stride(jobs: int, count: int) -> int:
    return max(count // 16, math.ceil((jobs - count) / _MOST_WINDOWS), 1)


def _replayed(env: TraceReplay, agent: Any) -> list[cluster.Schedule]:
    stride = max(_stride(env.end, env.window), env.window // 4)
    return cluster.replay(env, agent, windows.firsts_of(env, 0, stride))


def _worst(env: TraceReplay, *agents: Any) -> int:
    return max(int(one.wait.max()) for agent in agents for one in _replayed(env, agent))


def _training_env(
    earlier: TraceReplay, jobs: Trace, settings: dict[str, Any], allowed: float
) -> TraceReplay:
    """With tables just long enough for SJF's schedules, since a step costs as much as they hold."""
    count = max(earlier.window // 2, min(earlier.window, 64))
    usual = _replayed(earlier.replace(count=count), cluster.heuristics(earlier)["sjf"])
    slowdown, worst = np.mean([(one.slowdown.mean(), one.wait.max()) for one in usual], axis=0)
    weight = _WORST_WAIT_SHARE * slowdown / max(worst / _HOUR, 1 / 60) * math.isfinite(allowed)
    sizes: dict[str, Any] = {
        "slots": _rows([most_at_once(one.submit, one.start + 1) for one in usual], 16),
        "running_slots": _rows([most_at_once(one.start, one.start + one.run) for one in usual], 16),
        "node_slots": min(earlier.layout.most_cpus, 16) if earlier.cluster else None,  # type: ignore[union-attr]
    }
    sizes |= {"usage_half_life": earlier.half_life or WEEK, "worst_wait_weight": float(weight)}
    return cluster.trace_replay(jobs, **sizes | settings, count=count)


def _rows(needed: list[int], multiple: int) -> int:
    return multiple * math.ceil((np.percentile(needed, 90) + 1) / multiple)


def _tightened(
    env: TraceReplay, family: Family, weights: Weights, allowed: float
) -> tuple[Weights, int]:
    """Favour waiting jobs until none waits too long, or else as little as under any setting."""
    agent, tried = family.agent(), []
    settings = family.more_patient(weights, allowed / _HOUR) if allowed < math.inf else [weights]
    for setting in itertools.islice(settings, _MOST_TIGHTENINGS):
        own = agent.replace(weights=jax.tree.map(np.float32, setting))
        tried.append((setting, _worst(env, own)))
        if tried[-1][1] <= allowed:
            break
    return min(tried, key=lambda trial: trial[1])


def _warnings(result: dict[str, Any], has_own_limit: bool) -> list[str]:
    tuning, policies, found = result["tuning"], result["policies"], []
    if tuning["scored_on_training_jobs"]:
        found.append("The priority is scored on its own training jobs, which flatters it.")
    limit, longest = tuning["worst_wait_limit"], tuning["training_max_wait"]
    if longest > limit:
        found.append(
            f"No weights were found under which every earlier job waits at most "
            f"{limit / _HOUR:,.1f} hours. These give {longest / _HOUR:,.1f}."
        )
    usual = max(result["max_wait"], policies["sjf"]["max_wait"])
    limit = limit if has_own_limit else usual
    if (longest := policies["tuned"]["max_wait"]) > _TOLERATED * limit:
        found.append(
            f"One of the later jobs waits {longest / _HOUR:,.1f} hours, against a limit of "
            f"{limit / _HOUR:,.1f}. Tune again with a lower --worst-wait."
        )
    if not policies["tuned"]["bsld_difference_interval"][1] < 0:
        found.append(f"These jobs do not show that the tuned priority beats {result['policy']}.")
    return found
