"""From a log and a description of nodes to the env that replays them."""

import dataclasses
import os
import zlib
from collections.abc import Collection
from typing import Annotated, Any, NamedTuple

import numpy as np

from jaxrl.core.settings import Count, NonNegative, Range, Whole, checked
from jaxrl.envs.cluster.traces.env import IN_MEMORY, Backfills, Protocols, Resource, TraceReplay
from jaxrl.envs.cluster.traces.reading import read_trace
from jaxrl.envs.cluster.traces.sites import requests
from jaxrl.envs.cluster.traces.sites.reading import read_site, warn_once
from jaxrl.envs.cluster.traces.sites.site import Site
from jaxrl.envs.cluster.traces.synthetic import synthetic_trace
from jaxrl.envs.cluster.traces.trace import LATEST, MOST_PROCESSORS, Trace, causes, coded
from jaxrl.errors import UsageError, logger

PathLike = str | os.PathLike[Any]


class Inputs(NamedTuple):
    """Attributes:
    jobs: as they were submitted, whatever load they are replayed at.
    ignored: the log's resource columns that play no part.
    """

    jobs: Trace
    site: Site | None
    layout: requests.Layout
    ignored: list[str]


def inputs_of(
    trace: Trace | PathLike | None = None,
    processors: int | None = None,
    cluster: PathLike | None = None,
    add_nodes: str | None = None,
    ignore: Collection[str] = (),
    drop_misfits: bool = False,
    **others: Any,
) -> Inputs:
    """What these settings of `trace_replay` stand for. Its other settings may come with them."""
    ignore = (ignore,) if isinstance(ignore, str) else ignore
    if cluster is None:
        if add_nodes:
            raise UsageError("add_nodes needs a cluster's nodes. For a pool, raise processors.")
        jobs = as_trace(trace, processors)
        return Inputs(jobs, None, requests.pooled(jobs), requests.unusable(jobs, None))
    site = read_site(cluster).with_more(add_nodes or "")
    if processors not in (None, site.processors):
        raise UsageError(
            f"processors={processors}, but the nodes have {site.processors}. Leave it out, and "
            "use add_nodes for a larger cluster."
        )
    jobs = as_trace(trace, site.processors if trace is None else MOST_PROCESSORS)
    jobs = dataclasses.replace(jobs, processors=site.processors, node_size=1)
    ignored = requests.unusable(jobs, site)
    for name, cause in jobs.unread.items():
        if name in requests.RESOURCES and name not in (*ignore, *ignored):
            raise UsageError(f"{jobs.source}, {cause} To replay without it, give ignore={name}.")
    layout, misfits = requests.on_nodes(jobs, site, ignore)
    if misfits:
        named, counts = requests.misfit_report(jobs, misfits)
        if not drop_misfits or len(misfits) == len(jobs):
            raise UsageError(
                f"{named} Of {len(jobs)} jobs, these can never start: {causes(counts)}. Mend the "
                "cluster's description, leave out a column as in ignore=memory, or leave out the "
                "jobs with drop_misfits=true."
            )
        warn_once(f"Jobs are dropped: {causes(counts)}. {named}")
        jobs = jobs.taking(np.delete(np.arange(len(jobs)), list(misfits)))
        jobs = dataclasses.replace(jobs, dropped={**jobs.dropped, **counts})
        layout = requests.on_nodes(jobs, site, ignore)[0]
    others_listed = coded(jobs.details["others"])[0] if "others" in jobs.details else []
    ignored += sorted({name for listed in others_listed for name in listed.split(",") if name})
    return Inputs(jobs, site, layout, list(dict.fromkeys([*ignored, *ignore])))


def as_trace(trace: Trace | PathLike | None, processors: int | None) -> Trace:
    """The jobs that a setting stands for: its own, a file's, or synthetic ones for None."""
    if trace is None:
        return synthetic_trace(processors=processors or 128)
    if not isinstance(trace, Trace):
        return read_trace(trace, processors)
    if processors in (None, trace.processors):
        return trace
    columns = trace.submit, trace.run, trace.size, trace.estimate
    resized = Trace.quietly_of(*columns, processors or 0, trace.ids)
    return dataclasses.replace(trace, processors=resized.processors, node_size=1)


