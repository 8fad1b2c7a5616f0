"""A pool of processors with a queue: the events that both protocols are made of.

Each operation takes a flag and does nothing if it is false, so that a batch of pools can run in
step. Both tables stay packed and sorted, so nothing is searched for and nothing is sorted.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.envs.cluster.traces.trace import LATEST

NEVER = LATEST + 1
SHORTEST_COUNTED_RUN = 10  # seconds; the bound of bounded slowdown


class Jobs(NamedTuple):
    """One job, or a column per field. Times are int32 seconds from the trace's first submission."""

    number: Array  # the position in the window
    submit: Array
    run: Array
    size: Array  # 0 in an empty row
    estimate: Array


class Running(NamedTuple):
    """`[running_slots]`, by finishing time."""

    finish: Array  # NEVER in an empty row
    due: Array  # start + estimate
    held: Array  # processors
    held_later: Array  # processors held by the jobs that are due after this one
    number: Array | None = None  # as in `Jobs`; kept only where nodes or users need it


class Pool(NamedTuple):
    now: Array
    free: Array
    arrived: Array
    queue: Jobs  # [slots], in submit order
    queued: Array
    running: Running

    @property
    def queue_is_full(self) -> Array:
        return self.queued == self.queue.size.size

    @property
    def running_is_full(self) -> Array:
        return self.running.finish[-1] != NEVER


_NO_JOB = Jobs(*[0] * len(Jobs._fields))  # type: ignore[arg-type]


def empty(processors: int, slots: int, running_slots: int, now: Array, numbered: bool) -> Pool:
    queue = Jobs(*(jnp.full(slots, x, jnp.int32) for x in _NO_JOB))
    running = jax.tree.map(lambda x: jnp.full(running_slots, x, jnp.int32), _blank(numbered))
    return Pool(now, jnp.int32(processors), jnp.int32(0), queue, jnp.int32(0), running)


def _blank(numbered: bool) -> Running:
    return Running(NEVER, NEVER, 0, 0, 0 if numbered else None)  # type: ignore[arg-type]


def after(time: Array, seconds: Array) -> Array:
    """`time + seconds`, stopping at the latest time that there is."""
    return time + jnp.minimum(seconds, LATEST - time)


def bounded_slowdown(wait: Array, run: Array) -> Array:
    wait, run = wait.astype(jnp.float32), run.astype(jnp.float32)
    return jnp.maximum(1, (wait + run) / jnp.maximum(run, SHORTEST_COUNTED_RUN))


def admit(pool: Pool, job: Jobs, do: Array) -> Pool:
    """Put an arriving job at the end of the queue."""
    here = do & (jnp.arange(pool.queue.size.size) == pool.queued)
    return pool._replace(
        now=jnp.where(do, jnp.maximum(pool.now, job.submit), pool.now),
        arrived=pool.arrived + do,
        queue=jax.tree.map(lambda new, old: jnp.where(here, new, old), job, pool.queue),
        queued=pool.queued + do,
    )


def release(pool: Pool, do: Array) -> Pool:
    """Let the next job to finish do so."""
    running = pool.running
    relieved = jnp.where(running.due < running.due[0], running.held[0], 0)
    running = running._replace(held_later=running.held_later - relieved)
    rest = jax.tree.map(_shift_up, running, _blank(running.number is not None))
    return pool._replace(
        now=jnp.where(do, running.finish[0], pool.now),
        free=pool.free + do * running.held[0],
        running=jax.tree.map(lambda new, old: jnp.where(do, new, old), rest, pool.running),
    )


def start(pool: Pool, slot: Array, job: Jobs, held: Array, do: Array, ties_by_due: bool) -> Pool:
    """Move `job`, which is in that slot of the queue, to the running jobs.

    Jobs that finish in one second do so in the order that they started, or that they were due.
    """
    queue = jax.tree.map(
        lambda *column: removed(column[0], slot, column[1], do), pool.queue, _NO_JOB
    )
    old, due = pool.running, after(pool.now, job.estimate)
    number = None if old.number is None else job.number
    new = Running(after(pool.now, job.run), due, held, _held_after(old, due), number)
    old = old._replace(held_later=old.held_later + jnp.where(do & (old.due < due), held, 0))
    later = (old.finish > new.finish) | (ties_by_due & (old.finish == new.finish) & (old.due > due))
    moves, follows = do & later, _shift_down(later)
    running = jax.tree.map(
        lambda x, column: jnp.where(moves, jnp.where(follows, _shift_down(column), x), column),
        *(new, old),
    )
    return pool._replace(
        free=pool.free - do * held, queue=queue, queued=pool.queued - do, running=running
    )


def removed(column: Array, slot: Array, blank: int, do: Array) -> Array:
    """A column of the queue, closed up over this slot."""
    return jnp.where(do & (jnp.arange(column.size) >= slot), _shift_up(column, blank), column)


def reserve(pool: Pool, processors: int, needed: Array) -> tuple[Array, Array]:
    """The shadow time, when estimates say that `needed` will be free, and what is spare then."""
    running = pool.running
    enough = processors - running.held_later >= needed
    shadow = jnp.maximum(pool.now, jnp.min(jnp.where(enough, running.due, NEVER)))
    return shadow, processors - _held_after(running, shadow) - needed


def _held_after(running: Running, time: Array) -> Array:
    return jnp.sum(running.held * (running.due > time), dtype=jnp.int32)


def _shift_up(column: Array, blank: int) -> Array:
    return jnp.concatenate([column[1:], jnp.full(1, blank, column.dtype)])


def _shift_down(column: Array) -> Array:
    return jnp.concatenate([jnp.zeros(1, column.dtype), column[:-1]])
