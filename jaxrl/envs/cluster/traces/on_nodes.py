"""The standard protocol on nodes, where each partition's queue is backfilled by itself."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import PyTree
from jaxrl.core.loops import any_in_batch
from jaxrl.envs.cluster import nodes as model
from jaxrl.envs.cluster.traces import pool as pools, timeline
from jaxrl.envs.cluster.traces.pool import NEVER, Jobs
from jaxrl.envs.cluster.traces.protocols import Standard, in_slot
from jaxrl.envs.cluster.traces.sites.requests import Layout, Request
from jaxrl.envs.cluster.traces.state import NodeState, ReplayState
from jaxrl.envs.cluster.traces.timeline import Holdings, Reservations

_PAIRS_AT_ONCE = 2**13  # of jobs and nodes


@dataclasses.dataclass(frozen=True)
class OnNodes(Standard):
    """At each event, jobs are picked for as long as one of those left might start.

    A pick that cannot start gets a reservation, which lasts until the next event. Without
    backfilling, it closes its partition's nodes instead.
    """

    layout: Layout

    def empty(self, slots: int, node_slots: int, record: bool) -> NodeState:
        capacity, (partitions, width) = jnp.asarray(self.layout.capacity), self.layout.members.shape
        rows = {"easy": self.layout.overlap, "conservative": min(node_slots, slots)}
        return NodeState(
            running=Holdings.empty(capacity, min(node_slots, self.layout.most_cpus)),
            reserved=Reservations.empty(capacity, rows.get(self.backfill, 0)),
            closed=jnp.zeros(width, bool),
            blocked=jnp.zeros(partitions, bool),
            passed=jnp.zeros(slots, bool),
            startable=jnp.zeros(slots, bool),
            filled=jnp.int32(0),
            first_nodes=jnp.zeros(self.window, jnp.int32) if record else None,
        )

    def legal(self, state: ReplayState) -> Array:
        own, queue = _own(state), state.pool.queue
        partition = self._request(state, queue.number).partition
        legal = own.startable
        if self.backfill != "greedy":
            legal |= (queue.size > 0) & ~own.passed & ~own.blocked[partition]
        if len(own.blocked) == 1:
            return legal
        tier = legal * jnp.asarray(self.layout.tiers)[partition]
        return legal & (tier == tier.max())

    def fitting(self, state: ReplayState) -> Array:
        return _own(state).startable

    def pick(self, state: ReplayState, slot: Array) -> ReplayState:
        job, own = in_slot(state, slot), _own(state)
        request = self._request(state, job.number)
        room = self._room_now(state, len(own.reserved.begin))(job)
        starts = (job.size > 0) & (room.sum() >= request.parts) & ~state.pool.running_is_full
        own = _if(starts, functools.partial(self._placed, state, slot, room, starts), own)
        if self.backfill != "greedy":
            waits = (job.size > 0) & ~starts
            own = _if(waits, functools.partial(self._passed, state, slot, waits), own)
        state = state._replace(nodes=own, head=jnp.where(starts, state.head, slot))
        return self._surveyed(self._start(state, slot, starts))

    def _placed(
        self, state: ReplayState, slot: Array, room: Array, do: Array, own: NodeState
    ) -> NodeState:
        job = in_slot(state, slot)
        request = self._request(state, job.number)
        parts, due = (
            model.first_fit(room, do * request.parts),
            pools.after(state.pool.now, job.estimate),
        )
        running = own.running.with_job(job.number, self.layout.need(request), parts, due)
        filled = jnp.any((parts > 0) & running.is_full & (running.free[model.CPU] > 0))
        firsts = own.first_nodes
        if firsts is not None:
            at = jnp.where(do, job.number, firsts.size)
            firsts = firsts.at[at].set(model.lowest(parts > 0), mode="drop")
        return own._replace(
            running=running,
            passed=pools.removed(own.passed, slot, False, do),
            filled=own.filled + (filled & (len(running.job) < self.window)),
            first_nodes=firsts,
        )

    def _passed(self, state: ReplayState, slot: Array, do: Array, own: NodeState) -> NodeState:
        job = in_slot(state, slot)
        request = self._request(state, job.number)
        own = own._replace(passed=own.passed | (do & (jnp.arange(len(own.passed)) == slot)))
        if self.backfill != "conservative":
            here = jnp.arange(len(own.blocked)) == request.partition
            own = own._replace(blocked=own.blocked | (do & here))
        if self.backfill == "none":
            members = jnp.asarray(self.layout.members)[request.partition]
            return own._replace(closed=own.closed | (do & members))
        room_in, wanted = functools.partial(self._room, request), do * request.parts
        begin, room = timeline.earliest(
            own.running, own.reserved, room_in, wanted, job.estimate, state.pool.now
        )
        parts = model.first_fit(room, wanted)
        # With no row left for the reservation, closing the node keeps it all the same.
        lost = (parts > 0) & (own.reserved.begin[-1] != NEVER)
        span = begin, pools.after(begin, job.estimate)
        return own._replace(
            reserved=own.reserved.with_job(self.layout.need(request), parts, *span),
            closed=own.closed | lost,
            filled=own.filled + (lost.any() & (self.backfill == "conservative")),
        )

    def _startable(self, state: ReplayState) -> Array:
        return _own(state).startable

    def _proceed(self, state: ReplayState, do: Array) -> ReplayState:
        own, finishing = _own(state), state.pool.running
        state, queued = super()._proceed(state, do), state.pool.queued
        finishes, job = do & (state.pool.queued == queued), finishing.number[0]  # type: ignore[index]
        need = finishes * self.layout.need(self._request(state, job))

        def released(running: Holdings) -> Holdings:
            return running.without(jnp.where(finishes, job, NEVER), need, finishing.due[0])

        own = own._replace(
            running=_if(finishes, released, own.running),
            reserved=own.reserved.cleared_if(do),
            **{name: getattr(own, name) & ~do for name in ("closed", "blocked", "passed")},
        )
        return self._surveyed(state._replace(nodes=own))

    def _surveyed(self, state: ReplayState) -> ReplayState:
        """Find the jobs that might start, which only a node's later reservations could prevent."""
        own, pool = _own(state), state.pool
        slots, room_now = len(own.passed), self._room_now(state, self.layout.overlap)
        width = min(max(_PAIRS_AT_ONCE // len(own.closed), 1), slots)

        def fitting(jobs: Jobs) -> Array:
            return jax.vmap(room_now)(jobs).sum(1) >= self._request(state, jobs.number).parts

        def block(sofar: tuple[Array, Array]) -> tuple[Array, Array]:
            first, found = sofar
            jobs = Jobs(*(jax.lax.dynamic_slice_in_dim(x, first, width) for x in pool.queue))
            return first + width, jax.lax.dynamic_update_slice(found, fitting(jobs), (first,))

        is_due = (self._next_event(state) > pool.now) & ~pool.running_is_full
        nothing = jnp.int32(0), jnp.zeros(slots, bool)
        _, found = jax.lax.while_loop(
            lambda x: any_in_batch(is_due & (x[0] < pool.queued)), block, nothing
        )
        startable = found & is_due & (pool.queue.size > 0) & ~own.passed
        return state._replace(nodes=own._replace(startable=startable))

    def _room_now(self, state: ReplayState, reservations: int) -> Callable[[Jobs], Array]:
        """Each node's room for a job that starts now, and respects its first reservations."""
        own = _own(state)
        begins = own.reserved.begin[:reservations]
        spare = timeline.spare(own.running, own.reserved, begins) if len(begins) else begins
        free = jnp.where(own.closed | own.running.is_full, 0, own.running.free)

        def room(job: Jobs) -> Array:
            due = pools.after(state.pool.now, job.estimate)
            usable = timeline.usable_until(free, begins, spare, due)
            return self._room(self._request(state, job.number), usable)

        return room

    def _room(self, request: Request, free: Array) -> Array:
        spreads = request.spreads > 0 if self.layout.spreads else None
        room = model.room(self.layout.need(request), free, spreads)
        return room * jnp.asarray(self.layout.allowed)[request.group]

    def _request(self, state: ReplayState, number: Array) -> Request:
        return self.layout.request(state.first + number)


def _own(state: ReplayState) -> NodeState:
    assert state.nodes is not None
    return state.nodes


def _if(do: Array, change: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """Skip a change that does nothing unless `do`. Unlike a branch, a loop works in place."""
    return jax.lax.fori_loop(0, any_in_batch(do).astype(jnp.int32), lambda _, x: change(x), state)
