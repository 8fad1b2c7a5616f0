"""The on-policy update: prepare the batch once, then take epochs of shuffled minibatches."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import MetricSums, PyTree, Trajectory, loops
from jaxrl.core.devices import sharding, tuning
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.keys import derive, derive_array, derive_several
from jaxrl.core.settings import require_divisible
from jaxrl.learners.collectors.groups import Groups
from jaxrl.learners.collectors.simulator import continuing_episodes
from jaxrl.learners.learner import Collector, Learner, UpdateRule
from jaxrl.learners.networks import adapt_stats, bind
from jaxrl.learners.rules.shuffle import permutation
from jaxrl.learners.state import LearnerState, NetworkStates, initial_carries, is_recurrent
from jaxrl.objectives import Batch


@shares_arguments(Learner)
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class OnPolicy(Learner):
    """Learns from each trajectory for `num_epochs`, then drops it.

    Minibatches are single steps, `[1, N]`, unless a network is recurrent or a term needs sequences;
    then they are whole sequences, `[T, N]`.

    Attributes:
        num_epochs: the passes over each trajectory.
        num_minibatches: the minibatches in each pass.
        group_size: if given, each iteration resets the envs, in groups of this size that share
            their randomness, and runs one episode in each. Otherwise episodes run on.
    """

    num_epochs: int = 1
    num_minibatches: int = 1
    group_size: int | None = None

    def parts(self) -> tuple[Collector, UpdateRule]:
        size = self.group_size
        return continuing_episodes(self) if size is None else Groups(self, size), Epochs(self)


class Epochs(UpdateRule):
    learner: OnPolicy

    def __init__(self, learner: OnPolicy) -> None:
        super().__init__(learner)
        batch = learner.steps_per_iteration, "num_envs × rollout_length"
        require_divisible(*batch, learner.num_minibatches, "num_minibatches")

    def start(self, state: LearnerState) -> LearnerState:
        self._require_whole_minibatches(self._envs_together(state.networks))
        carries = initial_carries(state.networks, self.learner.num_envs)
        del carries["actor"]  # the episodes hold it
        return state._replace(memory=carries)

    @tuning.per_platform
    def learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, MetricSums]:
        learner, (network_key, prepare_key, epochs_key) = self.learner, derive_several(key, 3)
        carries = state.memory | {"actor": trajectory.carry}
        nets = bind(learner.networks, state.networks, carries, network_key)
        collected = learner.batch_of(trajectory)
        objective, batch, prepared = learner.objective.prepare(
            state.objective, collected, nets, prepare_key
        )
        batch = sharding.split(learner.mesh, batch, axis=None)  # a minibatch draws on every env
        networks, losses = self._run_epochs(state, batch, carries, epochs_key)
        # Statistics move last, so that the loss sees the very policy that acted.
        networks = adapt_stats(networks, nets, collected)
        memory = {
            name: nets[name].agent.replay(nets[name].variables, nets[name].history(collected))[0]
            for name in state.memory
        }
        state = state._replace(networks=networks, objective=objective, memory=memory)
        return state, prepared | losses

    def _run_epochs(
        self, state: LearnerState, batch: Batch, carries: PyTree, key: Array
    ) -> tuple[NetworkStates, MetricSums]:
        together = self._envs_together(state.networks)
        if not together:
            size, together = batch["mask"].size, 1
            batch = batch.map(lambda x: x.reshape(1, size, *x.shape[2:]))
        updates = self.learner.num_epochs * self.learner.num_minibatches
        shuffle_key, update_key = derive_several(key, 2)
        orders = jax.vmap(lambda key: permutation(key, batch.width // together))(
            derive_array(shuffle_key, (self.learner.num_epochs,))
        )
        orders = orders[..., None] * together + jnp.arange(together, dtype=jnp.int32)
        orders = orders.reshape(updates, -1)

        def update(index: Array, networks: NetworkStates) -> tuple[NetworkStates, MetricSums]:
            chosen, minibatch, memory = orders[index], batch, carries
            if self.learner.num_minibatches > 1:
                minibatch = batch.columns(chosen)
                memory = jax.tree.map(lambda x: jnp.take(x, chosen, 0, mode="clip"), carries)
            count = self._update_count(state.clock, updates, index)
            return self._descend(networks, minibatch, memory, derive(update_key, index), count)

        return loops.repeat(updates, update, state.networks)

    def _envs_together(self, networks: NetworkStates) -> int:
        """How many envs' sequences a minibatch keeps together; 0 if it takes single steps."""
        return self.learner.objective.columns_together or int(is_recurrent(networks))

    def _require_whole_minibatches(self, together: int) -> None:
        learner = self.learner
        size, name = learner.steps_per_iteration, "num_envs × rollout_length"
        if together:
            require_divisible(learner.num_envs, "num_envs", together, "envs per loss")
            unit = "each env's steps" if together == 1 else f"the steps of {together} envs"
            name = "num_envs" if together == 1 else f"num_envs / {together}"
            size, name = learner.num_envs // together, f"{name} (minibatches keep {unit} together)"
        require_divisible(size, name, learner.num_minibatches, "num_minibatches")
        minibatch = size // learner.num_minibatches
        require_divisible(minibatch, "a minibatch", learner.num_microbatches, "num_microbatches")
