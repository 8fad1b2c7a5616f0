"""The core of the three models: placing, ticking, rewards and figures."""

import dataclasses
import math
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import PyTree, Step, spaces, trees
from jaxrl.core.env import FOR_HEURISTICS
from jaxrl.core.settings import Count, NonNegative, Range, Scalar, is_traced
from jaxrl.core.struct import derived
from jaxrl.envs.cluster.ledger import Ledger
from jaxrl.envs.cluster.machines import costs, fitting, picture
from jaxrl.envs.cluster.machines.actions import Flat, TwoStep
from jaxrl.envs.cluster.machines.dilation import Dilation
from jaxrl.envs.cluster.machines.state import NONE, ClusterState, Move
from jaxrl.envs.cluster.machines.views import Views
from jaxrl.envs.cluster.machines.workloads import Workload
from jaxrl.envs.cluster.schedule import Schedule
from jaxrl.errors import UsageError

Reward = Literal["slowdown", "waiting", "completion", "utilisation", "placement"]


def _ample_steps(env: "Cluster") -> int | None:
    """Enough to run the jobs one after another with as many steps to spare."""
    if env.arrival_rate is not None:
        return None
    per_job = env.ticks_ahead + env.controls.steps_per_placement
    return 2 * env.n_jobs * per_job + env.arrival_ticks


