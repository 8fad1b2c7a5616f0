"""The DeepRM benchmark (Mao, Alizadeh, Menache and Kandula, HotNets 2016)."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import Env, PyTree, Step, spaces, trees
from jaxrl.core.docstrings import plain_signature
from jaxrl.core.settings import Count, NonNegative, Range, Scalar, Whole
from jaxrl.core.struct import derived
from jaxrl.envs.cluster.deeprm import picture, views
from jaxrl.envs.cluster.deeprm.state import (
    LARGEST_DEMAND,
    LONGEST_JOB,
    NONE,
    RESOURCES,
    DeepRMState,
    Jobs,
)
from jaxrl.envs.cluster.ledger import Ledger, urgency
from jaxrl.envs.cluster.schedule import Schedule
from jaxrl.errors import UsageError

# The units × ticks that an average job takes of each resource: E[length] × E[demand].
_MEAN_WORK = 4.1 * 4.5


class DeepRM(Env):
    """The env `cluster/deeprm`: one pool of two resources (Mao et al. 2016).

    Action `i < slots` books that slot's job at the earliest time it fits within the horizon, and
    takes no time. Action `slots`, like any action that the mask rules out, advances one tick and
    pays `-Σ 1/length` over the jobs in the system, so an episode returns minus their total
    slowdown. It ends when the arrivals have stopped and every job is done.

    Attributes:
        load: work that arrives per tick, as a share of 10 units. A job arrives in each tick with
            probability `load / 1.845`, whatever the capacity.
        capacity: the units of each resource. The authors' code has 10, and the paper's text 20.
        slots: the number of visible jobs.
        horizon: how many ticks ahead a job may be booked.
        backlog: the number of hidden jobs, which wait first in, first out.
        ticks: how long arrivals last; None for an endless stream.
        observation: `compact` has a row for each slot, and `image` is the paper's picture.
        max_steps: where an episode is truncated; by default 8 × ticks, or never.
        drop_penalty: the cost of a job that finds the slots and the backlog full.
        book_ahead: if false, only a job that can start now is legal.
    """

    load: Annotated[Scalar, Range(0, 1.9, open_low=True)] = 0.7
    capacity: Annotated[int, Range(LARGEST_DEMAND)] = 10
    slots: Count = 10
    horizon: Annotated[int, Range(LONGEST_JOB + 1)] = 20
    backlog: Whole = 60
    ticks: Count | None = 50
    observation: Literal["compact", "image"] = "compact"
    max_steps: Count | None = derived(lambda env: env.ticks and max(8 * env.ticks, 100))
    drop_penalty: NonNegative = 0.0
    book_ahead: bool = True

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Discrete(self.slots + 1)

    @property
    def observation_space(self) -> spaces.Space:
        mask = spaces.Box(0, 1, (self.slots + 1,), bool)
        shapes = views.compact_shapes(self.horizon, self.slots)
        if self.observation == "image":
            shapes = {
                "image": views.image_shape(self.horizon, self.slots, self.capacity, self.backlog)
            }
        return spaces.Dict({k: spaces.Box(0, 1, v) for k, v in shapes.items()}, action_mask=mask)

    def reset(self, key: Array) -> tuple[DeepRMState, PyTree]:
        if self.ticks:
            return self._begin(self.draw_jobs(key, self.ticks))
        # Every job that is booked takes at least 6 of the units × ticks within the horizon.
        rows = self.slots + self.backlog + RESOURCES * self.capacity * self.horizon // 6 + 1
        return self._begin(jax.tree.map(jnp.zeros_like, self.draw_jobs(key, rows)), key)

    @plain_signature
    def reset_to(
        self, arrival: ArrayLike, length: ArrayLike, demand: ArrayLike
    ) -> tuple[DeepRMState, PyTree]:
        """Start an episode with given jobs.

        Args:
            arrival: `[n]` distinct arrival ticks, from 1.
            length: `[n]` the ticks that each job runs for.
            demand: `[n, 2]` the units that it needs of each resource.

        Returns:
            The state and the first observation.
        """
        if self.ticks is None:
            raise UsageError("An endless stream draws its own jobs. Set ticks to give yours.")
        arrival, length, demand = np.asarray(arrival), np.asarray(length), np.asarray(demand)
        if length.shape != arrival.shape or demand.shape != (arrival.size, RESOURCES):
            shapes = arrival.shape, length.shape, demand.shape
            raise UsageError(
                f"arrival, length and demand must be [n], [n] and [n, 2], not {shapes}."
            )
        for name, values, low, high in (
            ("arrival", arrival, 1, self.ticks),
            ("length", length, 1, LONGEST_JOB),
            ("demand", demand, 0, LARGEST_DEMAND),
        ):
            if (wrong := values[~np.isin(values, range(low, high + 1))]).size:
                raise UsageError(f"{name} {wrong[0]} must be a whole number from {low} to {high}.")
        if np.unique(arrival).size < arrival.size:
            raise UsageError("At most one job arrives in a tick, but two share an arrival.")
        row = arrival.astype(int) - 1
        jobs = Jobs(
            jnp.zeros(self.ticks, jnp.int32).at[row].set(length.astype(np.int32)),
            jnp.zeros((self.ticks, RESOURCES), jnp.int32).at[row].set(demand.astype(np.int32)),
        )
        return self._begin(jobs)

    def draw_jobs(self, key: Array, ticks: int) -> Jobs:
        """Four in five last 1 to 3 ticks, the rest 10 to 15; each needs much of one resource."""
        arrives, is_long, length, dominant, large, small = jax.random.uniform(
            key, (6, ticks), jnp.float32
        )

        def between(share: Array, low: int, high: int) -> Array:
            return low + (share * (high - low + 1)).astype(jnp.int32)

        length = jnp.where(is_long < 0.2, between(length, 10, LONGEST_JOB), between(length, 1, 3))
        is_dominant = between(dominant, 0, RESOURCES - 1)[:, None] == jnp.arange(RESOURCES)
        large, small = between(large, 5, LARGEST_DEMAND), between(small, 1, 2)
        jobs = Jobs(length, jnp.where(is_dominant, large[:, None], small[:, None]))
        none = jax.tree.map(jnp.zeros_like, jobs)
        return trees.where(arrives < self.load * 10 / _MEAN_WORK, jobs, none)

    def step(self, key: Array, state: DeepRMState, action: Array) -> tuple[DeepRMState, Step]:
        chosen = (jnp.arange(self.slots) == action) & (state.offsets != NONE)
        books, dropped = chosen.any(), state.ledger.dropped
        state = trees.where(books, self._book(state, chosen), self._advance(state))
        state = state._replace(offsets=self._offsets(state), steps=state.steps + 1)

        in_system = state.in_system
        cost = jnp.sum(in_system * urgency(state.jobs.length))
        cost += self.drop_penalty * (state.ledger.dropped - dropped)
        terminated = (
            (state.tick >= self.ticks) & ~in_system.any() if self.ticks else jnp.bool_(False)
        )
        cut = state.steps >= self.max_steps if self.max_steps else jnp.bool_(False)
        return state, Step(
            obs=self._observe(state),
            reward=jnp.where(books, 0, -cost),
            terminated=terminated,
            truncated=cut & ~terminated,
            info=state.ledger.figures(unfinished=in_system.sum()),
            duration=jnp.where(books, 0, 1),
        )

    def render(self, state: DeepRMState) -> np.ndarray:
        """Draw the pool and the slots.

        Args:
            state: the env's state.

        Returns:
            A `[height, width, 3]` RGB picture.
        """
        return picture.render(state, self.capacity)

    def schedule(self, state: DeepRMState) -> Schedule:
        """List the jobs of an episode that is not endless.

        Args:
            state: the env's last state.

        Returns:
            When each job arrived and started.
        """
        jobs = np.flatnonzero((state.jobs.length > 0) & (state.arrival <= state.tick))
        arrival, start, length, demand = (
            np.asarray(column)[jobs] for column in (state.arrival, state.start, *state.jobs)
        )
        started, share = start != NONE, demand.mean(1) / self.capacity
        end = min(int(state.tick), max(self.ticks or 0, int(state.ledger.makespan)))
        start = np.where(started, start, end)
        return Schedule(np.arange(len(jobs)), arrival, start, length, share, started)

    def _begin(self, jobs: Jobs, stream: Array | None = None) -> tuple[DeepRMState, PyTree]:
        rows, zero = len(jobs.length), jnp.int32(0)
        nobody, no_slots = jnp.zeros(rows, bool), jnp.full(self.slots, NONE, jnp.int32)
        state = DeepRMState(
            jobs=jobs,
            arrival=jnp.arange(1, rows + 1, dtype=jnp.int32),
            start=jnp.full(rows, NONE, jnp.int32),
            dropped=nobody,
            in_backlog=nobody,
            slots=no_slots,
            free=jnp.full((self.horizon, RESOURCES), self.capacity, jnp.int32),
            offsets=no_slots,
            tick=zero,
            steps=zero,
            last_arrival=zero,
            ledger=Ledger.empty(),
            stream=None if stream is None else jax.random.key_data(stream),
        )
        return state, self._observe(state)

    def _observe(self, state: DeepRMState) -> PyTree:
        sizes, is_image = (self.capacity, self.backlog), self.observation == "image"
        view = views.image(state, *sizes) if is_image else views.compact(state, *sizes, self.ticks)
        return view | {"action_mask": jnp.append(state.offsets != NONE, True)}

    def _offsets(self, state: DeepRMState) -> Array:
        length, demand = state.waiting
        rows = jnp.arange(self.horizon, dtype=jnp.int32)
        blocked = jnp.any(demand[:, None] > state.free, axis=-1)
        # The original never books the horizon's last row.
        next_blocked = jnp.where(blocked, rows, self.horizon - 1)
        if not self.book_ahead:
            return jnp.where((next_blocked.min(1) >= length) & (length > 0), 0, NONE).astype(
                jnp.int32
            )
        for reach in (1, 2, 4, 8):  # looks as far as the longest job, and is faster than cummin
            later = jnp.pad(
                next_blocked[:, reach:], [(0, 0), (0, reach)], constant_values=self.horizon - 1
            )
            next_blocked = jnp.minimum(next_blocked, later)
        fits = (next_blocked - rows >= length[:, None]) & (length[:, None] > 0)
        earliest = jnp.min(jnp.where(fits, rows, self.horizon), axis=1)
        return jnp.where(earliest < self.horizon, earliest, NONE)

    def _book(self, state: DeepRMState, chosen: Array) -> DeepRMState:
        slot = _first(chosen)
        job, offset = state.slots[slot], state.offsets[slot]
        rows, ids = jnp.arange(self.horizon), jnp.arange(len(state.start))
        covered = (rows >= offset) & (rows < offset + state.jobs.length[job])
        earliest = jnp.min(jnp.where(state.in_backlog, state.arrival, state.tick))
        head = state.in_backlog & (state.arrival == earliest)
        return state._replace(
            start=jnp.where(ids == job, state.tick + offset, state.start),
            in_backlog=state.in_backlog & ~head,
            slots=jnp.where(chosen, _first(head), state.slots),
            free=state.free - covered[:, None] * state.jobs.demand[job],
        )

    def _advance(self, state: DeepRMState) -> DeepRMState:
        running = state.in_system & (state.start != NONE) & (state.start <= state.tick)
        used = 1 - state.free[0].mean() / self.capacity
        ledger = state.ledger.after_tick(
            state.tick, state.in_system & ~running, running, state.jobs.length, used
        )
        state = self._with_next_job(state)._replace(tick=state.tick + 1)
        arriving = (state.arrival == state.tick) & (state.jobs.length > 0)
        empty, arrives = state.slots == NONE, arriving.any()
        takes = arrives & (jnp.arange(self.slots) == _first(empty))
        overflow, backlog_full = arriving & ~empty.any(), state.in_backlog.sum() >= self.backlog
        its_urgency = jnp.sum(arriving * urgency(state.jobs.length))
        return state._replace(
            dropped=state.dropped | (overflow & backlog_full),
            in_backlog=state.in_backlog | (overflow & ~backlog_full),
            slots=jnp.where(takes, _first(arriving), state.slots),
            free=jnp.concatenate([state.free[1:], jnp.full_like(state.free[:1], self.capacity)]),
            last_arrival=jnp.where(arrives, state.tick, state.last_arrival),
            ledger=ledger.after_arrivals(arrives, overflow.any() & backlog_full, its_urgency),
        )

    def _with_next_job(self, state: DeepRMState) -> DeepRMState:
        """On an endless stream, the next tick's job takes the row of one that has left."""
        if state.stream is None:
            return state
        job = self.draw_jobs(jax.random.fold_in(state.stream, state.tick), 1)
        row = jnp.arange(len(state.start)) == _first(~state.in_system)
        return state._replace(
            jobs=trees.where(row, job, state.jobs),
            arrival=jnp.where(row, state.tick + 1, state.arrival),
            start=jnp.where(row, NONE, state.start),
            dropped=state.dropped & ~row,
        )


def _first(flags: Array) -> Array:
    """The lowest index that is set, or NONE."""
    index = jnp.min(jnp.where(flags, jnp.arange(flags.size, dtype=jnp.int32), flags.size))
    return jnp.where(index == flags.size, NONE, index)
