"""The on-policy loop: collect, prepare the batch once, then epochs of shuffled minibatches."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import metrics, sharding, trees
from jaxrl.core.metrics import Tallies
from jaxrl.core.rollout import rollout_groups
from jaxrl.core.settings import require_divisible
from jaxrl.core.struct import PyTree
from jaxrl.core.trajectory import Trajectory
from jaxrl.learners.learner import Learner, LearnerState, adapt_stats
from jaxrl.learners.optimization import NetworkStates, bind
from jaxrl.learners.shuffle import permutation
from jaxrl.objectives import Batch


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class OnPolicy(Learner):
    """Learns from each trajectory for `num_epochs`, then drops it.

    Minibatches are single steps, `[1, N]`, unless a network has memory or a term needs sequences;
    then they are whole columns, `[T, N]`.

    Attributes:
        group_size: if given, each iteration resets the envs, in groups of this size that share
            their randomness, and runs one episode in each. Otherwise episodes run on.
    """

    num_epochs: int
    num_minibatches: int
    group_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.group_size is not None:
            require_divisible(self.num_envs, "num_envs", self.group_size, "group_size")
        batch = self.steps_per_iteration, "num_envs × rollout_length"
        require_divisible(*batch, self.num_minibatches, "num_minibatches")

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        if self.group_size is None:
            return self._roll_on(state)
        key, rollout_key = jax.random.split(state.key)
        groups = self.num_envs // self.group_size, self.group_size
        policy, length = self.policy(state), self.rollout_length
        return state._replace(key=key), rollout_groups(
            self.env, policy, rollout_key, length, *groups, self.mesh
        )

    def _start(self, state: LearnerState, key: Array) -> LearnerState:
        if self._keeps_sequences(state):
            columns = self.num_envs, "num_envs (minibatches keep each env's steps together)"
            require_divisible(*columns, self.num_minibatches, "num_minibatches")
        carries = {
            name: trees.repeat(network.variables.initial_carry, self.num_envs)
            for name, network in state.networks.items()
            if name != "actor"
        }
        episodes = None if self.group_size else self._fresh_episodes(state, key)
        return state._replace(episodes=episodes, memory=carries)

    def _keeps_sequences(self, state: LearnerState) -> bool:
        carries = [network.variables.initial_carry for network in state.networks.values()]
        return self.objective.needs_sequences or not trees.is_empty(carries)

    def _learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, Tallies]:
        network_key, prepare_key, epochs_key = jax.random.split(key, 3)
        carries = state.memory | {"actor": trajectory.carry}
        nets = bind(self.networks, state.networks, carries, network_key)
        collected = Batch.of(trajectory, self.gamma)
        objective, batch = self.objective.prepare(state.objective, collected, nets, prepare_key)
        batch = sharding.split(self.mesh, batch, axis=None)  # a minibatch draws on every env
        networks, tallies = self._run_epochs(state, batch, carries, epochs_key)
        # Statistics move last, so that the loss sees the very policy that acted.
        networks = adapt_stats(networks, nets, collected)
        memory = {
            name: nets[name].agent.replay(nets[name].variables, nets[name].history(collected))[0]
            for name in state.memory
        }
        return state._replace(networks=networks, objective=objective, memory=memory), tallies

    def _run_epochs(
        self, state: LearnerState, batch: Batch, carries: PyTree, key: Array
    ) -> tuple[NetworkStates, Tallies]:
        if not self._keeps_sequences(state):
            size = batch["mask"].size
            batch = _per_sample(lambda x: x.reshape(1, size, *x.shape[2:]), batch)
        columns, updates = batch["mask"].shape[1], self.num_epochs * self.num_minibatches
        shuffle_key, update_key = jax.random.split(key)
        orders = jax.vmap(lambda key: permutation(key, columns))(
            jax.random.split(shuffle_key, self.num_epochs)
        )

        def update(networks: NetworkStates, xs: tuple[Array, ...]) -> tuple[NetworkStates, Tallies]:
            chosen, key, count = xs
            minibatch, memory = batch, carries
            if self.num_minibatches > 1:
                minibatch = _per_sample(lambda x: _take(x, chosen, axis=1), batch)
                memory = jax.tree.map(lambda x: _take(x, chosen, axis=0), carries)
            return self._descend(networks, minibatch, memory, key, count)

        counts = self._update_counts(state.clock, updates)
        xs = orders.reshape(updates, -1), jax.random.split(update_key, updates), counts
        networks, tallies = jax.lax.scan(update, state.networks, xs)
        return networks, metrics.add_up(tallies)


def _per_sample(function: Callable[[Array], Array], batch: Batch) -> Batch:
    return jax.tree.map(lambda x: function(x) if jnp.ndim(x) else x, batch)


def _take(x: Array, index: Array, axis: int) -> Array:
    return jnp.take(x, index, axis, mode="clip")
