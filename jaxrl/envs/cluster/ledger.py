"""An episode's figures, added up tick by tick so that an endless stream needs no list of jobs."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


def urgency(length: Array) -> Array:
    """The slowdown that a job gains per tick of waiting: 1 / length, and 0 for no job."""
    return jnp.where(length > 0, 1 / jnp.maximum(length, 1).astype(jnp.float32), 0)


class Ledger(NamedTuple):
    """A dropped job waits for ever, so losing jobs never improves a mean."""

    arrived: Array
    dropped: Array
    dropped_urgency: Array
    wait: Array
    delay: Array  # Σ wait / length
    used: Array  # the share of the cluster in use, summed over ticks
    makespan: Array

    @staticmethod
    def empty() -> "Ledger":
        whole, real = jnp.int32(0), jnp.float32(0)
        return Ledger(whole, whole, real, real, real, real, whole)

    def after_tick(
        self, tick: Array, waiting: Array, running: Array, length: Array, used: Array
    ) -> "Ledger":
        """Account for tick number `tick`, in which these `[jobs]` waited and those ran."""
        return self._replace(
            wait=self.wait + jnp.sum(waiting, dtype=jnp.float32) + self.dropped,
            delay=self.delay + jnp.sum(waiting * urgency(length)) + self.dropped_urgency,
            used=self.used + used.astype(jnp.float32),
            makespan=jnp.where(jnp.any(waiting | running), tick + 1, self.makespan),
        )

    def after_arrivals(self, arrived: Array, dropped: Array, their_urgency: Array) -> "Ledger":
        """`dropped` of the `arrived` jobs found no room; `their_urgency` is the mean over those."""
        return self._replace(
            arrived=self.arrived + arrived.astype(jnp.int32),
            dropped=self.dropped + dropped.astype(jnp.int32),
            dropped_urgency=self.dropped_urgency + dropped * their_urgency,
        )

    def figures(self, unfinished: Array) -> dict[str, Array]:
        """Over the jobs that have arrived. One that has not started counts as starting now."""
        jobs = jnp.maximum(self.arrived, 1)
        return {
            "slowdown": 1 + self.delay / jobs,
            "wait": self.wait / jobs,
            "makespan": self.makespan,
            "utilisation": self.used / jnp.maximum(self.makespan, 1),
            "dropped": self.dropped,
            "unfinished": unfinished,
        }