@checked()
def trace_replay(
    trace: str | os.PathLike[Any] | Trace | None = None,
    *,
    processors: Count | None = None,
    start: Whole = 0,
    stop: Count | None = None,
    count: Count | None = 1024,
    protocol: Protocols = "standard",
    backfill: Backfills = "easy",
    slots: Count = 128,
    running_slots: Count | None = None,
    worst_wait_weight: NonNegative = 0.0,
    jobs_checksum: str | None = None,
    cluster: str | os.PathLike[Any] | None = None,
    add_nodes: str | None = None,
    load_percent: Annotated[int, Range(1, 100_000)] = 100,
    ignore: tuple[Resource, ...] | Resource = (),
    drop_misfits: bool = False,
    node_slots: Count | None = None,
    usage_half_life: Whole | None = None,
) -> TraceReplay:
    """The env `cluster/trace`. Each episode is a random window of the jobs `start` to `stop`.

    Args:
        trace: an SWF or CSV file, or a `Trace`; by default a synthetic one.
        processors: the cluster's size, if not the trace's own.
        start: the position of the first job that a window may hold, from 0.
        stop: the position before which windows end; by default the end of the trace.
        count: the jobs in a window; None for all from `start` to `stop`.
        protocol: `standard` starts the best jobs until one does not fit. `committed` is
            RLScheduler's, in which the pick starts next whatever arrives meanwhile.
        backfill: the backfilling rule, such as EASY.
        slots: the longest queue. Further jobs wait behind it in submit order.
        running_slots: the most jobs that run at once; by default one per processor. The episode
            metric `overflows` counts how often this or `slots` was reached.
        worst_wait_weight: a further cost for each hour of the episode's longest wait.
        jobs_checksum: worked out afresh; a run stores it, so as not to resume on other jobs.
        cluster: a `slurm.conf` or a CSV file of nodes. Without it, processors form one pool.
        add_nodes: more nodes like one, or like a partition's last, as in `gpu:2,cpu-1:4`.
        load_percent: jobs arrive at this much of the log's rate.
        ignore: columns of the log to leave out: nodes, gpus, gpu_type, memory or partition.
        drop_misfits: leave out the jobs that could never start, instead of refusing them.
        node_slots: the most jobs that run on a node, and the most reserved on it; by default one
            per processor. Fewer train faster, and `overflows` counts this too.
        usage_half_life: keep each user's usage, which halves in so many seconds, or never for 0. A
            priority function then sees `details`. With a `cluster`, the default is a week.

    Returns:
        The env.
    """
    ignore = (ignore,) if isinstance(ignore, str) else ignore
    jobs, _, layout, _ = inputs_of(trace, processors, cluster, add_nodes, ignore, drop_misfits)
    origin = int(jobs.submit[0])
    submit = (jobs.submit - origin) * 100 // load_percent
    if np.max(submit + jobs.run) >= LATEST:
        raise UsageError(f"At load_percent={load_percent}, the jobs pass the limit of 68 years.")
    table = np.stack([submit, jobs.run, jobs.size, jobs.estimate], 1, dtype=np.int32)
    source = None if trace is None else IN_MEMORY if isinstance(trace, Trace) else jobs.source
    summed = (table, layout.requests, layout.capacity, layout.allowed) if cluster else (table,)
    content = b"".join(np.asarray(x).astype("<i4").tobytes() for x in summed)
    checksum = f"crc32-{zlib.crc32(content):08x}"
    reach = max(stop or 0, start + (count or 1))
    # A stored run must still load if its file now reads as fewer jobs.
    if jobs_checksum not in (None, checksum) and len(jobs) < reach:
        logger.warning(
            "The trace's jobs are not those that the run trained on. Its windows are cut to the "
            "%d jobs that there are now.",
            len(jobs),
        )
        start = start if start < len(jobs) else 0  # none of its own jobs is left
        stop, count = stop and min(stop, len(jobs)), count and min(count, len(jobs) - start)
    return TraceReplay(
        *(table, origin, jobs.node_size, source, jobs.processors, start, stop, count),  # type: ignore[arg-type]
        *(protocol, backfill, slots, running_slots, worst_wait_weight),  # type: ignore[arg-type]
        jobs_checksum=checksum,
        layout=layout,
        cluster=None if cluster is None else os.path.abspath(os.path.expanduser(cluster)),
        add_nodes=add_nodes,
        load_percent=load_percent,
        ignore=ignore,
        drop_misfits=drop_misfits,
        node_slots=node_slots,
        usage_half_life=usage_half_life,
    )
