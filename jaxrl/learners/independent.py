"""Train several agents: one joint rollout, and for each group an ordinary learner on its steps."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.members import Members, View
from jaxrl.core import Env, MetricSums, PyTree, Trajectory, Variables
from jaxrl.core.keys import as_key
from jaxrl.core.multi_agent import agent_rewards
from jaxrl.core.settings import Scalar, checked
from jaxrl.core.stepping import simulator
from jaxrl.core.stepping.evaluation import figures_of
from jaxrl.errors import UsageError
from jaxrl.learners.collectors.simulator import continuing_episodes
from jaxrl.learners.learner import Collector, Learner, UpdateRule
from jaxrl.learners.state import LearnerState, NetworkState, NetworkStates

_PER_AGENT = ("num_envs", "steps", "warmup_steps", "buffer_size")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class IndependentLearners(Learner):
    """Its one network is the joint actor, and its `memory` is the state of each group's learner.

    Attributes:
        learners: for each group, as if it had one agent.
        share_weights: a group's agents are further envs to its learner. Otherwise each has a
            state of its own, along a first axis.
    """

    learners: Mapping[str, Learner]
    share_weights: bool = True
    view: View = dataclasses.field(default_factory=View)

    @property
    def sizes(self) -> dict[str, int | None]:
        return {group.name: group.size for group in self.env.agent_groups}

    @property
    def actor(self) -> Members:
        actors = tuple(self.learners[name].actor for name in self.sizes)
        return Members(actors, tuple(self.sizes.items()), self.share_weights, self.view)

    def parts(self) -> tuple[Collector, UpdateRule]:
        return continuing_episodes(self), EachByItself(self)

    def with_parts(self, *parts: Any) -> Self:
        return self._each_changed(lambda learner: learner.with_parts(*parts))

    def with_network(self, *arguments: Any, **changes: Any) -> Self:
        return self._each_changed(lambda learner: learner.with_network(*arguments, **changes))

    def _each_changed(self, change: Callable[[Learner], Learner]) -> Self:
        learners = {name: change(learner) for name, learner in self.learners.items()}
        return dataclasses.replace(self, learners=learners)

    def init(self, key: Array, variables: Mapping[str, Variables] | None = None) -> LearnerState:
        def of_group(name: str, key: Array, given: Variables | None) -> LearnerState:
            def init(key: Array, given: Variables | None) -> LearnerState:
                return (
                    self.widened(name).init(key, given and {"actor": given})._replace(episodes=None)
                )

            count = self.separate(name)
            return (
                jax.vmap(init)(jax.random.split(key, count), given) if count else init(key, given)
            )

        key, env_key, *keys = jax.random.split(as_key(key), 2 + len(self.sizes))
        given = self.actor.split(variables["actor"]) if variables else [None] * len(keys)
        states = dict(zip(self.sizes, map(of_group, self.sizes, keys, given), strict=True))
        state = LearnerState(jnp.zeros((), jnp.int32), key, self.joint(states), (), None, states)
        return self.collector.start(state, env_key)

    def separate(self, name: str) -> int | None:
        """How many states a group has, if each of its agents has one."""
        return None if self.share_weights else self.sizes[name]

    def widened(self, name: str) -> Learner:
        learner, size = self.learners[name], (self.share_weights and self.sizes[name]) or 1
        grown = {x: getattr(learner, x) * size for x in _PER_AGENT if hasattr(learner, x)}
        return dataclasses.replace(learner, mesh=self.mesh, **grown)

    def joint(self, states: Mapping[str, LearnerState]) -> NetworkStates:
        own = [states[name].networks["actor"].variables for name in self.sizes]
        return {"actor": NetworkState(self.actor.joined(own), None, ())}


class EachByItself(UpdateRule):
    learner: IndependentLearners

    def exploration(self, state: LearnerState) -> dict[str, Scalar]:
        return next(iter(self.learner.learners.values())).rule.exploration(state)

    def learn(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, MetricSums]:
        states, sums = {}, MetricSums()
        for index, name in enumerate(self.learner.sizes):
            own_key = jax.random.fold_in(key, index)
            states[name], logged = self._learn_group(name, state, trajectory, own_key)
            sums |= {f"{metric}/{name}": x for metric, x in logged.items()}
        return state._replace(networks=self.learner.joint(states), memory=states), sums

    def _learn_group(
        self, name: str, team: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, MetricSums]:
        def learn(
            own: LearnerState, steps: Trajectory, key: Array
        ) -> tuple[LearnerState, MetricSums]:
            # The team's clock, which unlike these states' own is shared across a sweep.
            learned, sums = rule.learn(own._replace(clock=team.clock), steps, key)
            return learned._replace(clock=own.clock), sums

        rule, size = self.learner.widened(name).rule, self.learner.sizes[name]
        steps = _steps_of(name, size, self.learner.view, trajectory)
        if count := self.learner.separate(name):
            axes = Trajectory(**dict.fromkeys(Trajectory._fields, 2) | {"carry": 1})  # type: ignore[arg-type]
            each = jax.vmap(learn, (0, axes, 0))
            learned, sums = each(team.memory[name], steps, jax.random.split(key, count))
            return learned, jax.tree.map(lambda x: x.sum(0, dtype=x.dtype), sums)
        if size:
            rows = _merged(steps._replace(carry=()), 1)
            steps = rows._replace(carry=_merged(steps.carry, 0))
        return learn(team.memory[name], steps, key)


def _steps_of(name: str, size: int | None, view: View, team: Trajectory) -> Trajectory:
    """One group's part of the joint steps, as `[T, B, agents, ...]`."""
    seen = jax.vmap(jax.vmap(lambda obs: view(obs, name, size)))
    own = {
        "obs": seen(team.obs),
        "next_obs": seen(team.next_obs),
        "action": team.action[name],
        "reward": agent_rewards(team.next_obs)[name],
        "extras": {kind: x[name] for kind, x in team.extras.items()},
        "carry": dict(team.carry).get(name, ()),
    }
    emptied: dict[str, Any] = dict.fromkeys(own, ())
    shared = team._replace(**emptied)
    if size:
        shared = jax.tree.map(lambda x: jnp.repeat(x[:, :, None], size, 2), shared)
    return shared._replace(**own)


