"""When each job ran, on the host, and the figures that follow from it."""

from typing import NamedTuple

import numpy as np


class Schedule(NamedTuple):
    """One episode's jobs, as `[jobs]` NumPy arrays. Times are seconds or ticks.

    Attributes:
        job: each job's position in the trace or the episode.
        submit: when it arrived.
        start: when it started; for a job that never did, the episode's end.
        run: how long it ran.
        share: the part of the cluster that the job holds while it runs.
        started: whether it started.
        machine: where it ran, if the cluster has machines or nodes (the first of several); -1 if it
            never did.
        shortest_run: the bound of bounded slowdown.
        overflows: how often a queue of fixed size was full.
    """

    job: np.ndarray
    submit: np.ndarray
    start: np.ndarray
    run: np.ndarray
    share: np.ndarray
    started: np.ndarray
    machine: np.ndarray | None = None
    shortest_run: int = 1
    overflows: int = 0

    @property
    def wait(self) -> np.ndarray:
        """`[jobs]` the time from arrival to start."""
        return self.start - self.submit

    @property
    def slowdown(self) -> np.ndarray:
        """`[jobs]` the bounded slowdown, `max(1, (wait + run) / max(run, shortest_run))`."""
        return np.maximum(1, (self.wait + self.run) / np.maximum(self.run, self.shortest_run))

    def figures(self) -> dict[str, float]:
        """Compute the usual scheduling metrics.

        Returns:
            `avg_bsld`, `avg_wait`, `p99_wait`, `max_wait`, `makespan` and `utilisation`.
        """
        if not len(self.job):
            return {}
        makespan = int(np.max(self.start + self.started * self.run) - self.submit.min())
        return {
            "avg_bsld": float(self.slowdown.mean()),
            "avg_wait": float(self.wait.mean()),
            "p99_wait": float(np.percentile(self.wait, 99)),
            "max_wait": int(self.wait.max()),
            "makespan": makespan,
            "utilisation": float(np.sum(self.started * self.share * self.run) / max(makespan, 1)),
        }


def most_at_once(begin: np.ndarray, end: np.ndarray) -> int:
    """The most of these spans that are open at one time."""
    ended = np.searchsorted(np.sort(end), np.sort(begin), "right")
    return int(np.max(np.arange(1, len(begin) + 1) - ended))
