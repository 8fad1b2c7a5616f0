"""A learner is a collector, which gathers trajectories, and an update rule that learns."""

import abc
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxrl.agents import acting
from jaxrl.core import Agent, Env, MetricSums, Named, Policy, PyTree, Trajectory, Variables
from jaxrl.core.derivatives import exactly_differentiable
from jaxrl.core.docstrings import plain_signature
from jaxrl.core.env import example_inputs
from jaxrl.core.keys import as_key, derive_several
from jaxrl.core.metrics import Metrics, joined, resolve
from jaxrl.core.settings import Scalar, coerce, require_divisible
from jaxrl.core.stepping.evaluation import by_jumps, figures_of, jumps
from jaxrl.core.trajectory import RESERVED, logged
from jaxrl.core.trees import strongly_typed, zeros_like
from jaxrl.errors import UsageError, unknown_name
from jaxrl.learners.drivers import CompiledDriver, HostDriver
from jaxrl.learners.networks import Network, bind, init_networks, require_torsos
from jaxrl.learners.optimization import Minibatch, descend
from jaxrl.learners.state import LearnerState, NetworkStates
from jaxrl.objectives import Batch, Objective, Term, Transform, chain

_METRIC_ROWS = 200
_MOST_ITERATIONS = 2**31 - 1


