"""A cleaned list of jobs, and the cluster that they ran on."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxrl.core.docstrings import plain_signature
from jaxrl.core.settings import Count, coerce
from jaxrl.errors import UsageError, logger, unknown_name

# Replay keeps times as int32 seconds from the first submission, which gives 68 years.
LATEST = 2**31 - 2
MOST_PROCESSORS = 2**30
_COLUMNS = ("ids", "submit", "run", "size", "estimate")
_NAMED = ("user", "partition", "gpu_type", "others")
_DETAILS = (*_NAMED, "start", "nodes", "gpus", "memory", "billing")


@plain_signature
@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """Jobs in submit order, as `[jobs]` NumPy arrays. Build one with `of` or `read_trace`.

    Attributes:
        ids: each job's name in its file.
        submit: int64 seconds on the log's own clock.
        run: int64 seconds that the job takes.
        size: int64 processors that it holds.
        estimate: int64 seconds that it asked for. Schedulers see this and never `run`.
        processors: the cluster's size.
        node_size: processors per node. Only the committed protocol allocates whole nodes.
        dropped: how many jobs cleaning removed, by cause.
        without_estimate: how many of the rest have their run time as their estimate.
        source: the file, if there is one.
        details: the further `[jobs]` columns that the log has; see `of`.
        unread: why each further column that is left out could not be read.
        epoch: the Unix time at which the log's clock reads 0, if that is known.
        logged_processors: the cluster's size as its file states it.
    """

    ids: np.ndarray
    submit: np.ndarray
    run: np.ndarray
    size: np.ndarray
    estimate: np.ndarray
    processors: int
    node_size: int = 1
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict)
    without_estimate: int = 0
    source: str | None = None
    details: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    unread: Mapping[str, str] = dataclasses.field(default_factory=dict)
    epoch: int | None = None
    logged_processors: int | None = None

    def __len__(self) -> int:
        return len(self.submit)

    def taking(self, positions: np.ndarray) -> "Trace":
        """Only the jobs at these ascending positions."""
        columns = {name: getattr(self, name)[positions] for name in _COLUMNS}
        details = {name: column[positions] for name, column in self.details.items()}
        return dataclasses.replace(self, **columns, details=details)

    @staticmethod
    @plain_signature
    def of(
        submit: ArrayLike,
        run: ArrayLike,
        size: ArrayLike,
        estimate: ArrayLike | None = None,
        *,
        processors: int,
        ids: ArrayLike | None = None,
        **details: ArrayLike,
    ) -> "Trace":
        """Clean and sort columns of jobs.

        Jobs without a positive run time and size, or with a negative submit time, are dropped and
        counted in a warning. Times are seconds, or NumPy's dates and durations. They are rounded to
        whole seconds, and to at least one for a run time or an estimate.

        Args:
            submit: `[jobs]` submit times.
            run: `[jobs]` run times.
            size: `[jobs]` numbers of processors.
            estimate: `[jobs]` requested times. One that is missing or not positive becomes the run
                time.
            processors: the cluster's size.
            ids: `[jobs]` the jobs' names.
            **details: any of `user`, `partition` and `gpu_type`, as names or numbers; the recorded
                `start`; and a job's `nodes`, `gpus`, `memory` in MiB and `billing`, each in all. An
                empty name or a negative number is unknown.

        Returns:
            The trace.
        """
        if unknown := [name for name in details if name not in _DETAILS]:
            raise unknown_name("column", unknown[0], _DETAILS)
        trace = Trace.quietly_of(submit, run, size, estimate, processors, ids, details)
        if np.asarray(submit).dtype.kind == "M":
            trace = dataclasses.replace(trace, epoch=0)
        if trace.dropped:
            logger.warning("The trace %s", trace.dropping_report())
        return trace

    def dropping_report(self) -> str:
        count = sum(self.dropped.values())
        return f"dropped {count} of {count + len(self)} jobs: {causes(self.dropped)}."

    @staticmethod
    def quietly_of(
        submit: ArrayLike,
        run: ArrayLike,
        size: ArrayLike,
        estimate: ArrayLike | None,
        processors: int,
        ids: ArrayLike | None,
        details: Mapping[str, ArrayLike] | None = None,
    ) -> "Trace":
        processors = coerce("processors", processors, Count)
        if processors > MOST_PROCESSORS:
            raise UsageError(f"processors={processors} is over the limit of {MOST_PROCESSORS}.")
        names = np.arange(1, np.size(submit) + 1) if ids is None else np.asarray(ids)
        estimate = np.zeros(np.shape(run)) if estimate is None else estimate
        columns = np.stack(_checked(names, submit=submit, run=run, size=size, estimate=estimate))
        kept, dropped = _usable(*columns[:3])
        order = np.flatnonzero(kept)[np.argsort(columns[0, kept], kind="stable")]
        further = {name: _detail(name, x, names)[order] for name, x in (details or {}).items()}
        names, (submits, runs, sizes, estimates) = names[order], columns[:, order]
        unknown = int(np.sum(estimates <= 0))
        estimates = np.minimum(np.where(estimates > 0, estimates, runs), LATEST)
        if (large := np.flatnonzero(sizes > processors)).size:
            raise UsageError(
                f"Job {names[large[0]]} needs {sizes[large[0]]:.0f} processors, but the cluster "
                f"has {processors}; {large.size} in all do not fit. Set processors to at least "
                f"{np.ceil(sizes.max()):.0f}."
            )
        if (late := np.flatnonzero(submits - submits[0] + runs >= LATEST)).size:
            raise UsageError(
                f"Job {names[late[0]]} ends over 68 years after the first submission, which is the "
                "limit. Times must be in seconds."
            )
        seconds = np.rint([submits, np.maximum(runs, 1), np.ceil(sizes), np.maximum(estimates, 1)])
        submits, runs, sizes, estimates = seconds.astype(np.int64)
        trace = Trace(names, submits, runs, sizes, estimates, processors, 1, dropped, unknown)
        return dataclasses.replace(trace, details=further)


def coded(column: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct names in a column of names or numbers, and each job's place among them."""
    if column.dtype.kind not in "iuf":
        places: dict[str, int] = {}
        codes = [places.setdefault(str(name), len(places)) for name in column.tolist()]
        return list(places), np.array(codes, int)
    numbers, found = np.unique(np.maximum(column.astype(float), -1), return_inverse=True)
    return [f"{number:.15g}" if number >= 0 else "" for number in numbers], found


