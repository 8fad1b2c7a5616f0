"""The ways to run a queue. Each applies a pick, then runs on until another is needed."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.loops import any_in_batch
from jaxrl.envs.cluster.traces import pool as pools
from jaxrl.envs.cluster.traces.pool import NEVER, Jobs, Pool
from jaxrl.envs.cluster.traces.sites.requests import Request
from jaxrl.envs.cluster.traces.state import NO_HEAD, ReplayState


@dataclasses.dataclass(frozen=True)
class Protocol:
    job: Callable[[Array, Array], Jobs]  # from a window's position and a job's number in it
    window: int
    processors: int
    node_size: int
    backfill: str
    request: Callable[[Array], Request]  # from a job's position in the trace
    usage_half_life: int | None

    @property
    def backfills(self) -> bool:
        return self.backfill == "easy"

    def fitting(self, state: ReplayState) -> Array:
        """`[slots]` the jobs that there is room for."""
        return self.fits(state.pool, state.pool.queue.size)

    def legal(self, state: ReplayState) -> Array:
        """`[slots]` the jobs that may be picked."""
        return state.pool.queue.size > 0

    def pick(self, state: ReplayState, slot: Array) -> ReplayState:
        raise NotImplementedError

    def settle(self, state: ReplayState) -> ReplayState:
        """Run on until a pick is needed, or every job has started."""

        def busy(state: ReplayState) -> Array:
            return ~self._needs_pick(state) & (state.totals.jobs < self.window)

        def proceed(sofar: tuple[ReplayState, Array]) -> tuple[ReplayState, Array]:
            state = self._proceed(*sofar)
            return state, busy(state)

        return jax.lax.while_loop(lambda x: any_in_batch(x[1]), proceed, (state, busy(state)))[0]

    def held(self, size: Array) -> Array:
        """The processors that a job of this size takes."""
        return size

    def fits(self, pool: Pool, size: Array) -> Array:
        return (size > 0) & (self.held(size) <= pool.free) & ~pool.running_is_full

    def _needs_pick(self, state: ReplayState) -> Array:
        raise NotImplementedError

    def _proceed(self, state: ReplayState, do: Array) -> ReplayState:
        raise NotImplementedError

    def _arriving(self, state: ReplayState) -> Jobs:
        """The next job. A full queue holds it back, and its wait still counts."""
        pool = state.pool
        job = self.job(state.first, pool.arrived)
        comes = (pool.arrived < self.window) & ~pool.queue_is_full
        return job._replace(submit=jnp.where(comes, job.submit, NEVER))

    def _next_event(self, state: ReplayState) -> Array:
        return jnp.minimum(self._arriving(state).submit, state.pool.running.finish[0])

    def _consume_event(self, state: ReplayState, do: Array) -> ReplayState:
        job = self._arriving(state)
        arrives = job.submit <= state.pool.running.finish[0]
        pool = pools.admit(pools.release(state.pool, do & ~arrives), job, do & arrives)
        filled = do & arrives & pool.queue_is_full & (pool.arrived < self.window)
        if (users := state.users) is not None:
            number = state.pool.running.number[0]  # type: ignore[index]
            ended = self.job(state.first, number), self.request(state.first + number)
            users = users.after(pool.now - state.pool.now, self.usage_half_life or 0)
            users = users.finished(*ended, do & ~arrives)
        return state._replace(pool=pool, queue_filled=state.queue_filled + filled, users=users)

    def _start(self, state: ReplayState, slot: Array, do: Array) -> ReplayState:
        job, now = in_slot(state, slot), state.pool.now
        # The order within a second shows only in the committed protocol; this is RLScheduler's.
        ties_by_due = isinstance(self, Committed) and self.backfills
        pool = pools.start(state.pool, slot, job, self.held(job.size), do, ties_by_due)
        totals, starts = state.totals.add(job, now, do), state.starts
        filled = do & pool.running_is_full & (pool.free > 0) & (totals.jobs < self.window)
        if starts is not None:
            starts = starts.at[jnp.where(do, job.number, starts.size)].set(now, mode="drop")
        if state.users is not None:
            request = self.request(state.first + job.number)
            state = state._replace(users=state.users.started(request, do))
        return state._replace(
            pool=pool, totals=totals, starts=starts, running_filled=state.running_filled + filled
        )


class Standard(Protocol):
    """At each event time, start picks until one does not fit; with EASY, then pick backfills."""

    def legal(self, state: ReplayState) -> Array:
        if self.backfill == "greedy":  # a job that does not fit is never picked
            return self._startable(state)
        return jnp.where(state.head == NO_HEAD, super().legal(state), self._startable(state))

    def pick(self, state: ReplayState, slot: Array) -> ReplayState:
        job = in_slot(state, slot)
        starts = self.fits(state.pool, job.size)
        if self.backfills:
            outlasts = job.estimate > state.shadow - state.pool.now
            backfilled = state.shadow, state.extra - outlasts * job.size
            reserved = pools.reserve(state.pool, self.processors, job.size)
            shadow, extra = jnp.where(starts, jnp.stack(backfilled), jnp.stack(reserved))
            state = state._replace(shadow=shadow, extra=extra)
        return self._start(state._replace(head=jnp.where(starts, state.head, slot)), slot, starts)

    def _startable(self, state: ReplayState) -> Array:
        pool, queue = state.pool, state.pool.queue
        allowed = state.head == NO_HEAD
        if self.backfills:
            allowed |= (queue.estimate <= state.shadow - pool.now) | (queue.size <= state.extra)
        return self.fits(pool, queue.size) & allowed

    def _needs_pick(self, state: ReplayState) -> Array:
        # Where no job can start, every pick leads to the same next event.
        return (self._next_event(state) > state.pool.now) & self._startable(state).any()

    def _proceed(self, state: ReplayState, do: Array) -> ReplayState:
        return self._consume_event(state._replace(head=jnp.where(do, NO_HEAD, state.head)), do)


class Committed(Protocol):
    """RLScheduler's: the pick starts next, however long it must wait and whatever arrives."""

    def held(self, size: Array) -> Array:
        return -(-size // self.node_size) * self.node_size

    def pick(self, state: ReplayState, slot: Array) -> ReplayState:
        size = in_slot(state, slot).size
        if self.backfills:
            shadow, _ = pools.reserve(state.pool, self.processors, self.held(size))
            state = state._replace(shadow=shadow)
        starts = self.fits(state.pool, size)
        return self._start(state._replace(head=jnp.where(starts, NO_HEAD, slot)), slot, starts)

    def _needs_pick(self, state: ReplayState) -> Array:
        held_back = self._next_event(state) < state.pool.now
        return (state.head == NO_HEAD) & (state.pool.queued > 0) & ~held_back

    def _proceed(self, state: ReplayState, do: Array) -> ReplayState:
        pool, queue, head = state.pool, state.pool.queue, state.head
        waiting, slots = do & (head != NO_HEAD), jnp.arange(queue.size.size, dtype=jnp.int32)
        head_starts = waiting & self.fits(pool, queue.size[head])
        slot, starts = head, head_starts
        if self.backfills:
            eligible = self.fits(pool, queue.size) & (queue.estimate < state.shadow - pool.now)
            slot = jnp.where(head_starts, head, jnp.min(jnp.where(eligible, slots, slots.size)))
            starts = waiting & (slot < slots.size)
        head = jnp.where(head_starts, NO_HEAD, head - (starts & (slot < head)))
        state = self._start(state._replace(head=head), slot, starts)
        return self._consume_event(state, do & ~starts)


def in_slot(state: ReplayState, slot: Array) -> Jobs:
    return jax.tree.map(lambda column: column.at[slot].get(mode="clip"), state.pool.queue)
