"""Score noisy copies of the actor on shared episodes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxrl.core import Env, Named, Policy, PyTree, Trajectory, trees
from jaxrl.core.devices import sharding
from jaxrl.core.settings import Scalar, require_divisible
from jaxrl.core.stepping import curriculum
from jaxrl.core.stepping.evaluation import Evaluation, play, totals
from jaxrl.core.stepping.simulator import is_external, refuse_tracing
from jaxrl.core.stepping.simulator_rollout import Stepper
from jaxrl.errors import UsageError
from jaxrl.learners.collectors.scan import EnvCollector
from jaxrl.learners.collectors.simulator import OnSimulator
from jaxrl.learners.learner import Collector, Learner
from jaxrl.learners.state import LearnerState


def perturbations(learner: Learner, population: int, sigma: Scalar) -> Collector:
    """A collector whose trajectory is `[episodes, population]`, with a whole episode an entry."""
    if population % 2:
        raise UsageError(f"population={population} must be even: members come in pairs.")
    require_divisible(learner.num_envs, "num_envs", population, "population")
    if learner.mesh is not None:
        require_divisible(population, "population", learner.mesh.size, "devices")
    kind = SimulatedPerturbations if is_external(learner.env) else Perturbations
    return kind(learner, population, sigma)


def _members(params: PyTree, key: Array, population: int, sigma: Scalar) -> tuple[Array, Any]:
    """`[population, parameters]`, and the function that gives one row the shapes of `params`."""
    centre, unravel = ravel_pytree(params)
    noise = jax.random.normal(key, (population // 2, centre.size), centre.dtype)
    return centre + sigma * jnp.concatenate([noise, -noise]), unravel


class Perturbations(EnvCollector):
    def __init__(self, learner: Learner, population: int, sigma: Scalar) -> None:
        super().__init__(learner)
        self.population, self.sigma = population, sigma

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        learner, (key, noise_key, episodes_key) = self.learner, jax.random.split(state.key, 3)
        agent, variables = learner.policy(state)
        members, unravel = _members(variables.params, noise_key, self.population, self.sigma)
        env, episodes = self.env_at(state), learner.num_envs // self.population

        def score(member: Array) -> tuple[Evaluation, Array]:
            policy = Policy(agent, variables._replace(params=unravel(member)))
            last = play(env, policy, episodes_key, episodes, True, learner.rollout_length, 0)
            return last.result, last.terminated

        score_all = sharding.on_each_device(learner.mesh, jax.vmap(score, out_axes=1), (0,), 1)
        result, terminated = score_all(members)
        return state._replace(key=key), _as_trajectory(result, terminated, members)


class SimulatedPerturbations(OnSimulator):
    """The same, with a copy of an outside simulator for each member and episode."""

    def __init__(self, learner: Learner, population: int, sigma: Scalar) -> None:
        def context(constants: PyTree) -> tuple[Env, Policy, Named]:
            standing, variables = constants
            env = curriculum.at(learner.env, standing)
            return env, Policy(learner.actor, variables), {"greedy": True}

        @jax.jit
        def draw(state: LearnerState) -> tuple[Any, ...]:
            key, noise_key, episodes_key = jax.random.split(state.key, 3)
            variables = learner.policy(state).variables
            members, unravel = _members(variables.params, noise_key, population, sigma)
            each = variables._replace(params=jax.vmap(unravel)(members))
            return key, episodes_key, members, (state.curriculum, each)

        super().__init__(learner, Stepper(context, population))
        self.population, self._draw = population, draw

    def start(self, state: LearnerState, key: Array) -> LearnerState:
        if not trees.is_empty(self.learner.policy(state).variables.stats):
            raise UsageError(
                "On an outside simulator es keeps no statistics, such as normalize_obs needs. "
                "Scale the readings with a Sensor's low and high."
            )
        return super().start(state, key)

    def collect(self, state: LearnerState) -> tuple[LearnerState, Trajectory]:
        refuse_tracing(state.key)
        key, episodes_key, members, constants = self._draw(state)
        learner, episodes = self.learner, self.learner.num_envs // self.population
        numbers, length = np.arange(learner.num_envs) % episodes, learner.rollout_length
        played = self._rollout.episodes(constants, episodes_key, numbers, length, totals)
        result, terminated = jax.tree.map(lambda x: x.reshape(-1, episodes).T, played)
        return state._replace(key=key), _as_trajectory(result, jnp.asarray(terminated), members)


def _as_trajectory(result: Evaluation, terminated: Array, members: Array) -> Trajectory:
    everywhere = jnp.ones_like(terminated)
    return Trajectory(
        obs=(),
        action=(),
        reward=result.returns,
        next_obs=(),
        terminated=terminated,
        truncated=~terminated,
        duration=jnp.ones_like(result.returns),
        first=everywhere,
        live=everywhere,
        episode_return=result.returns,
        episode_length=result.lengths,
        info=result.figures,
        extras={"member": trees.repeat(members, len(terminated))},
        carry=(),
    )