@plain_signature
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Learner(abc.ABC):
    """Pure functions that train `networks["actor"]`, and any others, on an objective.

    An iteration is `collect` and then `update`. Build a learner with a recipe such as `jaxrl.ppo`,
    or with `OnPolicy`, `OffPolicy`, `Offline` or `Population`.

    Attributes:
        env: the environment.
        networks: the networks by name. `actor` is the one that acts.
        objective: the transforms and loss terms.
        steps: the environment steps to train for, rounded up to whole iterations.
        num_envs: the number of envs that are stepped in parallel.
        rollout_length: the time steps that each env takes in an iteration.
        gamma: the discount factor, per unit of time.
        epsilon: from the steps taken so far to the probability of a uniformly random action.
        num_microbatches: accumulate each minibatch's gradient over this many parts, to save memory.
        mesh: the devices that the work is split over; see `across`.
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
    collector: "Collector" = dataclasses.field(init=False, repr=False)
    rule: "UpdateRule" = dataclasses.field(init=False, repr=False)

    def __init_subclass__(cls) -> None:
        # `dataclass` keeps a repr that the class defines itself.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        numbers = [f"{k}={v}" for k, v in settings.items() if isinstance(v, int | float)]
        env = getattr(self.env, "id", type(self.env).__name__)
        parts = ", ".join(part.name for part in self.objective.parts)
        return (
            f"{type(self).__name__}(env={env}, networks={dict(self.networks)}, "
            f"objective=chain({parts}), {', '.join(numbers)})"
        )

    def __post_init__(self) -> None:
        require_torsos(self.networks)
        if self.mesh is not None:
            require_divisible(self.num_envs, "num_envs", self.mesh.size, "devices")
        if self.iterations > _MOST_ITERATIONS:
            raise UsageError(
                f"steps={self.steps} needs {self.iterations} iterations, and the limit is "
                f"{_MOST_ITERATIONS}. Raise num_envs or rollout_length."
            )
        vars(self).update(zip(("collector", "rule"), self.parts(), strict=True))

    @abc.abstractmethod
    def parts(self) -> tuple["Collector", "UpdateRule"]:
        """A new collector and update rule for this learner. They refuse settings that misfit."""

    @property
    def steps_per_iteration(self) -> int:
        """The environment steps in one iteration."""
        return self.num_envs * self.rollout_length

    @property
    def iterations(self) -> int:
        """The number of iterations that `train` takes."""
        return -(-self.steps // self.steps_per_iteration)

    @property
    def episodes_run_on(self) -> bool:
        """Whether `collect` continues its episodes, rather than playing whole ones."""
        return self.collector.continues_episodes

    @property
    def actor(self) -> Agent:
        """The agent of every policy that this learner gives."""
        return acting(self.networks["actor"].agent, self.env.action_space)

    def across(self, mesh: Mesh | None) -> Self:
        """Split the envs and minibatches over devices (data parallelism).

        Gradients and statistics cover all the devices, so results change only by rounding.

        Args:
            mesh: a mesh with one axis, or None for one device.

        Returns:
            A new learner.
        """
        return dataclasses.replace(self, mesh=mesh)

    def with_network(self, name: str, network: Network | None = None, **changes: Any) -> Self:
        """Add a network, or change one.

        Args:
            name: as terms know it, in `@term(name)` and `nets[name]`.
            network: a `Network`; by default the one that has this name now.
            **changes: to its fields, such as `optimizer=optax.adam(3e-4)`.

        Returns:
            A new learner.
        """
        if network is None and name not in self.networks:
            raise unknown_name("network", name, self.networks)
        known = [field.name for field in dataclasses.fields(Network)]
        for field in changes.keys() - set(known):
            raise unknown_name("field of a Network", field, known)
        network = coerce("network", network or self.networks[name], Network)
        networks = {**self.networks, name: dataclasses.replace(network, **changes)}
        return dataclasses.replace(self, networks=networks)

    def with_parts(self, *parts: Transform | Term | Objective) -> Self:
        """Add parts to the objective.

        Args:
            *parts: transforms, which go before its own, and terms, which go after.

        Returns:
            A new learner.
        """
        added = chain(*parts)
        whole = chain(*added.transforms, self.objective, *added.terms.values())
        return dataclasses.replace(self, objective=whole)

    def init(self, key: Array, variables: Mapping[str, Variables] | None = None) -> LearnerState:
        """Initialise the networks, their optimisers and the envs.

        Args:
            key: a PRNG key.
            variables: by network, variables to start from in place of fresh ones.

        Returns:
            The state, which is one pytree with everything needed to continue.
        """
        return self._init_with(example_inputs(self.env), key, variables or {})

    def _init_with(
        self, example: Named, key: Array, given: Mapping[str, Variables]
    ) -> LearnerState:
        key, env_key, objective_key, *keys = derive_several(as_key(key), 3 + len(self.networks))
        networks = init_networks(self.networks, example, keys, given)
        state = LearnerState(jnp.zeros((), jnp.int32), key, networks, (), None, ())
        state, batch = self.collector.start(state, env_key), None
        if any("batch" in part.init_needs for part in self.objective.transforms):
            batch = self.batch_of(zeros_like(self.collector.trajectory_shapes(state)))
        nets = bind(self.networks, networks, {}, objective_key)
        objective = self.objective.init(nets, objective_key, batch)
        return self.rule.start(state._replace(objective=strongly_typed(objective)))

    def policy(self, state: LearnerState) -> Policy:
        """Extract the actor.

        Args:
            state: the learner's state.

        Returns:
            The policy as it stands, with any normaliser.
        """
        return Policy(self.actor, state.networks["actor"].variables)

    def batch_of(self, trajectory: Trajectory) -> Batch:
        """A trajectory as the objective first sees it."""
        length = jnp.float32(self.rollout_length)
        return Batch.of(trajectory, self.gamma) | {"rollout_length": length}

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        """Act for `rollout_length` steps in every env. An offline learner samples a minibatch.

        Args:
            state: the learner's state.

        Returns:
            The next state, and a `[T, B]` trajectory.
        """
        if isinstance(self.collector, HostCollector):
            return self.collector.collect(state)
        return exactly_differentiable(self.collector.collect, state)

    def update(self, state: LearnerState, trajectory: Trajectory) -> tuple[LearnerState, Metrics]:
        """Learn from a trajectory, wherever it came from, and advance the iteration counter.

        Args:
            state: the learner's state.
            trajectory: `[T, B]` transitions, as `collect` gives them.

        Returns:
            The next state, and `[]` metrics by name.
        """
        after, sums = self.absorb(state, trajectory)
        return after, self._reported(resolve(sums), state)

    def step(self, state: LearnerState) -> tuple[LearnerState, Metrics]:
        """Run one iteration: `collect` and then `update`.

        Args:
            state: the learner's state.

        Returns:
            The next state, and `[]` metrics by name. `episode_return` and the env's episode metrics
            are NaN if no episode ended.
        """
        after, sums = self.iterate(state)
        return after, self._reported(resolve(sums), state)

    def _reported(self, metrics: Metrics, acting: LearnerState) -> Metrics:
        """The episodes' metrics refuse a derivative that would be a silent 0."""
        weights = acting.networks["actor"].held_variables
        has_episodes = "episode_return" in metrics and not isinstance(self.collector, HostCollector)
        if not (has_episodes and jumps(self.env, weights)):
            return metrics
        figures = logged(dict.fromkeys(figures_of(self.env)))
        names = metrics.keys() & {"episode_return", "episode_length", "truncated", *figures}
        return metrics | by_jumps({name: metrics[name] for name in names}, weights.params)

    def iterate(self, state: LearnerState) -> tuple[LearnerState, MetricSums]:
        """`step`, with the metrics left as sums so that a loop can add them up."""
        return self.collector.iterate(state)

    def absorb(
        self, state: LearnerState, trajectory: Trajectory, episodes: MetricSums | None = None
    ) -> tuple[LearnerState, MetricSums]:
        """`update`, with the metrics left as sums. `episodes` replace the trajectory's own."""
        key, learn_key = derive_several(state.key, 2)
        state, learned = exactly_differentiable(self.rule.learn, state, trajectory, learn_key)
        state = state._replace(clock=state.clock + 1, key=key)
        state, collected = self.collector.after_update(state, trajectory)
        collected = collected | (episodes or {})
        # A rule may correct one of the counts. Any other name that both use is an env's figure.
        counts = {name: learned[name] for name in learned if name in RESERVED}
        return state, joined(
            collected, {n: learned[n] for n in learned if n not in counts}
        ) | counts

    def train(self, key: Array) -> tuple[LearnerState, Metrics]:
        """Run `init` and every iteration, as one program.

        If the collector runs on the host, so does this loop, and it cannot be jitted.

        Args:
            key: a PRNG key.

        Returns:
            The last state, and `[rows]` metrics by name, with at most 200 rows however long the
            run. `iterations` says exactly where each row ends, and `steps` says the same in
            float32.
        """
        count, collector = self.iterations, self.collector
        per_row = math.ceil(count / _METRIC_ROWS) if collector.has_fixed_metrics else 1
        with contextlib.closing(self):
            state, rows = collector.driver.train(collector.first_state(key), count, per_row)
        ends = jnp.asarray(np.minimum(np.arange(0, count, per_row) + per_row, count), jnp.int32)
        steps = ends.astype(jnp.float32) * self.steps_per_iteration
        return state, self._reported(rows, state) | {"iterations": ends, "steps": steps}

    def close(self) -> None:
        """Shut down whatever the collector has opened. It starts again if training goes on."""
        self.collector.close()


