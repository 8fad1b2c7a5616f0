"""A continual subspace of policies (Gaya et al. 2023): each task mixes a few anchors' weights."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents import acting
from jaxrl.agents.combinators import Chain
from jaxrl.agents.dense import Dense
from jaxrl.continual.method import (
    Keep,
    Method,
    Place,
    Recipe,
    Trained,
    count_weights,
    visited,
    writes_for,
)
from jaxrl.continual.scores import mean_scores
from jaxrl.core import (
    Agent,
    Env,
    History,
    Named,
    Policy,
    PyTree,
    Step,
    Tree,
    Variables,
    Wrapper,
    trees,
)
from jaxrl.core.distributions import Categorical
from jaxrl.core.env import reset_env, step_env
from jaxrl.core.keys import derive_key
from jaxrl.core.settings import Count, NonNegative, checked
from jaxrl.core.spaces import Box, Dict, Space
from jaxrl.errors import UsageError
from jaxrl.learners import Learner

_MIXTURE, _WHOLE = "anchor_mixture", "whole_obs"
_STATES, _CANDIDATES_AT_ONCE = 64, 64


class Anchors(NamedTuple):
    """One for each task so far. Those that were not worth keeping stay, so shapes are static."""

    params: PyTree  # [tasks, ...]
    active: Array  # [tasks]


def _draw(key: Array, active: Array, with_newest: Array | bool) -> Array:
    """A flat Dirichlet over the active anchors and, maybe, one more."""
    amounts = jax.random.exponential(key, (len(active) + 1,)) + 1e-9
    amounts *= jnp.append(active, with_newest)
    return amounts / amounts.sum()


def _with_mixture(obs: PyTree, mixture: PyTree) -> Named:
    return (dict(obs) if isinstance(obs, Mapping) else {_WHOLE: obs}) | {_MIXTURE: mixture}


def _without_mixture(obs: Named) -> PyTree:
    return obs.get(_WHOLE, {name: x for name, x in obs.items() if name != _MIXTURE})


class Mixing(Wrapper):
    """Draws a mixture every `period` steps and shows it, so critics and replay see it too."""

    active: Tree
    period: int

    @property
    def observation_space(self) -> Space:
        return Dict(_with_mixture(self.env.observation_space, Box(0, 1, (len(self.active) + 1,))))

    def _mixture(self, key: Array) -> Array:
        coin_key, key = jax.random.split(derive_key(key, 3))
        return _draw(key, self.active, jax.random.bernoulli(coin_key))

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        (state, obs), mixture = reset_env(self.env, key), self._mixture(key)
        return (state, mixture, jnp.int32(0)), _with_mixture(obs, mixture)

    def step(self, key: Array, state: PyTree, action: PyTree) -> tuple[PyTree, Step]:
        (inner, step), time = step_env(self.env, key, state[0], action), state[2] + 1
        mixture = jnp.where(time % self.period == 0, self._mixture(key), state[1])
        return (inner, mixture, time), step._replace(obs=_with_mixture(step.obs, mixture))


@dataclasses.dataclass(frozen=True)
class _Kernel:
    """`Σ αᵢ Wᵢ`, for `x @ kernel`. Forming the sum for every sample would cost far more."""

    mixture: Array
    kernels: Array

    def __rmatmul__(self, x: Array) -> Array:
        return jnp.outer(self.mixture, x).ravel() @ jax.lax.collapse(self.kernels, 0, 2)


def _mixed(mixture: Array, anchors: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jnp.tensordot(mixture, x, 1), anchors)


class Subspace(Agent):
    """Acts with the mixture that it observes. Its `params` are the newest anchor."""

    agent: Chain
    start: Tree

    def init(self, key: Array, inputs: Named) -> Variables:
        return self.start

    def anchors(self, variables: Variables) -> PyTree:
        older, _ = variables.frozen
        return jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), older, variables.params)

    def at(self, variables: Variables, mixture: Array) -> Variables:
        params = _mixed(mixture, self.anchors(variables))
        return variables._replace(params=params, frozen=variables.frozen[1])

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        mixture, anchors = inputs["obs"][_MIXTURE], self.anchors(variables)
        own = self.at(variables, mixture)
        for label, member in zip(self.agent.labels, self.agent.members, strict=True):
            if isinstance(member, Dense) and member.dtype == "float32" and label in anchors:
                own.params[label]["kernel"] = _Kernel(mixture, anchors[label]["kernel"])
        return self.agent.step(own, carry, inputs | {"obs": _without_mixture(inputs["obs"])}, key)

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        inputs = history.inputs | {"obs": _without_mixture(history.inputs["obs"])}
        own = variables._replace(frozen=variables.frozen[1])
        return self.agent.adapt(own, history._replace(inputs=inputs), live)


class CSP(Keep):
    """It keeps its `Anchors`."""

    gain: NonNegative
    period: int
    candidates: int
    finalists: int
    episodes: int

    @property
    def carries_critic(self) -> bool:
        return False

    def check(self, learner: Learner, tasks: int) -> None:
        if "critic" not in learner.networks:
            raise UsageError("csp ranks mixtures by a critic: use ppo, sac or td3.")
        if learner.networks["critic"].torso:
            raise UsageError("csp needs a critic with weights of its own: drop shared_torso.")

    def env(self, place: Place, env: Env) -> Env:
        return env if place.latest is None else Mixing(env, place.kept.active, self.period)

    def learner(self, place: Place, recipe: Recipe, env: Env) -> Learner:
        if place.latest is None:
            return recipe(env)
        (agent, variables), (older, active) = place.latest, place.kept
        mean = _mixed(active / active.sum(), older)
        start = variables._replace(params=mean, frozen=(older, variables.frozen))
        return recipe(env).with_network("actor", agent=Subspace(agent, start))

    def measure(self, place: Place, learner: Learner, trained: Trained, key: Array) -> Named:
        """The critic picks finalists without and with the new anchor, and episodes decide."""
        actor, env = learner.networks["actor"].agent, learner.env
        if not (isinstance(actor, Subspace) and isinstance(env, Mixing)):
            return {}
        states_key, draw_key, play_key = jax.random.split(key, 3)
        states = visited(learner, trained, states_key, _STATES)

        def finalists(with_newest: Array) -> Array:
            keys = jax.random.split(draw_key, max(self.candidates // 2, self.finalists))
            drawn = jax.vmap(lambda key: _draw(key, place.kept.active, with_newest))(keys)
            values = jax.lax.map(
                lambda mixture: _value(learner, trained, states, mixture),
                drawn,
                batch_size=_CANDIDATES_AT_ONCE,
            )
            return drawn[jax.lax.top_k(values, self.finalists)[1]]

        mixtures = jax.lax.map(finalists, jnp.array([False, True]))
        agent = acting(actor.agent, env.action_space)
        played = [
            (env.env, Policy(agent, actor.at(trained["actor"], mixture)))
            for mixture in jax.lax.collapse(mixtures, 0, 2)
        ]
        returns = mean_scores(played, play_key, self.episodes).reshape(2, -1)
        old, new = returns.max(1)
        grows = ((new > old) & (new - old >= self.gain * jnp.abs(old))).astype(jnp.int32)
        return {"mixture": mixtures[grows, returns[grows].argmax()], "grows": grows > 0}

    def remember(self, place: Place, actor: Policy, measured: Named) -> tuple[Policy, PyTree]:
        agent, variables = actor
        if not isinstance(agent, Subspace):
            return actor, Anchors(trees.repeat(variables.params, 1), jnp.ones(1, bool))
        active = jnp.append(place.kept.active, measured["grows"])
        network = Policy(agent.agent, agent.at(variables, measured["mixture"]))
        return network, Anchors(agent.anchors(variables), active)

    def size(self, place: Place) -> Array | int:
        return place.kept.active.sum() * (count_weights(place.latest) + place.task)


def _value(learner: Learner, trained: Trained, states: Named, mixture: Array) -> Array:
    """The critic's mean value of acting with a mixture."""
    actor, critic = (Policy(learner.networks[n].agent, trained[n]) for n in ("actor", "critic"))

    def of_state(obs: Named) -> Array:
        obs = obs | {_MIXTURE: mixture}
        dist = writes_for(actor, obs)["dist"]
        writes = writes_for(critic, obs, action=dist.to_action(dist.mode()))
        if "value" in writes:
            return writes["value"]
        return (
            dist.expect(writes["q"].min(0)) if isinstance(dist, Categorical) else writes["q"].min()
        )

    return jax.vmap(of_state)(states).mean()


@checked()
def csp(
    *,
    gain: NonNegative = 0.1,
    period: Count = 10,
    candidates: Count = 4096,
    finalists: Count = 8,
    episodes: Count = 16,
) -> Method:
    """Continual subspace of policies (Gaya et al. 2023).

    Each task trains one more anchor on random mixtures of all the anchors' weights, and then
    chooses one mixture.

    Args:
        gain: keep the new anchor only if it adds this share to the old ones' best return.
        period: steps between draws of the mixture. Half the draws leave the new anchor out.
        candidates: mixtures for the critic to rank, half of them with the new anchor.
        finalists: how many of each half are then evaluated in the env.
        episodes: the episodes that each finalist plays, beyond the task's steps.

    Returns:
        The method.
    """
    return CSP(gain, period, candidates, finalists, episodes)
