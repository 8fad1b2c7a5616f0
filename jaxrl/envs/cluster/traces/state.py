"""The state of a replay, and its figures."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl.envs.cluster.traces.pool import Jobs, Pool, after, bounded_slowdown
from jaxrl.envs.cluster.traces.timeline import Holdings, Reservations
from jaxrl.envs.cluster.traces.users import Users

NO_HEAD = -1


class Totals(NamedTuple):
    """Over the jobs that have started."""

    jobs: Array
    slowdown: Array
    wait: Array
    work: Array
    worst_wait: Array
    last_finish: Array

    @staticmethod
    def nothing() -> "Totals":
        whole, real = jnp.int32(0), jnp.float32(0)
        return Totals(whole, real, real, real, whole, whole)

    def add(self, job: Jobs, now: Array, do: Array) -> "Totals":
        wait = do * (now - job.submit)
        return Totals(
            jobs=self.jobs + do,
            slowdown=self.slowdown + do * bounded_slowdown(wait, job.run),
            wait=self.wait + wait.astype(jnp.float32),
            work=self.work + do * job.size * job.run.astype(jnp.float32),
            worst_wait=jnp.maximum(self.worst_wait, wait),
            last_finish=jnp.maximum(self.last_finish, do * after(now, job.run)),
        )


class NodeState(NamedTuple):
    """The reservations and the next three flags last until the next event."""

    running: Holdings
    reserved: Reservations
    closed: Array  # [nodes] no job may start on it
    blocked: Array  # [partitions] one of its jobs was picked, and waits
    passed: Array  # [slots] this job was
    startable: Array  # [slots]
    filled: Array  # how often a node ran out of rows
    first_nodes: Array | None  # [count] of each job, if recorded


class ReplayState(NamedTuple):
    first: Array  # the window's position in the trace
    pool: Pool
    head: Array  # the slot of the job that was picked and does not fit yet, or NO_HEAD
    shadow: Array  # when that job is expected to fit
    extra: Array  # the processors that it will leave free
    totals: Totals
    queue_filled: Array  # how often each table ran out of rows
    running_filled: Array
    cost: Array  # minus the return so far
    starts: Array | None  # [count] each job's start, if recorded
    nodes: NodeState | None = None
    users: Users | None = None

    @property
    def nodes_filled(self) -> Array | int:
        return 0 if self.nodes is None else self.nodes.filled


def figures(state: ReplayState, count: int, processors: int, began: Array) -> dict[str, Array]:
    """Over the jobs that have arrived. One that is still queued counts as starting now."""
    pool, totals = state.pool, state.totals
    present, arrived = pool.queue.size > 0, jnp.maximum(pool.arrived, 1)
    wait = present * (pool.now - pool.queue.submit)
    slowdown = jnp.sum(present * bounded_slowdown(wait, pool.queue.run))
    makespan = jnp.maximum(totals.last_finish - began, 1).astype(jnp.float32)
    return {
        "slowdown": (totals.slowdown + slowdown) / arrived,
        "wait": (totals.wait + jnp.sum(wait, dtype=jnp.float32)) / arrived,
        "worst_wait": jnp.maximum(totals.worst_wait, wait[0]),
        "makespan": makespan,
        "utilisation": totals.work / makespan / processors,
        "unfinished": count - totals.jobs,
        "overflows": state.queue_filled + state.running_filled + state.nodes_filled,
    }
