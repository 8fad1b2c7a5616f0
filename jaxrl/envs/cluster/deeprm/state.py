"""DeepRM's state and the bounds of its workload."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

RESOURCES = 2
LONGEST_JOB = 15
LARGEST_DEMAND = 10
NONE = -1


class Jobs(NamedTuple):
    """Length 0 means no job. In an episode's list, row `t` arrives at tick `t + 1`."""

    length: Array  # [n]
    demand: Array  # [n, 2]


class DeepRMState(NamedTuple):
    jobs: Jobs  # [ticks]
    start: Array  # [ticks] each job's booked start, or NONE
    dropped: Array  # [ticks] the job found the slots and the backlog full
    in_backlog: Array  # [ticks]
    slots: Array  # [slots] the job in each, or NONE
    free: Array  # [horizon, 2] free units; row 0 is now
    offsets: Array  # [slots] the earliest row at which each slot's job fits, or NONE
    tick: Array
    steps: Array

    @property
    def waiting(self) -> Jobs:
        """`[slots]` the jobs in the slots."""
        present = self.slots != NONE
        length, demand = self.jobs.length[self.slots], self.jobs.demand[self.slots]
        return Jobs(present * length, present[:, None] * demand)


def urgency(length: Array) -> Array:
    """The slowdown that a job gains per tick of waiting: 1 / length, and 0 for no job."""
    return jnp.where(length > 0, 1 / jnp.maximum(length, 1).astype(jnp.float32), 0)
