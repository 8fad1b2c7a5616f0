"""What all learners share: one state, and one way to repeat an iteration."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from jaxrl.agents import acting
from jaxrl.core import metrics, rollout, trees
from jaxrl.core.agent import Agent, Named, Variables
from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError
from jaxrl.core.metrics import Metrics, Tallies
from jaxrl.core.policy import Policy
from jaxrl.core.settings import Scalar, require_divisible
from jaxrl.core.struct import PyTree
from jaxrl.core.trajectory import Trajectory
from jaxrl.learners.optimization import Minibatch, Network, NetworkStates, bind, descend
from jaxrl.objectives import Batch, Networks, Objective

METRIC_ROWS = 200
_MOST_ITERATIONS = 2**31 - 1


class LearnerState(NamedTuple):
    """Everything needed to continue. No shape in it depends on `steps`.

    Attributes:
        clock: `[]` iterations finished. It alone gates warm-up, update periods and replay
            positions, and the runs of a sweep share it.
        networks: each network's variables, target weights and optimiser state.
        objective: the state of each transform.
        episodes: the episodes under way, if they outlast an iteration.
        memory: the loop's own: the carries of networks that do not act, or the replay buffer.
    """

    clock: Array
    key: Array
    networks: NetworkStates
    objective: tuple[PyTree, ...]
    episodes: rollout.Episodes | None
    memory: PyTree


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Learner(abc.ABC):
    """Pure functions that train `networks["actor"]`, and any others, on an objective.

    An iteration is `collect`, then `update`, and takes `num_envs × rollout_length` steps. `steps`
    is rounded up to whole iterations.

    Attributes:
        epsilon: from the steps taken so far to the chance of a uniformly random action.
        num_microbatches: add up each minibatch's gradient over this many parts, to save memory.
    """

    env: Env
    networks: Mapping[str, Network]
    objective: Objective
    steps: int
    num_envs: int
    rollout_length: int
    gamma: Scalar
    epsilon: Callable[[Array], Scalar] | None = None
    num_microbatches: int = 1
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        if self.mesh is not None:
            require_divisible(self.num_envs, "num_envs", self.mesh.size, "devices")
        if self.iterations > _MOST_ITERATIONS:
            raise UsageError(
                f"steps={self.steps} needs {self.iterations} iterations, and the limit is "
                f"{_MOST_ITERATIONS}. Raise num_envs or rollout_length."
            )

    @property
    def steps_per_iteration(self) -> int:
        return self.num_envs * self.rollout_length

    @property
    def iterations(self) -> int:
        return -(-self.steps // self.steps_per_iteration)

    def across(self, mesh: Mesh | None) -> Self:
        """The same learner with its envs and minibatches split over a one-axis mesh.

        Gradients and statistics cover all the devices, so results change only by rounding.
        """
        return dataclasses.replace(self, mesh=mesh)

    def init(self, key: Array, variables: Mapping[str, Variables] | None = None) -> LearnerState:
        """Fresh envs, and fresh networks but for those whose `variables` are given."""
        obs, action = self.env.observation_space.zeros(), self.env.action_space.zeros()
        return self._init_with({"obs": obs, "action": action}, key, variables or {})

    def _init_with(
        self, example: Named, key: Array, given: Mapping[str, Variables]
    ) -> LearnerState:
        key, env_key, objective_key, *network_keys = jax.random.split(key, 3 + len(self.networks))
        networks = {
            name: network.init(network_key, example, given.get(name))
            for (name, network), network_key in zip(
                self.networks.items(), network_keys, strict=True
            )
        }
        objective = self.objective.init(bind(self.networks, networks, {}, objective_key))
        clock = jnp.zeros((), jnp.int32)
        state = LearnerState(clock, key, networks, trees.strongly_typed(objective), None, ())
        return self._start(state, env_key)

    @property
    def actor(self) -> Agent:
        """The agent of every policy that this learner gives."""
        return acting(self.networks["actor"].agent, self.env.action_space)

    def policy(self, state: LearnerState) -> Policy:
        """The actor as it stands."""
        return Policy(self.actor, state.networks["actor"].variables)

    def batch_of(self, trajectory: Trajectory) -> Batch:
        """A trajectory as the objective first sees it."""
        return Batch.of(trajectory, self.gamma) | {
            "rollout_length": jnp.float32(self.rollout_length)
        }

    @abc.abstractmethod
    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        """Act for `rollout_length` steps in every env."""

    def update(self, state: LearnerState, trajectory: Trajectory) -> tuple[LearnerState, Metrics]:
        """Learn from a trajectory, wherever it came from, and advance the clock."""
        state, tallies = self._update(state, trajectory)
        return state, metrics.resolve(tallies)

    def step(self, state: LearnerState) -> tuple[LearnerState, Metrics]:
        """One iteration. `episode_return` and the env's figures are NaN if no episode ended."""
        state, tallies = self.iterate(state)
        return state, metrics.resolve(tallies)

    def iterate(self, state: LearnerState) -> tuple[LearnerState, Tallies]:
        """`step`, with the metrics left as sums so that a loop can combine them."""
        return self._update(*self.collect(state))

    def train(self, key: Array) -> tuple[LearnerState, Metrics]:
        """`init` and every iteration, as one program.

        Each metric is `[rows]`, with at most 200 rows however long the run. `iterations` says
        exactly where each row ends, and `steps` says the same in float32.
        """
        per_row = math.ceil(self.iterations / METRIC_ROWS)

        def row(state: LearnerState, _: None) -> tuple[LearnerState, Metrics]:
            count = jnp.minimum(per_row, self.iterations - state.clock)
            state, tallies = metrics.repeat(count, lambda _, state: self.iterate(state), state)
            steps = state.clock.astype(jnp.float32) * self.steps_per_iteration
            return state, metrics.resolve(tallies) | {"iterations": state.clock, "steps": steps}

        return jax.lax.scan(row, self.init(key), length=math.ceil(self.iterations / per_row))

    @abc.abstractmethod
    def _start(self, state: LearnerState, key: Array) -> LearnerState:
        """Fill in `episodes` and `memory`."""

    @abc.abstractmethod
    def _learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, Tallies]:
        """The loop's own part of `update`."""

    def _update(self, state: LearnerState, trajectory: Trajectory) -> tuple[LearnerState, Tallies]:
        key, learn_key = jax.random.split(state.key)
        state, tallies = self._learn(state, trajectory, learn_key)
        return state._replace(clock=state.clock + 1, key=key), trajectory.tallies() | tallies

    def _fresh_episodes(self, state: LearnerState, key: Array) -> rollout.Episodes:
        return rollout.start(self.env, self.policy(state), jax.random.split(key, self.num_envs))

    def _exploration(self, state: LearnerState) -> dict[str, Scalar]:
        """The options that the policy collects with."""
        steps = state.clock.astype(jnp.float32) * self.steps_per_iteration
        return {"epsilon": self.epsilon(steps)} if self.epsilon else {}

    def _roll_on(self, state: LearnerState, **options: Scalar) -> tuple[LearnerState, Trajectory]:
        assert state.episodes is not None
        key, rollout_key = jax.random.split(state.key)
        episodes, trajectory = rollout.rollout(
            self.env,
            self.policy(state),
            state.episodes,
            rollout_key,
            self.rollout_length,
            self.mesh,
            **options,
        )
        return state._replace(key=key, episodes=episodes), trajectory

    def _update_counts(self, clock: Array, updates: int) -> Array:
        """Number this iteration's optimiser steps, modulo the periods so that none overflows."""
        cycle = math.lcm(*(network.cycle for network in self.networks.values()))
        return (clock % cycle) * (updates % cycle) + jnp.arange(updates, dtype=jnp.int32)

    def _descend(
        self,
        states: NetworkStates,
        minibatch: Batch,
        carries: Mapping[str, PyTree],
        key: Array,
        count: Array,
    ) -> tuple[NetworkStates, Tallies]:
        samples = Minibatch(minibatch, carries, self.num_microbatches, self.mesh)
        return descend(self.networks, self.objective, states, samples, key, count)


def has_memory(states: NetworkStates) -> bool:
    return not trees.is_empty([state.variables.initial_carry for state in states.values()])


def initial_carries(states: NetworkStates, count: int) -> dict[str, PyTree]:
    return {name: trees.repeat(s.variables.initial_carry, count) for name, s in states.items()}


def adapt_stats(states: NetworkStates, nets: Networks, batch: Batch) -> NetworkStates:
    """Let every network's statistics, such as a normaliser's moments, see the batch."""

    def adapted(name: str) -> PyTree:
        net, state = nets[name], states[name]
        if trees.is_empty(net.variables.stats):
            return state
        history = net.history(batch, action=batch["action"])
        stats = net.agent.adapt(net.variables, history, batch["live"])
        return state._replace(variables=state.variables._replace(stats=stats))

    return {name: adapted(name) for name in states}
