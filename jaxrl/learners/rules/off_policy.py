"""The off-policy update: store a trajectory in the replay buffer, and learn from draws of that."""

import dataclasses
import fractions
import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import MetricSums, PyTree, Trajectory, loops, trees
from jaxrl.core.devices import sharding, tuning
from jaxrl.core.devices.packing import Packed
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.keys import derive, derive_several
from jaxrl.core.settings import Range, Scalar, is_traced
from jaxrl.core.stepping.simulator import is_external
from jaxrl.core.trajectory import cut_at_restarts
from jaxrl.data.replay import Priorities, Prioritized, Replay
from jaxrl.errors import UsageError
from jaxrl.learners.collectors.simulator import continuing_episodes
from jaxrl.learners.learner import Collector, Learner, UpdateRule
from jaxrl.learners.networks import adapt_stats, bind
from jaxrl.learners.state import LearnerState, NetworkStates, initial_carries, is_recurrent
from jaxrl.objectives import Batch

_STORED = (
    *("obs", "action", "reward", "next_obs"),
    *("terminated", "truncated", "duration", "first", "info"),
)
_LONGEST_ODD_ROLLOUT = 100
_USUAL_BURN_IN, _USUAL_SEQUENCE = 8, 16

UpdateRate = Annotated[float, Range(0, open_low=True)]
BufferSize = Annotated[int, Range(1, 2**30)]


class ReplayBuffer(NamedTuple):
    ring: Packed
    priorities: Priorities | None


class _Learned(NamedTuple):
    networks: NetworkStates
    objective: tuple[PyTree, ...]
    priorities: Priorities | None


@shares_arguments(Learner)
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class OffPolicy(Learner):
    """Learns from a replay buffer. A minibatch is `batch_size` sequences of consecutive steps.

    A sequence has `burn_in` steps, then `sequence_length` steps with a loss, then any that the
    transforms need to look ahead to. Unless a network is recurrent, the defaults make that a single
    transition.

    Attributes:
        batch_size: the sequences in a minibatch.
        buffer_size: transitions kept, rounded up to whole iterations.
        warmup_steps: steps of uniformly random actions before the first update, rounded likewise.
        updates: optimiser steps per iteration.
        burn_in: the steps that only warm up the recurrent state; by default 0, or 8 if there is
            one.
        sequence_length: the steps with a loss; by default 1, or 16 with a recurrent state.
        prioritized: draw by the `priority` that the objective writes, rather than uniformly.
    """

    batch_size: int
    buffer_size: int
    warmup_steps: int
    updates: int
    burn_in: int | None = None
    sequence_length: int | None = None
    prioritized: Prioritized | None = None

    def parts(self) -> tuple[Collector, UpdateRule]:
        return continuing_episodes(self), FromReplay(self)


