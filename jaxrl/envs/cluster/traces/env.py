"""Windows of a job trace as an env."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import Env, PyTree, Step, spaces
from jaxrl.core.env import FOR_HEURISTICS
from jaxrl.core.settings import Count, NonNegative, Whole, is_traced
from jaxrl.envs.cluster.traces import details, picture, pool
from jaxrl.envs.cluster.traces.on_nodes import OnNodes
from jaxrl.envs.cluster.traces.protocols import Committed, Protocol, Standard
from jaxrl.envs.cluster.traces.sites.requests import Layout, Request
from jaxrl.envs.cluster.traces.state import NO_HEAD, ReplayState, Totals, figures
from jaxrl.envs.cluster.traces.trace import LATEST
from jaxrl.envs.cluster.traces.users import Users
from jaxrl.errors import UsageError

JOB_COLUMNS = ("present", "wait", "log_wait", "log_estimate", "size", "log_size", "fits", "urgency")
STATUS_ENTRIES = ("free", "backfilling")
IN_MEMORY = "<memory>"
_HOUR, _DAY = 3600, 86_400
Protocols = Literal["standard", "committed"]
Backfills = Literal["none", "easy", "conservative", "greedy"]
Resource = Literal["nodes", "gpus", "gpu_type", "memory", "partition"]
WEEK = 7 * _DAY


class TraceReplay(Env):
    """A window of consecutive jobs, on a cluster that starts empty. `trace_replay` builds one.

    An action is a slot of the queue, which is in submit order; one that the mask rules out stands
    for the oldest legal job. An episode ends when every job has started, and returns minus the
    mean bounded slowdown. `duration` is in hours.

    Attributes:
        processors: the cluster's size.
        protocol: as given to `trace_replay`.
        backfill: as given to `trace_replay`.
    """

    table: Array  # [jobs, 4] submit, run, size, estimate
    origin: int  # the log's own time at submit = 0
    node_size: int
    trace: str | None
    processors: Count
    start: Whole
    stop: Count | None
    count: Count | None
    protocol: Protocols
    backfill: Backfills
    slots: Count
    running_slots: Count | None
    worst_wait_weight: NonNegative
    jobs_checksum: str
    layout: Layout | None = None
    cluster: str | None = None
    add_nodes: str | None = None
    load_percent: Count = 100
    ignore: tuple[Resource, ...] = ()
    drop_misfits: bool = False
    node_slots: Count | None = None
    usage_half_life: Whole | None = None

    def __post_init__(self) -> None:
        if self.protocol == "committed" and (self.on_nodes or self.backfill == "greedy"):
            raise UsageError(
                "The committed protocol is for a pool of processors, with backfill none or easy."
            )
        if self.layout is None and (self.on_nodes or self.half_life is not None):
            raise UsageError("For nodes, users or conservative backfilling, use trace_replay.")
        jobs, usable = len(self.table), self.processors - self.processors % self.node_size
        if not is_traced(self.table) and (largest := np.max(self.table[:, 2])) > usable:
            raise UsageError(f"processors={self.processors} is too few for a job of {largest}.")
        if self.end > jobs:
            raise UsageError(f"stop={self.stop} is past the end: the trace has {jobs} usable jobs.")
        if self.start >= self.end:
            raise UsageError(
                f"The window is empty: start={self.start}, but the jobs end at {self.end}."
            )
        if self.window > self.end - self.start:
            raise UsageError(
                f"count={self.count} is more than the {self.end - self.start} jobs from "
                f"start={self.start} to the end at {self.end}."
            )

    @property
    def end(self) -> int:
        return self.stop or len(self.table)

    @property
    def window(self) -> int:
        """The jobs in an episode."""
        return self.count or self.end - self.start

    @property
    def most_running(self) -> int:
        return min(self.running_slots or self.processors, self.processors, self.window)

    @property
    def on_nodes(self) -> bool:
        """For conservative backfilling, a pool is one node."""
        return self.cluster is not None or self.backfill == "conservative"

    @property
    def half_life(self) -> int | None:
        """Of the users' usage; None if that is not kept."""
        return WEEK if self.usage_half_life is None and self.cluster else self.usage_half_life

    @property
    def max_steps(self) -> int:
        # Each job is picked once to start, and its arrival and finish may each block some picks.
        blocked = len(self._layout.partitions) if self.on_nodes else 1
        blocked = {"greedy": 0, "conservative": self.slots}.get(self.backfill, blocked)
        return self.window * (1 + 2 * blocked if self.protocol == "standard" else 1)

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Discrete(self.slots)

    @property
    def observation_space(self) -> spaces.Space:
        column = spaces.Box(0, LATEST, (self.slots,), jnp.int32)
        exact = dict.fromkeys(("submit", "wait", "estimate", "size", "held"), column)
        running = spaces.Box(0, LATEST, (self.most_running,), jnp.int32)
        exact |= dict.fromkeys(("due_in", "free_when_due"), running)
        exact |= {"free": spaces.Box(0, LATEST, (), jnp.int32), "origin": spaces.Box(0, np.inf, ())}
        if self.half_life is not None:
            exact |= details.observation_spaces(self._layout, self.slots)
        return spaces.Dict(
            {FOR_HEURISTICS: spaces.Dict(exact)},
            jobs=spaces.Box(-np.inf, np.inf, (self.slots, len(JOB_COLUMNS))),
            status=spaces.Box(0, 1, (len(STATUS_ENTRIES),)),
            action_mask=spaces.Box(0, 1, (self.slots,), bool),
        )

    def job(self, first: Array, number: Array) -> pool.Jobs:
        """A job of the window that begins at `first`."""
        return pool.Jobs(number, *jnp.asarray(self.table).at[first + number].get(mode="clip"))

    def reset(self, key: Array) -> tuple[ReplayState, PyTree]:
        return self.reset_at(jax.random.randint(key, (), self.start, self.end - self.window + 1))

    def reset_at(self, first: ArrayLike, *, record: bool = False) -> tuple[ReplayState, PyTree]:
        """Start the window at this position. With `record`, `state.starts` keeps every start."""
        state = self._rules.settle(self.empty_at(first, record))
        return state, self.observe(state)

    def empty_at(self, first: ArrayLike, record: bool) -> ReplayState:
        """The state before the window's first job arrives."""
        first, zero, rules = jnp.asarray(first, jnp.int32), jnp.int32(0), self._rules
        nodes, users = None, None if self.half_life is None else Users.new(self._layout.users)
        if isinstance(rules, OnNodes):
            rows = min(self.node_slots or max(self._layout.most_cpus, self.slots), self.window)
            nodes = rules.empty(self.slots, rows, record)
        sizes = self.processors, self.slots, self.most_running
        return ReplayState(
            first=first,
            pool=pool.empty(*sizes, self._began(first), nodes is not None or users is not None),
            head=jnp.int32(NO_HEAD),
            shadow=zero,
            extra=zero,
            totals=Totals.nothing(),
            queue_filled=zero,
            running_filled=zero,
            cost=jnp.float32(0),
            starts=jnp.full(self.window, -1, jnp.int32) if record else None,
            nodes=nodes,
            users=users,
        )

    def step(self, key: Array, state: ReplayState, action: Array) -> tuple[ReplayState, Step]:
        legal, slots = self._rules.legal(state), jnp.arange(self.slots, dtype=jnp.int32)
        preference = jnp.where(slots == action, -1, slots)
        best = jnp.min(jnp.where(legal, preference, self.slots - 1))
        slot = jnp.where(best < 0, action, best).astype(jnp.int32)
        after = self._rules.settle(self._rules.pick(state, slot))

        info = figures(after, self.window, self.processors, self._began(state.first))
        cost = info["slowdown"] * after.pool.arrived / self.window
        cost += self.worst_wait_weight * info["worst_wait"] / _HOUR
        return after._replace(cost=cost.astype(jnp.float32)), Step(
            obs=self.observe(after),
            reward=state.cost - cost,
            terminated=info["unfinished"] == 0,
            truncated=False,
            info=info,
            duration=(after.pool.now - state.pool.now) / _HOUR,
        )

    def render(self, state: ReplayState) -> np.ndarray:
        """`[height, width, 3]` a picture of the running jobs and the queue."""
        return picture.render(state, self.processors, self.table[state.first, 0])

    @property
    def _rules(self) -> Protocol:
        def request(position: Array) -> Request:
            return self._layout.request(position)

        sizes = self.window, self.processors, self.node_size
        shared = self.job, *sizes, self.backfill, request, self.half_life
        if self.on_nodes:
            return OnNodes(*shared, self._layout)
        return Standard(*shared) if self.protocol == "standard" else Committed(*shared)

    @property
    def _layout(self) -> Layout:
        assert self.layout is not None
        return self.layout

    def _began(self, first: Array) -> Array:
        return self.job(first, jnp.int32(0)).submit

    def observe(self, state: ReplayState) -> PyTree:
        queue, free = state.pool.queue, state.pool.free
        present = queue.size > 0
        wait = present * (state.pool.now - queue.submit)
        log_wait = jnp.log(wait.astype(jnp.float32) + pool.SHORTEST_COUNTED_RUN)
        log_estimate = jnp.log(jnp.maximum(queue.estimate, 1).astype(jnp.float32))
        columns: list[Any] = [
            1,
            wait / _DAY,
            (log_wait - math.log(_HOUR)) / 3,
            (log_estimate - math.log(_HOUR)) / 3,
            2 * queue.size / self.processors,
            jnp.log(jnp.maximum(queue.size, 1) / self.processors) / 2 + 1,
            self._rules.fitting(state),
            jnp.maximum(log_wait - log_estimate, 0) / 3,
        ]
        status = [free / self.processors, state.head != NO_HEAD]
        exact = {"submit": queue.submit, "estimate": queue.estimate, "size": queue.size}
        exact["held"], running = self._rules.held(queue.size), state.pool.running
        exact["due_in"] = jnp.clip(running.due - state.pool.now, 0, LATEST)
        exact["free_when_due"] = self.processors - running.held_later
        if state.users is not None:
            asked = self._layout.request(state.first + queue.number)
            exact |= details.observe(self._layout, asked, state.users, self._rules.fitting(state))
        return {
            "jobs": jnp.stack([present * x for x in columns], axis=1, dtype=jnp.float32),
            "status": jnp.stack(status, dtype=jnp.float32),
            "action_mask": self._rules.legal(state),
            FOR_HEURISTICS: exact
            | {"wait": wait, "free": free, "origin": jnp.float32(float(self.origin))},
        }
