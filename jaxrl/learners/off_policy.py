"""The off-policy loop: collect, store in replay, then learn from minibatches drawn from it."""

import dataclasses
import fractions
import math
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import metrics, sharding, trees
from jaxrl.core.errors import UsageError
from jaxrl.core.metrics import Tallies
from jaxrl.core.settings import Range, is_traced
from jaxrl.core.struct import PyTree
from jaxrl.core.trajectory import Trajectory
from jaxrl.data import replay
from jaxrl.learners.learner import Learner, LearnerState, adapt_stats
from jaxrl.learners.optimization import NetworkStates, bind, when
from jaxrl.objectives import Batch

_STORED = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "duration", "info")
_LONGEST_ODD_ROLLOUT = 100

UpdateRate = Annotated[float, Range(0, open_low=True)]
_Learned = tuple[NetworkStates, tuple[PyTree, ...]]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class OffPolicy(Learner):
    """Learns from replay. Each minibatch is `[1, batch_size]` single transitions.

    Attributes:
        buffer_size: transitions kept, rounded up to whole iterations.
        warmup_steps: steps of uniformly random actions before the first update, rounded likewise.
        updates: optimiser steps per iteration.
    """

    batch_size: int
    buffer_size: int
    warmup_steps: int
    updates: int

    @property
    def _blocks(self) -> int:
        return math.ceil(self.buffer_size / self.steps_per_iteration)

    @property
    def _warmup_iterations(self) -> int:
        return math.ceil(self.warmup_steps / self.steps_per_iteration)

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        warming_up = state.clock < self._warmup_iterations
        return self._roll_on(state, epsilon=warming_up.astype(jnp.float32))

    def _start(self, state: LearnerState, key: Array) -> LearnerState:
        for name, network in state.networks.items():
            if not trees.is_empty(network.variables.initial_carry):
                raise UsageError(
                    f"The {name} has memory, but replay holds single transitions. "
                    "Use an agent without gru or lstm, or an on-policy learner such as ppo."
                )
        state = state._replace(episodes=self._fresh_episodes(state, key))
        example = _stored(jax.eval_shape(self.collect, state)[1])
        return state._replace(memory=replay.empty(example, self._blocks * self.rollout_length))

    def _learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, Tallies]:
        stats_key, updates_key = jax.random.split(key)
        nets = bind(self.networks, state.networks, {}, stats_key)
        networks = adapt_stats(state.networks, nets, Batch.of(trajectory, self.gamma))
        row = (state.clock % self._blocks) * self.rollout_length
        # Every device keeps the whole buffer, so that sampling needs no communication.
        ring = replay.write(state.memory, sharding.split(self.mesh, _stored(trajectory), None), row)
        ring = sharding.split(self.mesh, ring, axis=None)
        filled_rows = (jnp.minimum(state.clock, self._blocks - 1) + 1) * self.rollout_length

        def update(learned: _Learned, xs: tuple[Array, Array]) -> tuple[_Learned, Tallies]:
            (networks, objective), (keys, count) = learned, xs
            sample_key, network_key, prepare_key, descend_key = keys
            batch = self._as_batch(replay.sample(ring, filled_rows, sample_key, self.batch_size))
            batch = sharding.split(self.mesh, batch, axis=1)
            nets = bind(self.networks, networks, {}, network_key)
            objective, batch = self.objective.prepare(objective, batch, nets, prepare_key)
            networks, tallies = self._descend(networks, batch, {}, descend_key, count)
            return (networks, objective), tallies

        def run_updates(learned: _Learned) -> tuple[_Learned, Tallies]:
            keys = jax.random.split(updates_key, (self.updates, 4))
            counts = self._update_counts(state.clock, self.updates)
            learned, tallies = jax.lax.scan(update, learned, (keys, counts))
            return learned, metrics.add_up(tallies)

        warm = state.clock >= self._warmup_iterations - 1
        (networks, objective), tallies = when(warm, run_updates, (networks, state.objective))
        return state._replace(networks=networks, objective=objective, memory=ring), tallies

    def _as_batch(self, transitions: dict[str, PyTree]) -> Batch:
        every = jnp.ones((1, self.batch_size), bool)
        gamma = jnp.asarray(self.gamma, jnp.float32)
        return Batch(transitions, first=every, live=every, mask=every, gamma=gamma)


def _stored(trajectory: Trajectory) -> dict[str, PyTree]:
    return {name: getattr(trajectory, name) for name in _STORED}


def iteration_sizes(
    num_envs: int, rollout_length: int | None, updates_per_step: float
) -> tuple[int, int]:
    """The rollout length, by default the shortest that works, and the updates per iteration."""
    if is_traced(updates_per_step):
        raise UsageError("updates_per_step sets a count, so it cannot be traced: pass a number.")
    per_row = fractions.Fraction(updates_per_step * num_envs).limit_denominator(10_000)
    if (
        rollout_length is None
        and per_row.numerator > 1
        and per_row.denominator > _LONGEST_ODD_ROLLOUT
    ):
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
