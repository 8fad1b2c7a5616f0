"""Choose the windows of a trace, by position or by date."""

import datetime

import numpy as np

from jaxrl.envs.cluster import Schedule, Trace, TraceReplay
from jaxrl.errors import UsageError
from jaxrl.tables.text import quoted

Date = str | datetime.date
_MOST_JOBS_KEPT = 10**8


def between(jobs: Trace, since: Date | None, until: Date | None) -> tuple[int, int]:
    """The positions at which the jobs submitted in that period begin and end."""
    start = 0 if since is None else position(jobs, since)
    stop = len(jobs) if until is None else position(jobs, until)
    if start >= stop:
        raise UsageError(
            f"No job was submitted in that period. The log runs from {date_of(jobs, 0)} to "
            f"{date_of(jobs, -1)}."
        )
    return start, stop


def position(jobs: Trace, date: Date) -> int:
    """Of the first job that was submitted at this time or later. Without a zone, it is UTC."""
    if jobs.epoch is None:
        raise UsageError("This log has no dates. Use --start, or for tuning --train-percent.")
    try:
        moment = datetime.datetime.fromisoformat(str(date).strip().upper())
    except ValueError:
        raise UsageError(
            f"{quoted(str(date))} is no date such as 2024-03-01 or 2024-03-01T14:30."
        ) from None
    moment = moment.replace(tzinfo=moment.tzinfo or datetime.UTC)
    return int(np.searchsorted(jobs.submit, moment.timestamp() - jobs.epoch))


def date_of(jobs: Trace, position: int) -> str | None:
    if jobs.epoch is None:
        return None
    return str(np.datetime64(jobs.epoch + int(jobs.submit[position]), "s"))


def dated(window: Schedule, jobs: Trace) -> Schedule:
    """Under another load too, a window begins when the log says that it does."""
    shift = jobs.submit[window.job[0]] - window.submit[0]
    return window._replace(submit=window.submit + shift, start=window.start + shift)


def firsts_of(
    env: TraceReplay, start: int | tuple[int, ...] | None, stride: int | None
) -> list[int]:
    """The position of each window's first job."""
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