def _detail(name: str, values: ArrayLike, ids: np.ndarray) -> np.ndarray:
    column = np.asarray(values)
    if column.shape != ids.shape:
        raise UsageError(f"{name} has shape {column.shape}, but there are {ids.size} jobs.")
    return column if name in _NAMED else np.nan_to_num(_numbers(column), nan=-1).clip(-1, 2**53)


def causes(dropped: Mapping[str, int]) -> str:
    return ", ".join(f"{count} with {cause}" for cause, count in dropped.items())


def _numbers(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "M":
        column = column - np.datetime64(0, "s")
    if column.dtype.kind == "m":
        return np.nan_to_num(column / np.timedelta64(1, "s"), nan=-1)
    return column.astype(float)


def _checked(ids: np.ndarray, **columns: ArrayLike) -> list[np.ndarray]:
    arrays = [_numbers(np.asarray(column)) for column in columns.values()]
    for name, array in zip(columns, arrays, strict=True):
        if array.shape != (ids.size,):
            raise UsageError(f"{name} has shape {array.shape}, but there are {ids.size} jobs.")
        if (wrong := np.flatnonzero(~(np.abs(array) < 2**53))).size:
            raise UsageError(f"Job {ids[wrong[0]]} has an impossible {name}: {array[wrong[0]]}.")
    return arrays


def _usable(
    submit: np.ndarray, run: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, dict[str, int]]:
    kept, dropped = np.ones(len(submit), bool), {}
    faults = {"no run time": run <= 0, "no processors": size <= 0, "no submit time": submit < 0}
    for cause, unusable in faults.items():
        if count := int(np.sum(kept & unusable)):
            dropped[cause] = count
        kept &= ~unusable
    if not kept.any():
        causes_found = "".join(f"; {count} with {cause}" for cause, count in dropped.items())
        raise UsageError(f"The trace has no usable job{causes_found}.")
    return kept, dropped
