"""Step an external simulator on the host, and compile the policy and the update around it."""

import dataclasses
from typing import Any

import jax
from jax import Array

from jaxrl.core import MetricSums, Trajectory, metrics
from jaxrl.core.devices import tuning
from jaxrl.core.devices.packing import Packed
from jaxrl.core.stepping import simulator
from jaxrl.core.stepping.simulator_rollout import SimulatorRollout, Stepper
from jaxrl.errors import UsageError
from jaxrl.learners.collectors.scan import EnvCollector, Scan
from jaxrl.learners.learner import Collector, HostCollector, Learner
from jaxrl.learners.state import LearnerState, NetworkState


def continuing_episodes(learner: Learner) -> Collector:
    """The collector for a learner whose episodes run on from one iteration to the next."""
    return (Simulator if simulator.is_external(learner.env) else Scan)(learner)


def refuse_simulator(learner: Learner) -> None:
    if simulator.is_external(learner.env):
        raise UsageError(
            "An outside simulator trains on one device, with es or with a learner whose episodes "
            "run on from one iteration to the next, such as ppo, sac or dqn."
        )


class OnSimulator(HostCollector, EnvCollector):
    """Keeps `num_envs` copies of the simulator open."""

    def __init__(self, learner: Learner, stepper: Stepper) -> None:
        super().__init__(learner)
        if learner.mesh is not None:
            refuse_simulator(learner)
        self._rollout = SimulatorRollout(learner.env, learner.num_envs, stepper)

        @tuning.on_default_device()
        def update(state: LearnerState, trajectory: Trajectory) -> tuple[LearnerState, Packed]:
            state, sums = learner.absorb(state, trajectory)
            return state, metrics.packed(sums)

        self._update = jax.jit(learner.absorb)
        self._update_in_place = jax.jit(update, donate_argnums=0)

    @property
    def _traceable(self) -> Learner:
        """The same learner on a simulator that shows zeros, for shapes."""
        return dataclasses.replace(self.learner, env=simulator.without_simulator(self.learner.env))

    def first_state(self, key: Array, variables: Any = None) -> LearnerState:
        simulator.refuse_tracing(key)
        return jax.jit(self.learner.init)(key, variables)

    def outline(self, key: Array) -> tuple[LearnerState, MetricSums]:
        with tuning.on_default_device():
            state = jax.eval_shape(self.learner.init, key)
            return state, jax.eval_shape(self._traceable.iterate, state)[1]

    def start(self, state: LearnerState, key: Array) -> LearnerState:
        return self._traceable.collector.start(state, key)

    def trajectory_shapes(self, state: LearnerState) -> Trajectory:
        return self._traceable.collector.trajectory_shapes(state)

    def iterate(self, state: LearnerState, donate: bool = False) -> tuple[LearnerState, Any]:
        return (self._update_in_place if donate else self._update)(*self.learner.collect(state))

    def close(self) -> None:
        self._rollout.close()


class Simulator(OnSimulator):
    continues_episodes = True

    def __init__(self, learner: Learner) -> None:
        stepper = Stepper(
            lambda x: (self.env_at(x), learner.policy(x), learner.rule.exploration(x))
        )
        super().__init__(learner, stepper)

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        assert state.episodes is not None
        # Each leaf that is passed to a compiled step costs time, so only what acting reads is.
        actor = {"actor": NetworkState(state.networks["actor"].held_variables, None, ())}
        unread: dict[str, Any] = {"key": (), "objective": (), "episodes": None, "memory": ()}
        acting, length = state._replace(networks=actor, **unread), self.learner.rollout_length
        key, episodes, trajectory = self._rollout.rollout(acting, state.episodes, state.key, length)
        return state._replace(key=key, episodes=episodes), trajectory