class Collector(abc.ABC):
    """Where a learner's trajectories come from.

    Attributes:
        continues_episodes: an episode may outlast an iteration.
        has_fixed_metrics: every iteration gives the same metrics, so rows can add them up.
    """

    continues_episodes = False
    has_fixed_metrics = True

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    @property
    def driver(self) -> CompiledDriver | HostDriver:
        """What repeats an iteration."""
        return CompiledDriver(self.learner.iterate)

    def first_state(self, key: Array, variables: Any = None) -> LearnerState:
        """`init`, in a form that the driver can start from."""
        return self.learner.init(key, variables)

    def start(self, state: LearnerState, key: Array) -> LearnerState:
        """Fill in the collector's part of a fresh state."""
        return state

    @abc.abstractmethod
    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        """The next trajectory."""

    def trajectory_shapes(self, state: LearnerState) -> Trajectory:
        return jax.eval_shape(self.learner.collect, state)[1]

    def iterate(self, state: LearnerState) -> tuple[LearnerState, MetricSums]:
        """One iteration: collect, and hand the trajectory to the update."""
        return self.learner.absorb(*self.learner.collect(state))

    def after_update(
        self, state: LearnerState, trajectory: Trajectory
    ) -> tuple[LearnerState, MetricSums]:
        """Bring the collector's part of the state up to date, and give the episodes' metrics."""
        return state, trajectory.tallies()

    def close(self) -> None:  # noqa: B027
        """Release what `collect` has opened."""


class HostCollector(Collector):
    """A collector that cannot be traced. It calls compiled parts, the update among them."""

    @property
    def driver(self) -> HostDriver:
        return HostDriver(functools.partial(self.iterate, donate=True))

    def trajectory_shapes(self, state: LearnerState) -> Trajectory:
        raise UsageError(
            "This learner's batches have no fixed shape for a transform to start from."
        )

    @abc.abstractmethod
    def iterate(self, state: LearnerState, donate: bool = False) -> tuple[LearnerState, Any]:
        """With `donate`, the state's memory may be reused and the sums may be packed."""

    def outline(self, key: Array) -> tuple[LearnerState, MetricSums]:
        """A fresh state and an iteration's fixed metrics, or only their shapes."""
        return self.first_state(key), {}


class UpdateRule(abc.ABC):
    """How a trajectory changes a learner's networks."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def start(self, state: LearnerState) -> LearnerState:
        """Fill in the rule's part of a fresh state."""
        return state

    def exploration(self, state: LearnerState) -> dict[str, Scalar]:
        """The options that the policy collects with."""
        epsilon = self.learner.epsilon
        steps = state.clock.astype(jnp.float32) * self.learner.steps_per_iteration
        return {"epsilon": epsilon(steps)} if epsilon else {}

    @abc.abstractmethod
    def learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, MetricSums]:
        """The state with updated networks, and the losses."""

    def _update_count(self, clock: Array, updates: int, index: Array) -> Array:
        """An optimiser step's number in the run, modulo the periods so that none overflows."""
        cycle = math.lcm(*(network.cycle for network in self.learner.networks.values()))
        return (clock % cycle) * (updates % cycle) + index

    def _descend(
        self, states: NetworkStates, batch: Batch, carries: Mapping[str, PyTree], *step: Any
    ) -> tuple[NetworkStates, MetricSums]:
        """`optimization.descend` on a minibatch; `step` is its key, count and gate."""
        learner = self.learner
        minibatch = Minibatch(batch, carries, learner.num_microbatches, learner.mesh)
        return descend(learner.networks, learner.objective, states, minibatch, *step)
