"""The figures of `jaxrl schedule`, and the log's own beside them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.envs.cluster import Schedule, Trace, TraceReplay
from jaxrl.envs.cluster.traces.building import Inputs
from jaxrl.envs.cluster.traces.trace import coded
from jaxrl.errors import UsageError
from jaxrl.runs import statistics

Schedules = Mapping[str, Sequence[Schedule]]
Result = dict[str, Any]
_FAR, _FAR_SECONDS = 0.25, 60


def of_episodes(name: str, schedules: Schedules) -> Result:
    figures = {label: _figures(windows) for label, windows in schedules.items()}
    return {"source": name, "time_unit": "ticks"} | _compared(figures, 1)


def of_windows(
    env: TraceReplay,
    inputs: Inputs,
    firsts: list[int],
    schedules: Schedules,
    as_logged: Sequence[Schedule],
    is_what_if: bool,
) -> Result:
    jobs, site = inputs.jobs, inputs.site
    about: Result = {"source": env.trace or "cluster/trace", "time_unit": "seconds"}
    about |= {"processors": env.processors, "protocol": env.protocol, "backfill": env.backfill}
    about |= {"starts": firsts, "epoch": jobs.epoch, "load_percent": env.load_percent}
    about |= {"dropped": dict(jobs.dropped), "without_estimate": jobs.without_estimate}
    if site is not None:
        about |= {"nodes": len(site.nodes), "gpus": sum(node.gpus for node in site.nodes)}
    groups = {x: coded(jobs.details[x]) for x in ("user", "partition") if x in jobs.details}
    groups = {name: found for name, found in groups.items() if any(found[0])}

    def described(windows: Sequence[Schedule]) -> Result:
        own = _figures(windows) | {f"by_{k}": _by_group(*x, windows) for k, x in groups.items()}
        if "user" in groups:
            own["fairness"] = jain([user["avg_bsld"] for user in own["by_user"].values()])
        if about.get("gpus") and "gpus" in jobs.details and "gpus" not in inputs.ignored:
            shares = np.maximum(jobs.details["gpus"], 0) / about["gpus"]
            on_gpus = [window._replace(share=shares[window.job]) for window in windows]
            own["gpu_utilisation"] = _figures(on_gpus)["utilisation"]
        return own

    overlapping = np.searchsorted(firsts, np.add(firsts, env.window)) - np.arange(len(firsts))
    figures = {label: described(windows) for label, windows in schedules.items()}
    result = about | _compared(figures, math.ceil(overlapping.mean()))
    if as_logged:
        result["recorded"] = described(as_logged)
        if is_what_if:  # the log's own utilisation is not that of these nodes
            result["recorded"] |= dict.fromkeys({"utilisation", "gpu_utilisation"} & {*result})
    return result | {"warnings": list(_warnings(result, inputs, is_what_if))}


def recorded(jobs: Trace, windows: Sequence[Schedule]) -> list[Schedule]:
    """The same windows as the log has them, without any jobs whose start it lacks."""
    if (starts := jobs.details.get("start")) is None:
        return []

    def as_logged(window: Schedule) -> Schedule:
        known = starts[window.job] >= 0
        job = window.job[known]
        times = jobs.submit[job], np.maximum(starts[job].astype(np.int64), jobs.submit[job])
        columns = *times, jobs.run[job], window.share[known], window.started[known]
        return Schedule(job, *columns, shortest_run=window.shortest_run)

    return [window for window in map(as_logged, windows) if len(window.job)]


def jain(values: Sequence[float]) -> float:
    """Jain's index: 1 if all are equal, and 1 / n if one of n has everything."""
    return float(np.mean(values) ** 2 / np.mean(np.square(values)))


def _compared(figures: dict[str, Result], block: int) -> Result:
    def interval(values: np.ndarray) -> list[float]:
        return statistics.bootstrap_interval(values, statistics.mean, block).tolist()

    baseline = next(iter(figures.values()))
    for own in figures.values():
        slowdowns = np.array(own["bsld_by_window"])
        difference = slowdowns - baseline["bsld_by_window"]
        own["bsld_interval"] = interval(slowdowns)
        own["bsld_difference"] = float(difference.mean())
        own["bsld_difference_interval"] = interval(difference)
    return {"policy": next(iter(figures))} | baseline | {"policies": figures}


def _figures(windows: Sequence[Schedule]) -> Result:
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


def _by_group(names: list[str], codes: np.ndarray, windows: Sequence[Schedule]) -> Result:
    """The groups with the most jobs come first."""
    group, wait, slowdown = np.concatenate([(codes[x.job], x.wait, x.slowdown) for x in windows], 1)
    group, worst = group.astype(int), np.zeros(len(names))
    counts, waits, slowdowns = (np.bincount(group, x) for x in (None, wait, slowdown))
    np.maximum.at(worst, group, wait)
    return {
        names[n] or "unknown": {
            "jobs": int(counts[n]),
            "avg_wait": float(waits[n] / counts[n]),
            "avg_bsld": float(slowdowns[n] / counts[n]),
            "max_wait": int(worst[n]),
        }
        for n in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    }


def _warnings(result: Result, inputs: Inputs, is_what_if: bool) -> Iterator[str]:
    if inputs.ignored:
        advice = " Describe the nodes with --cluster." if inputs.site is None else ""
        yield f"The replay ignores what the log says of: {', '.join(inputs.ignored)}.{advice}"
    for name in ("start", "user"):
        if name in inputs.jobs.unread:
            yield f"The column {name} is left out: {inputs.jobs.unread[name]}"
    if "recorded" not in result or is_what_if:
        return
    truth = result["recorded"]["avg_wait"]
    waits = {label: own["avg_wait"] for label, own in result["policies"].items()}
    closest = min(waits, key=lambda label: abs(waits[label] - truth))
    if abs(waits[closest] - truth) > max(_FAR * truth, _FAR_SECONDS):
        yield (
            f"The replay is far from the log, whose mean wait is {truth:,.0f} s. The closest is "
            f"{closest}, with {waits[closest]:,.0f} s. Before you act on it, find the nodes, "
            "priority and backfilling that reproduce the log."
        )
