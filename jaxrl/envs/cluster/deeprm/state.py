"""DeepRM's state and the bounds of its workload."""

from typing import NamedTuple

from jax import Array

from jaxrl.envs.cluster.ledger import Ledger

RESOURCES = 2
LONGEST_JOB = 15
LARGEST_DEMAND = 10
NONE = -1


class Jobs(NamedTuple):
    """Length 0 means no job."""

    length: Array  # [n]
    demand: Array  # [n, 2]


class DeepRMState(NamedTuple):
    """Row `t` holds the job of tick `t + 1`; an endless stream reuses the rows of past jobs."""

    jobs: Jobs  # [rows]
    arrival: Array  # [rows]
    start: Array  # [rows] each job's booked start, or NONE
    dropped: Array  # [rows] the job found the slots and the backlog full
    in_backlog: Array  # [rows]
    slots: Array  # [slots] the job in each, or NONE
    free: Array  # [horizon, 2] free units; row 0 is now
    offsets: Array  # [slots] the earliest row at which each slot's job fits, or NONE
    tick: Array
    steps: Array
    last_arrival: Array
    ledger: Ledger
    stream: Array | None  # a key that gives each tick's job, whatever the actions were

    @property
    def in_system(self) -> Array:
        """`[rows]` the jobs that have arrived, and have neither finished nor been dropped."""
        finished = (self.start != NONE) & (self.start + self.jobs.length <= self.tick)
        return (self.jobs.length > 0) & (self.arrival <= self.tick) & ~self.dropped & ~finished

    @property
    def waiting(self) -> Jobs:
        """`[slots]` the jobs in the slots."""
        present = self.slots != NONE
        length, demand = self.jobs.length[self.slots], self.jobs.demand[self.slots]
        return Jobs(present * length, present[:, None] * demand)
