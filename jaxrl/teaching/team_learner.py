"""Train a team: one joint rollout, and for each name an ordinary learner on its members' steps."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Env, MetricSums, PyTree, Trajectory, Variables
from jaxrl.core.env import FOR_HEURISTICS
from jaxrl.core.keys import as_key
from jaxrl.core.settings import Scalar
from jaxrl.core.stepping import simulator
from jaxrl.core.stepping.evaluation import figures_of
from jaxrl.errors import UsageError
from jaxrl.learners import Learner, LearnerState
from jaxrl.learners.collectors.simulator import continuing_episodes
from jaxrl.learners.learner import Collector, UpdateRule
from jaxrl.learners.state import NetworkState, NetworkStates
from jaxrl.teaching.acting import Members


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class IndependentLearners(Learner):
    """Its one network is the joint actor, and its `memory` is the state of each name's learner.

    Attributes:
        learners: for each name, as if it had one member. A group's are further envs to it.
    """

    learners: Mapping[str, Learner]
    sizes: tuple[tuple[str, int | None], ...]

    @property
    def actor(self) -> Members:
        return Members(tuple(self.learners[name].actor for name, _ in self.sizes), self.sizes)

    def init(self, key: Array, variables: Mapping[str, Variables] | None = None) -> LearnerState:
        key, env_key, *keys = jax.random.split(as_key(key), 2 + len(self.sizes))
        given = self.actor.split(variables["actor"]) if variables else [None] * len(keys)
        states = {
            name: self.widened(name).init(own_key, own and {"actor": own})._replace(episodes=None)
            for (name, _), own_key, own in zip(self.sizes, keys, given, strict=True)
        }
        state = LearnerState(jnp.zeros((), jnp.int32), key, self.joint(states), (), None, states)
        return self.collector.start(state, env_key)

    def parts(self) -> tuple[Collector, UpdateRule]:
        return continuing_episodes(self), EachByItself(self)

    def widened(self, name: str) -> Learner:
        learner, size = self.learners[name], dict(self.sizes)[name] or 1
        grown = {x: getattr(learner, x) * size for x in _PER_MEMBER if hasattr(learner, x)}
        return dataclasses.replace(learner, mesh=self.mesh, **grown)

    def joint(self, states: Mapping[str, LearnerState]) -> NetworkStates:
        own = [states[name].networks["actor"].variables for name, _ in self.sizes]
        return {"actor": NetworkState(self.actor.joined(own), None, ())}


class EachByItself(UpdateRule):
    learner: IndependentLearners

    def exploration(self, state: LearnerState) -> dict[str, Scalar]:
        return next(iter(self.learner.learners.values())).rule.exploration(state)

    def learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, MetricSums]:
        states, sums = {}, MetricSums()
        for index, (name, size) in enumerate(self.learner.sizes):
            # The team's clock, which unlike these states' own is shared across a sweep.
            own = state.memory[name]._replace(clock=state.clock)
            steps, own_key = _steps_of(name, size, trajectory), jax.random.fold_in(key, index)
            learned, logged = self.learner.widened(name).rule.learn(own, steps, own_key)
            states[name] = learned._replace(clock=state.memory[name].clock)
            sums |= {f"{metric}/{name}": x for metric, x in logged.items()}
        return state._replace(networks=self.learner.joint(states), memory=states), sums


_PER_MEMBER = ("num_envs", "steps", "warmup_steps", "buffer_size")


def _steps_of(name: str, size: int | None, team: Trajectory) -> Trajectory:
    """One name's part of the team's steps. A group's members lie side by side, as envs."""
    own = {
        "obs": team.obs[name],
        "next_obs": team.next_obs[name],
        "action": team.action[name],
        "reward": team.next_obs[FOR_HEURISTICS][name],
        "extras": {kind: x[name] for kind, x in team.extras.items()},
    }
    emptied: dict[str, Any] = dict.fromkeys(own, ())
    shared = team._replace(carry=(), **emptied)
    carry = dict(team.carry).get(name, ())
    if size is None:
        return shared._replace(carry=carry, **own)
    shared = jax.tree.map(lambda x: jnp.repeat(x, size, 1), shared)
    return shared._replace(carry=_merged(carry, 0), **_merged(own, 1))


def _merged(tree: PyTree, axis: int) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, axis, axis + 2), tree)


def independent(recipe: Callable[[Env], Learner], env: Env, team: Sequence[Any]) -> Learner:
    """One of the recipe's learners for each `(name, size, observation space, action space)`."""
    figures = tuple(figures_of(env))
    learners = {
        name: recipe(simulator.StandIn(seen, actions, env.max_steps, figures))
        for name, _, seen, actions in team
    }
    first = next(iter(learners.values()))
    if not first.episodes_run_on:
        raise UsageError("A team needs a learner whose episodes run on, such as ppo, sac or dqn.")
    shared = {
        x: getattr(first, x) for x in ("objective", "steps", "num_envs", "rollout_length", "gamma")
    }
    sizes = tuple((name, size) for name, size, *_ in team)
    return IndependentLearners(env=env, networks={}, learners=learners, sizes=sizes, **shared)