def _merged(tree: PyTree, axis: int) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, axis, axis + 2), tree)


def envs_of_groups(env: Env, view: View) -> dict[str, Env]:
    """For each group, an env with the spaces of one of its agents."""
    if not env.agent_groups:
        raise UsageError(
            "This learner needs an env with several agents, such as jaxmarl/MPE_simple_spread_v3 "
            "or a jaxrl.MultiAgentEnv; for one agent, use ppo. A run gives a learner function of "
            "your own the whole env only if that function has a setting share_weights."
        )
    figures = tuple(figures_of(env))
    return {
        x.name: simulator.StandIn(view.space(env, x), x.action_space, env.max_steps, figures)
        for x in env.agent_groups
    }


@checked()
def independent(
    recipe: Callable[[Env], Learner],
    env: Env,
    *,
    share_weights: bool = True,
    agent_ids: bool = False,
    global_state: bool = False,
) -> Learner:
    """Train the agents of a multi-agent env side by side, each on its own rewards (Tan 1993).

    `steps` and `num_envs` count joint steps and whole envs.

    Args:
        recipe: from the env that one agent sees to a learner, such as `jaxrl.dqn`. It is called
            once for each group of agents.
        env: a `MultiAgentEnv`, within any wrappers.
        share_weights: a group's agents have the same networks. Their recurrent states differ.
        agent_ids: add each agent's number to its observation, as `agent_id`.
        global_state: add the env's state, or else every agent's observation, as `global_state`.

    Returns:
        A learner whose policy acts for all the agents.
    """
    view = View(agent_ids, global_state)
    learners = {name: recipe(own) for name, own in envs_of_groups(env, view).items()}
    first = next(iter(learners.values()))
    if not first.episodes_run_on:
        raise UsageError("A team needs a learner whose episodes run on, such as ppo, sac or dqn.")
    shared = {
        x: getattr(first, x) for x in ("objective", "steps", "num_envs", "rollout_length", "gamma")
    }
    return IndependentLearners(
        env=env, networks={}, learners=learners, share_weights=share_weights, view=view, **shared
    )
