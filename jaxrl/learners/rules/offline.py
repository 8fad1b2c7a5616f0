"""The offline update: one optimiser step on a minibatch from a data set."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Env, MetricSums, Trajectory
from jaxrl.core.devices import sharding, tuning
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Scalar, require_divisible
from jaxrl.data import Dataset, read
from jaxrl.data.reading import Source
from jaxrl.learners.collectors.dataset import Windows
from jaxrl.learners.learner import Collector, Learner, UpdateRule
from jaxrl.learners.networks import adapt_stats, bind
from jaxrl.learners.state import LearnerState, initial_carries
from jaxrl.objectives import Batch

Data = Dataset | Source | tuple[Source, ...] | None


def loaded(data: Data, env: Env) -> Dataset | None:
    """A recipe's `data` setting, read if it names files."""
    if data is None or isinstance(data, Dataset):
        return data
    return read(data, max_steps=env.max_steps)


@shares_arguments(Learner)
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Offline(Learner):
    """Learns from stored episodes. The env gives only its spaces, and is never stepped.

    An iteration is one optimiser step, and `steps` counts those. A minibatch is `batch_size`
    windows of `burn_in + sequence_length` steps, by default single steps unless a network is
    recurrent. The recurrent state starts afresh in each window.

    Attributes:
        data: the data set. Without it the learner has its `actor`, but cannot train.
        batch_size: the windows in a minibatch.
        burn_in: steps that get no loss, unless the window begins its episode.
        sequence_length: a window's steps with a loss; by default 1, or 16 with a recurrent state.
        rollout_length: always 1.
        steps: the optimiser steps to train for.
    """

    data: Dataset | None
    batch_size: int
    burn_in: int = 0
    sequence_length: int | None = None
    gamma: Scalar = 1.0
    num_envs: int = dataclasses.field(init=False)  # a minibatch's windows
    rollout_length: int = 1

    def __post_init__(self) -> None:
        if self.mesh is not None:
            require_divisible(self.batch_size, "batch_size", self.mesh.size, "devices")
        object.__setattr__(self, "num_envs", self.batch_size)
        super().__post_init__()

    @property
    def steps_per_iteration(self) -> int:
        return 1

    def parts(self) -> tuple[Collector, UpdateRule]:
        return Windows(self, self.data, self.burn_in, self.sequence_length), OneStep(self)


class OneStep(UpdateRule):
    learner: Offline

    @tuning.per_platform
    def learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, MetricSums]:
        learner, (network_key, prepare_key, descend_key) = self.learner, jax.random.split(key, 3)
        batch = sharding.split(learner.mesh, self._batch(trajectory), axis=1)
        carries = initial_carries(state.networks, batch.width)
        nets = bind(learner.networks, state.networks, carries, network_key)
        networks = adapt_stats(state.networks, nets, batch)
        nets = bind(learner.networks, networks, carries, network_key)
        objective, batch, sums = learner.objective.prepare(
            state.objective, batch, nets, prepare_key
        )
        rows = len(trajectory.live) - learner.objective.needs.rows_ahead
        batch = batch.map(lambda x: x[:rows])
        networks, losses = self._descend(networks, batch, carries, descend_key, state.clock)
        return state._replace(networks=networks, objective=objective), sums | losses

    def _batch(self, trajectory: Trajectory) -> Batch:
        batch = Batch.of(trajectory, self.learner.gamma)
        rows = jnp.arange(len(trajectory.live))[:, None]
        warm = (rows >= self.learner.burn_in) | batch["first"][0]
        draw = batch["action"]
        if jnp.issubdtype(draw.dtype, jnp.floating):
            draw = draw.reshape(*warm.shape, -1)
        return batch | {"mask": batch["mask"] & warm, "draw": draw}