class Cluster(Workload):
    """Jobs that are placed on machines, one action at a time.

    A placement takes no time, and one that is not legal changes nothing. An episode ends when every
    job has completed.

    Attributes:
        reward: what each tick is charged for.
        drop_penalty: the cost of a job that a stream drops.
        observation: `compact` has a row of features for each action; `original` is
            server-simulator's.
        two_step: choose the job, then the machine.
        kernel: choose the machine by zooming into blocks of this shape (dilation).
        pool: how a block's machines are pooled into one cell.
        fill: the value that the grid of machines is padded with.
        zoom_out: offer an action that zooms out.
        max_steps: where an episode is truncated; by default after twice the steps that the jobs
            take one by one, or never on a stream.
        capacity: one number, `[machines]` or `[machines, resources]`.
        arrival_rate: mean arrivals per tick of an endless stream, which holds `n_jobs` at once.
        workload: `original` clips arrivals to the look-ahead and keeps its narrower demands.
        n_machines: the number of machines.
        n_jobs: the number of jobs.
        offline: all jobs arrive at tick 0.
        poisson_lambda: otherwise, the mean of the Poisson distribution of their arrival ticks.
        usage: `[jobs, ...]` jobs of your own. The sizes then follow from its shape.
        arrival: `[jobs]` their arrival ticks.
        n_resources: the number of resources on a machine.
        n_resources_unit: the cells in each resource.
        n_ticks: how far a machine looks ahead. No drawn job lasts longer.
    """

    reward: Reward = "slowdown"
    drop_penalty: NonNegative = 50.0
    observation: Literal["compact", "original"] = "compact"
    two_step: bool = False
    kernel: tuple[Annotated[int, Range(2)], ...] | None = None
    pool: Literal["mean", "max", "min"] | None = None
    fill: Scalar = 0.0
    zoom_out: bool = True
    max_steps: Count | None = derived(_ample_steps)
    arrival_ticks: int = dataclasses.field(init=False)  # the allowance in max_steps for arrivals

    def __post_init__(self) -> None:
        super().__post_init__()
        dilated = self.kernel is not None or self.pool is not None
        if dilated and (len(self.kernel or ()) != 2 or not self.pool or self.two_step):
            raise UsageError(
                "Dilation needs kernel=[kx,ky], pool=mean, max or min, and no two_step."
            )
        latest = self.poisson_lambda if self.arrival is None else self.arrival
        allowance = 0 if is_traced(latest) else 2 * float(np.max(latest))
        vars(self)["arrival_ticks"] = 100 * (1 + math.floor(min(allowance, 2**30) / 100))

    @property
    def controls(self) -> Flat:
        sizes = self.n_machines, self.n_jobs
        if self.kernel:
            return Dilation(*sizes, self.kernel, str(self.pool), self.fill, self.zoom_out)
        return TwoStep(*sizes, self.legal_placements) if self.two_step else Flat(*sizes)

    @property
    def _views(self) -> Views:
        return Views(self.controls, self.shape, self.dtype, self.kernel, self.shows_arrivals)

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Discrete(self.controls.size)

    @property
    def observation_space(self) -> spaces.Space:
        entries = self._views.original_spaces()
        if self.observation == "compact":
            entries = self._views.compact_spaces() | {FOR_HEURISTICS: spaces.Dict(entries)}
        return spaces.Dict(entries, action_mask=spaces.Box(0, 1, (self.controls.size,), bool))

    def legal_placements(self, state: ClusterState) -> Array:
        """`[M, J]` the job is pending and fits."""
        if state.outlook is None:
            return self._fits(state.jobs.usage, state.free, self.machine_capacity()) & state.pending
        return fitting.legal(state.outlook)

    def reset(self, key: Array) -> tuple[ClusterState, PyTree]:
        jobs, capacity = self.episode_jobs(key), self.machine_capacity()
        free = jnp.repeat(capacity[:, None], self.ticks_ahead, axis=1)
        nowhere, zero = jnp.full(self.n_jobs, NONE, jnp.int32), jnp.int32(0)
        cursor = self.controls.first_cursor()
        state = ClusterState(
            free, jobs, nowhere, nowhere, zero, zero, zero, cursor, None, Ledger.empty(), None
        )
        if self.arrival_rate is None:
            outlook = fitting.first_outlook(jobs.usage, free)
            state = state._replace(outlook=outlook, shown_usage=self.unpack(jobs.usage))
        else:  # every row starts as a completed job of no size
            jobs, start = jax.tree.map(jnp.zeros_like, (jobs, nowhere))
            state = state._replace(jobs=jobs, start=start, stream=jax.random.key_data(key))
        state = _with_legal_marked(self._with_arrivals(state))
        return state, self._observe(state)

    def step(self, key: Array, state: ClusterState, action: Array) -> tuple[ClusterState, Step]:
        move = self.controls.decode(state, jnp.asarray(action, jnp.int32))
        placed, accepted = self._place(state, move)
        after = _with_legal_marked(trees.where(move.ticks, self._tick(state), placed))
        stalled = jnp.where(accepted, 0, state.stalled + ~move.ticks)
        after = after._replace(cursor=move.cursor, steps=state.steps + 1, stalled=stalled)
        unfinished = jnp.sum(~after.completed)
        terminated = (unfinished == 0) & (self.arrival_rate is None)
        cut = after.steps >= self.max_steps if self.max_steps else jnp.bool_(False)
        reward = accepted if self.reward == "placement" else -self._cost(state, after)
        return after, Step(
            obs=self._observe(after),
            reward=jnp.asarray(reward, jnp.float32),
            terminated=terminated,
            truncated=cut & ~terminated,
            info=costs.final_ledger(after).figures(unfinished),
            duration=move.ticks.astype(jnp.float32),
        )

    def render(self, state: ClusterState) -> np.ndarray:
        """Draw the jobs and the machines.

        Args:
            state: the env's state.

        Returns:
            A `[height, width, 3]` RGB picture.
        """
        return picture.render(state, self.machine_capacity(), self.resources)

    def schedule(self, state: ClusterState) -> Schedule:
        """The jobs of an episode that is not endless."""
        usage, length, arrival = map(np.asarray, state.jobs)
        started = np.asarray(state.start) != NONE
        start = np.where(started, state.start, int(costs.latest_start(state)))
        share = usage.sum((0, 1)) / length / float(self.machine_capacity().sum())
        jobs = np.arange(self.n_jobs)
        return Schedule(jobs, arrival, start, length, share, started, np.asarray(state.machine))

    def _cost(self, state: ClusterState, after: ClusterState) -> Array:
        of_tick = costs.per_tick(self.reward, state, self.machine_capacity())
        of_tick += self.drop_penalty * (after.ledger.dropped - state.ledger.dropped)
        stalling = costs.of_stalling(after, self.controls.steps_per_placement)
        return jnp.where(after.tick > state.tick, of_tick, stalling)

    def _fits(self, usage: Array, free: Array, capacity: Array) -> Array:
        # A drawn job's usage never rises, so free amounts never fall, and the first tick decides.
        ticks = 1 if self.usage is None else self.ticks_ahead
        return fitting.fits(usage[:, :ticks], free[:, :ticks], capacity)

    def _place(self, state: ClusterState, move: Move) -> tuple[ClusterState, Array]:
        job = jnp.arange(self.n_jobs) == move.job
        machine = jnp.arange(self.n_machines) == move.machine
        usage = state.jobs.usage.at[..., move.job].get(mode="clip")
        free = state.free.at[..., move.machine].get(mode="clip")
        capacity = self.machine_capacity().at[:, move.machine].get(mode="clip")
        accepted = move.places & jnp.any(job & state.pending)
        accepted &= self._fits(usage[..., None], free[..., None], capacity[:, None])[0, 0]
        job, machine, free = job & accepted, machine & accepted, fitting.take(free, usage)
        if state.outlook is not None:
            row = fitting.outlook_row(state.jobs.usage, free, capacity, state.outlook.dtype)
            state = state._replace(outlook=jnp.where(machine[:, None], row, state.outlook))
        return state._replace(
            free=jnp.where(machine, free[..., None], state.free),
            start=jnp.where(job, state.tick, state.start),
            machine=jnp.where(job, move.machine, state.machine),
        ), accepted

    def _tick(self, state: ClusterState) -> ClusterState:
        used, length = costs.used(state, self.machine_capacity()), state.jobs.length
        ledger = state.ledger.after_tick(state.tick, state.pending, state.running, length, used)
        if state.outlook is not None:
            state = state._replace(outlook=fitting.shifted_outlook(state.outlook, self.ticks_ahead))
        free = fitting.shift(state.free, self.machine_capacity())
        return self._with_arrivals(state._replace(free=free, tick=state.tick + 1, ledger=ledger))

    def _with_arrivals(self, state: ClusterState) -> ClusterState:
        if self.arrival_rate is not None:
            return self.with_stream_arrivals(state)
        arrived = jnp.sum(state.jobs.arrival <= state.tick, dtype=jnp.int32)
        return state._replace(ledger=state.ledger._replace(arrived=arrived))

    def _observe(self, state: ClusterState) -> PyTree:
        mask = self.controls.mask(state, self.legal_placements(state))
        entries: PyTree = self._views.original(state)
        if self.observation == "compact":
            entries = self._views.compact(state, mask) | {FOR_HEURISTICS: entries}
        return entries | {"action_mask": mask}


def _with_legal_marked(state: ClusterState) -> ClusterState:
    if state.outlook is None:
        return state
    return state._replace(outlook=fitting.marked_outlook(state.outlook, state.pending))
