"""The population update: one step towards the noisy copies of the actor that scored best."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.choosing import writes_action
from jaxrl.core import Agent, MetricSums, Trajectory, trees
from jaxrl.core.devices import tuning
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Scalar
from jaxrl.core.stepping import curriculum
from jaxrl.core.stepping.rollout import rollout_groups
from jaxrl.learners.collectors.population import perturbations
from jaxrl.learners.learner import Collector, Learner, UpdateRule
from jaxrl.learners.networks import adapt_stats, bind
from jaxrl.learners.state import LearnerState, NetworkStates
from jaxrl.objectives import Batch


@shares_arguments(Learner)
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Population(Learner):
    """Evolution strategies, which need no gradient of the actor. It acts greedily.

    The actor may write `action` itself. A trajectory is `[episodes, population]`. Each entry is a
    whole episode of at most `rollout_length` steps, with its return as `reward` and its flat
    parameters as `member`.

    Attributes:
        population: members, in pairs with opposite noise. Each plays `num_envs / population`
            episodes.
        sigma: the noise's standard deviation.
    """

    population: int
    sigma: Scalar

    def parts(self) -> tuple[Collector, UpdateRule]:
        return perturbations(self, self.population, self.sigma), EvolutionStep(self)

    @property
    def actor(self) -> Agent:
        agent = self.networks["actor"].agent
        return agent if writes_action(agent, self.env) else super().actor


class EvolutionStep(UpdateRule):
    learner: Population

    @tuning.per_platform
    def learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, MetricSums]:
        learner = self.learner
        network_key, prepare_key, update_key, stats_key = jax.random.split(key, 4)
        nets = bind(learner.networks, state.networks, {}, network_key)
        sigma = jnp.asarray(learner.sigma, jnp.float32)
        batch = Batch.of(trajectory, learner.gamma) | {"sigma": sigma}
        objective, batch, sums = learner.objective.prepare(
            state.objective, batch, nets, prepare_key
        )
        networks, losses = self._descend(state.networks, batch, {}, update_key, state.clock)
        state = state._replace(networks=networks, objective=objective)
        losses["live_steps"] = jnp.sum(trajectory.episode_length, dtype=jnp.int32)
        return state._replace(networks=self._adapted(state, stats_key)), sums | losses

    def _adapted(self, state: LearnerState, key: Array) -> NetworkStates:
        """Members keep no observations, so statistics learn from one episode of the actor."""
        learner, policy = self.learner, self.learner.policy(state)
        if trees.is_empty(policy.variables.stats):
            return state.networks
        env = curriculum.at(learner.env, state.curriculum)
        episode = rollout_groups(env, policy, key, learner.rollout_length, 1, 1)
        nets = bind(learner.networks, state.networks, {"actor": episode.carry}, key)
        return adapt_stats(state.networks, nets, Batch.of(episode, learner.gamma))
