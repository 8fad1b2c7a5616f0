"""The DeepRM benchmark (Mao, Alizadeh, Menache and Kandula, HotNets 2016)."""

from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl.core import spaces, trees
from jaxrl.core.env import Env, Step
from jaxrl.core.errors import UsageError
from jaxrl.core.masked import masked_mean
from jaxrl.core.settings import Count, Range, Scalar, Whole
from jaxrl.core.struct import PyTree
from jaxrl.envs.cluster.deeprm import picture, views
from jaxrl.envs.cluster.deeprm.state import (
    LARGEST_DEMAND,
    LONGEST_JOB,
    NONE,
    RESOURCES,
    DeepRMState,
    Jobs,
    urgency,
)

# The units × ticks that an average job takes of each resource: E[length] × E[demand].
_MEAN_WORK = 4.1 * 4.5


class DeepRM(Env):
    """One pool of two resources, a few visible job slots and a first-in-first-out backlog.

    Action `i < slots` books that slot's job at the earliest time it fits within the horizon, and
    takes no time. Action `slots`, like any action that the mask rules out, advances one tick and
    pays `-Σ 1/length` over the jobs in the system, so an episode returns minus their total
    slowdown. It ends when the arrivals have stopped and every job is done.

    Attributes:
        load: work that arrives per tick, as a share of 10 units. A job arrives in each tick with
            probability `load / 1.845`, whatever the capacity.
        ticks: how long arrivals last.
        step_limit: where an episode is truncated; by default 8 × ticks.
    """

    load: Annotated[Scalar, Range(0, 1.9, open_low=True)] = 0.7
    capacity: Annotated[int, Range(LARGEST_DEMAND)] = 10
    slots: Count = 10
    horizon: Annotated[int, Range(LONGEST_JOB + 1)] = 20
    backlog: Whole = 60
    ticks: Count = 50
    observation: Literal["compact", "image"] = "compact"
    step_limit: Count | None = None

    @property
    def max_steps(self) -> int:
        return self.step_limit or max(8 * self.ticks, 100)

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Discrete(self.slots + 1)

    @property
    def observation_space(self) -> spaces.Space:
        mask = spaces.Box(0, 1, (self.slots + 1,), bool)
        shapes = views.shapes(self)
        return spaces.Dict({k: spaces.Box(0, 1, v) for k, v in shapes.items()}, action_mask=mask)

    def reset(self, key: Array) -> tuple[DeepRMState, PyTree]:
        return self._begin(self.draw_jobs(key))

    def reset_to(
        self, arrival: ArrayLike, length: ArrayLike, demand: ArrayLike
    ) -> tuple[DeepRMState, PyTree]:
        """Start an episode with given jobs: `[n]` distinct arrival ticks, `[n]` and `[n, 2]`."""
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

    def draw_jobs(self, key: Array) -> Jobs:
        """Four in five last 1 to 3 ticks, the rest 10 to 15; each needs much of one resource."""
        arrives, is_long, length, dominant, large, small = jax.random.uniform(
            key, (6, self.ticks), jnp.float32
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
        books = chosen.any()
        state = trees.where(books, self._book(state, chosen), self._advance(state))
        state = state._replace(offsets=self._offsets(state), steps=state.steps + 1)

        length, arrival = state.jobs.length, self._arrival
        finish = jnp.where(state.start == NONE, jnp.iinfo(jnp.int32).max, state.start + length)
        unfinished = (length > 0) & ~state.dropped & (state.tick < finish)
        cost = jnp.sum(jnp.where(unfinished & (arrival <= state.tick), urgency(length), 0))
        terminated = (state.tick >= self.ticks) & ~unfinished.any()
        return state, Step(
            obs=self._observe(state),
            reward=jnp.where(books, 0, -cost),
            terminated=terminated,
            truncated=(state.steps >= self.max_steps) & ~terminated,
            info=self._figures(state),
            duration=jnp.where(books, 0, 1),
        )

    def render(self, state: DeepRMState) -> np.ndarray:
        """`[height, width, 3]` a picture of the pool and the slots."""
        return picture.render(self, state)

    @property
    def _arrival(self) -> Array:
        return jnp.arange(1, self.ticks + 1, dtype=jnp.int32)

    def _begin(self, jobs: Jobs) -> tuple[DeepRMState, PyTree]:
        nobody, no_slots = jnp.zeros(self.ticks, bool), jnp.full(self.slots, NONE, jnp.int32)
        state = DeepRMState(
            jobs=jobs,
            start=jnp.full(self.ticks, NONE, jnp.int32),
            dropped=nobody,
            in_backlog=nobody,
            slots=no_slots,
            free=jnp.full((self.horizon, RESOURCES), self.capacity, jnp.int32),
            offsets=no_slots,
            tick=jnp.zeros((), jnp.int32),
            steps=jnp.zeros((), jnp.int32),
        )
        return state, self._observe(state)

    def _observe(self, state: DeepRMState) -> PyTree:
        view = views.image if self.observation == "image" else views.compact
        return view(self, state) | {"action_mask": jnp.append(state.offsets != NONE, True)}

    def _offsets(self, state: DeepRMState) -> Array:
        length, demand = state.waiting
        rows = jnp.arange(self.horizon, dtype=jnp.int32)
        blocked = jnp.any(demand[:, None] > state.free, axis=-1)
        # The original never books the horizon's last row.
        next_blocked = jax.lax.cummin(jnp.where(blocked, rows, self.horizon - 1), 1, reverse=True)
        fits = (next_blocked - rows >= length[:, None]) & (length[:, None] > 0)
        return jnp.where(fits.any(1), fits.argmax(1), NONE).astype(jnp.int32)

    def _book(self, state: DeepRMState, chosen: Array) -> DeepRMState:
        slot = chosen.argmax()
        job, offset = state.slots[slot], state.offsets[slot]
        rows, ids = jnp.arange(self.horizon), jnp.arange(self.ticks)
        covered = (rows >= offset) & (rows < offset + state.jobs.length[job])
        # Jobs are numbered in order of arrival, so the backlog's head is its lowest number.
        head = jnp.where(state.in_backlog.any(), state.in_backlog.argmax(), NONE).astype(jnp.int32)
        return state._replace(
            start=jnp.where(ids == job, state.tick + offset, state.start),
            in_backlog=state.in_backlog & (ids != head),
            slots=jnp.where(chosen, head, state.slots),
            free=state.free - covered[:, None] * state.jobs.demand[job],
        )

    def _advance(self, state: DeepRMState) -> DeepRMState:
        arriving = (self._arrival == state.tick + 1) & (state.jobs.length > 0)
        empty = state.slots == NONE
        takes = empty & (jnp.arange(self.slots) == empty.argmax()) & arriving.any()
        overflow, backlog_full = arriving & ~empty.any(), state.in_backlog.sum() >= self.backlog
        return state._replace(
            dropped=state.dropped | (overflow & backlog_full),
            in_backlog=state.in_backlog | (overflow & ~backlog_full),
            slots=jnp.where(takes, state.tick, state.slots),
            free=jnp.concatenate([state.free[1:], jnp.full_like(state.free[:1], self.capacity)]),
            tick=state.tick + 1,
        )

    def _figures(self, state: DeepRMState) -> dict[str, Array]:
        """Over the jobs that have arrived. One that was never booked counts as starting now."""
        length, arrival = state.jobs.length, self._arrival
        arrived = (length > 0) & (arrival <= state.tick)
        wait = jnp.where(state.start == NONE, state.tick, state.start) - arrival
        unfinished = (state.start == NONE) | (state.start + length > state.tick)
        return {
            "slowdown": 1 + masked_mean(wait * urgency(length), arrived),
            "wait": masked_mean(wait.astype(jnp.float32), arrived),
            "dropped": jnp.sum(state.dropped),
            "unfinished": jnp.sum(arrived & unfinished & ~state.dropped),
        }