class FromReplay(UpdateRule):
    learner: OffPolicy

    @property
    def _warmup_iterations(self) -> int:
        return math.ceil(self.learner.warmup_steps / self.learner.steps_per_iteration)

    def _loss_rows(self, networks: NetworkStates) -> slice:
        learner, recurrent = self.learner, is_recurrent(networks)
        start = _USUAL_BURN_IN * recurrent if learner.burn_in is None else learner.burn_in
        return slice(
            start, start + (learner.sequence_length or (_USUAL_SEQUENCE if recurrent else 1))
        )

    def _replay(self, networks: NetworkStates) -> Replay:
        learner = self.learner
        blocks = math.ceil(learner.buffer_size / learner.steps_per_iteration)
        window = self._loss_rows(networks).stop + learner.objective.needs.rows_ahead
        least = (window - 1 + learner.rollout_length) * learner.num_envs
        if blocks * learner.steps_per_iteration < least:
            raise UsageError(
                f"buffer_size={learner.buffer_size} is too small for sequences of {window} steps "
                f"from {learner.num_envs} envs: use at least {least}."
            )
        return Replay(blocks, learner.rollout_length, learner.num_envs, window)

    def exploration(self, state: LearnerState) -> dict[str, Scalar]:
        epsilon = super().exploration(state).get("epsilon", 0.0)
        return {"epsilon": jnp.where(state.clock < self._warmup_iterations, 1.0, epsilon)}

    def start(self, state: LearnerState) -> LearnerState:
        replay, prioritized = self._replay(state.networks), self.learner.prioritized
        ring = replay.empty(_stored(self.learner.collector.trajectory_shapes(state)))
        priorities = prioritized.empty(replay) if prioritized else None
        return state._replace(memory=ReplayBuffer(ring, priorities))

    @tuning.per_platform
    def learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, MetricSums]:
        learner, (stats_key, updates_key) = self.learner, derive_several(key, 2)
        carries = initial_carries(state.networks, learner.num_envs) | {"actor": trajectory.carry}
        nets = bind(learner.networks, state.networks, carries, stats_key)
        collected = Batch.of(trajectory, learner.gamma)
        networks = adapt_stats(state.networks, nets, collected)
        replay, (ring, priorities) = self._replay(networks), state.memory
        # Every device keeps the whole buffer, so that sampling needs no communication.
        block = sharding.split(learner.mesh, _stored(trajectory), axis=None)
        ring = sharding.split(learner.mesh, replay.write(ring, block, state.clock), axis=None)
        if learner.prioritized:
            priorities = learner.prioritized.admit(priorities, replay, state.clock)

        enough = max(self._warmup_iterations, math.ceil(replay.window / learner.rollout_length))
        started = state.clock >= enough - 1
        updates = started * jnp.int32(learner.updates)
        objective, sums = learner.objective.observe(state.objective, collected, updates)

        # During warm-up a CPU's loop runs no times. An accelerator's host would wait for that
        # loop's test in every iteration, so there the updates are made and discarded.
        skips = tuning.form().steps_per_wait == 1
        due, gate = (started, None) if skips else (None, started)

        def update(index: Array, learned: _Learned) -> tuple[_Learned, MetricSums]:
            count = self._update_count(state.clock, learner.updates, index)
            key = derive(updates_key, index)
            return self._update_from(ring, state.clock, learned, key, count, gate)

        learned = _Learned(networks, objective, priorities)
        learned, losses = loops.repeat(learner.updates, update, learned, due)
        state = state._replace(networks=learned.networks, objective=learned.objective)
        return state._replace(memory=ReplayBuffer(ring, learned.priorities)), sums | losses

    def _update_from(
        self,
        ring: Packed,
        clock: Array,
        learned: _Learned,
        key: Array,
        count: Array,
        started: Array | None,
    ) -> tuple[_Learned, MetricSums]:
        learner, (networks, objective, priorities) = self.learner, learned
        sample_key, network_key, prepare_key, descend_key = derive_several(key, 4)
        replay, rows = self._replay(networks), self._loss_rows(networks)
        extras = {"replayed": jnp.bool_(True)}
        if learner.prioritized and priorities:
            places, importance = learner.prioritized.places(
                priorities, sample_key, learner.batch_size
            )
            extras["importance"] = trees.repeat(importance, replay.window)
        else:
            places = replay.uniform_places(clock, sample_key, learner.batch_size)
        live = np.ones((replay.window, learner.batch_size), bool)
        fixed = {"live": live, "mask": np.zeros_like(live)}
        fixed["mask"][rows] = True
        traced = jax.tree.map(jnp.asarray, fixed)
        steps = replay.read(ring, places)
        if is_external(learner.env):
            endings = (steps[name] for name in ("first", "terminated", "truncated"))
            steps |= {"truncated": cut_at_restarts(*endings)}
        batch = Batch(steps, gamma=jnp.float32(learner.gamma), **traced, **extras)
        batch = sharding.split(learner.mesh, batch, axis=1)
        carries = initial_carries(networks, learner.batch_size)
        nets = bind(learner.networks, networks, carries, network_key)
        prepared, batch, sums = learner.objective.prepare(objective, batch, nets, prepare_key)
        objective, sums = loops.kept_if(started, (prepared, sums), objective)
        if learner.prioritized and priorities:
            priorities = learner.prioritized.revise(
                priorities, places, batch["priority"][rows], started
            )
        # As NumPy arrays these stay constants within a branch, where XLA folds them away.
        batch = batch | {name: x for name, x in fixed.items() if batch[name] is traced[name]}
        batch = batch.map(lambda x: x[: rows.stop])
        networks, losses = self._descend(networks, batch, carries, descend_key, count, started)
        return _Learned(networks, objective, priorities), sums | losses


def _stored(trajectory: Trajectory) -> dict[str, PyTree]:
    return {name: getattr(trajectory, name) for name in _STORED}


def iteration_sizes(
    num_envs: int, rollout_length: int | None, updates_per_step: float
) -> tuple[int, int]:
    """The rollout length, by default the shortest that works, and the updates per iteration."""
    if is_traced(updates_per_step):
        raise UsageError("updates_per_step sets a count, so it cannot be traced: pass a number.")
    per_row = fractions.Fraction(updates_per_step * num_envs).limit_denominator(10_000)
    is_odd = per_row.numerator > 1 and per_row.denominator > _LONGEST_ODD_ROLLOUT
    if rollout_length is None and is_odd:
        raise UsageError(
            f"updates_per_step={updates_per_step:g} would act for {per_row.denominator} steps "
            "between updates. Use a simpler fraction, such as 0.25, or give rollout_length."
        )
    rollout_length = rollout_length or per_row.denominator
    updates = per_row * rollout_length
    if updates.denominator != 1 or updates < 1:
        raise UsageError(
            f"updates_per_step={updates_per_step:g} gives {float(updates):g} updates for "
            f"num_envs × rollout_length = {num_envs * rollout_length} steps. It must give a whole "
            "number, at least 1: change it, or leave rollout_length unset."
        )
    return rollout_length, int(updates)
