"""Read a trace file of any supported format."""

import contextlib
import dataclasses
import functools
import os
import re
import stat
from pathlib import Path

from jaxrl.core.settings import Count, coerce
from jaxrl.envs.cluster.traces.formats import columns, job_list, swf
from jaxrl.envs.cluster.traces.formats.jobs import JOB_LOG, Jobs
from jaxrl.envs.cluster.traces.trace import Trace, causes
from jaxrl.errors import UsageError, blaming, logger
from jaxrl.tables import delimited, text

_CACHED_TRACES = 4
_UNIX_TIMES = 5e8, 5e9

Version = tuple[int, int]  # a file's size, and when it was last changed


def read_trace(path: str | os.PathLike[str], processors: int | None = None) -> Trace:
    """Read and clean an SWF log, or a job list with named columns. Either may be gzipped.

    Jobs that are dropped or lack an estimate are counted in the `Trace`, and once on the `jaxrl`
    logger. Calls for an unchanged file share one `Trace`, so its arrays are read-only.

    Args:
        path: the file. A job list is CSV, Batsim's jobs file, or the output of Slurm's `sacct`.
        processors: the cluster's size, in place of an SWF header's MaxProcs or MaxNodes.

    Returns:
        The jobs, in submit order.
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"path={path!r} must be the name of a trace file.")
    if processors is not None:
        processors = coerce("processors", processors, Count)
    file = Path(os.path.abspath(os.path.expanduser(path)))
    with blaming(os.fspath(path)):
        return _read(file, _version(file), processors)


def _version(file: Path) -> Version:
    try:
        status = file.stat()
    except FileNotFoundError:
        raise UsageError(f"There is no such file in {file.parent}.") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"The file cannot be read ({error}).") from None
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise UsageError(f"This is {kind}. Give a trace file.")
    return status.st_size, status.st_mtime_ns


@functools.lru_cache(_CACHED_TRACES)
def _read(file: Path, version: Version, processors: int | None) -> Trace:
    text.check_limits(file, JOB_LOG)
    jobs = _jobs(file)
    processors = processors or jobs.processors
    if processors is None:
        largest = f" The largest job needs {jobs.size.max():.0f}." if jobs.size.size else ""
        raise UsageError(
            "The file does not state the cluster's size (MaxProcs or MaxNodes, in SWF): "
            f"give processors=N or --processors N.{largest}"
        )
    if jobs.dropped and not jobs.size.size:
        raise UsageError(f"The trace has no usable job; {causes(jobs.dropped)}.")
    needed = jobs.submit, jobs.run, jobs.size, jobs.estimate
    trace = Trace.quietly_of(*needed, processors, jobs.ids, jobs.details)
    dropped = {**jobs.dropped, **trace.dropped}
    for array in (
        trace.ids,
        trace.submit,
        trace.run,
        trace.size,
        trace.estimate,
        *trace.details.values(),
    ):
        array.setflags(write=False)
    # A clock that reads over 15 years at the first job is taken to be Unix time.
    epoch = 0 if _UNIX_TIMES[0] < trace.submit[0] < _UNIX_TIMES[1] else jobs.epoch
    trace = dataclasses.replace(
        trace, unread=jobs.unread, epoch=epoch, logged_processors=jobs.processors
    )
    node_size = _node_size(jobs, processors)
    trace = dataclasses.replace(trace, node_size=node_size, dropped=dropped, source=str(file))
    if dropped:
        _warn_once(file, version, trace.dropping_report())
    for doubt in jobs.doubts:
        _warn_once(file, version, doubt)
    if trace.without_estimate:
        advice = " Name their column 'estimate', if there is one." if jobs.estimate is None else ""
        report = f"{trace.without_estimate} of {len(trace)} jobs have no estimate, so schedulers"
        _warn_once(file, version, f"{report} see their true run time.{advice}")
    return trace


def _jobs(file: Path) -> Jobs:
    with contextlib.closing(text.blocks(file, JOB_LOG)) as blocks:
        head = next(blocks)[1].split("\n")
    first_job = next((index for index, line in enumerate(head) if swf.is_job(line)), None)
    # Above an SWF job, a comment that lists the fields is no header.
    above = head if first_job is None else [line.partition(";")[0] for line in head[:first_job]]
    named_swf = file.name.lower().endswith((".swf", ".swf.gz"))
    header = None if named_swf else delimited.find_header(above, JOB_LOG, columns.merit)
    if header is not None:
        return job_list.read(file, header)
    if named_swf or first_job is not None or any(re.match(r";\s*\w+:", line) for line in head):
        return swf.read(text.blocks(file, JOB_LOG))
    raise UsageError(
        "This is neither SWF, which has 18 numbers on a line, nor a job list, which has a row of "
        f"column names such as id,submit,run,size in its first {delimited.MOST_TITLE_LINES} lines. "
        f"It starts with {text.quoted(next(filter(None, head), ''))}."
    )


def _node_size(jobs: Jobs, processors: int) -> int:
    if not jobs.processors or not jobs.nodes or jobs.processors % jobs.nodes:
        return 1
    size = jobs.processors // jobs.nodes
    return 1 if processors % size else size


@functools.cache  # apart from _read's cache, which forgets and which tells cluster sizes apart
def _warn_once(file: Path, version: Version, report: str) -> None:
    logger.warning("%s: %s", file.name, report)
