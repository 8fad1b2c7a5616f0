"""Heads that write a distribution of returns for each action, and its mean as `q`.

A distribution is `atoms`, `[actions, N]` possible returns, with either their `atom_logits` or,
where the atoms are equally likely quantiles, their `[N]` `fractions`. A critic of continuous
actions has no axis of actions.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.combinators import chain, stateless
from jaxrl.agents.dense import Dense, Widths, initializer, mlp
from jaxrl.agents.features import flatten, read
from jaxrl.core import Agent, History, Named, PyTree, Variables
from jaxrl.core.agent import TRAINING
from jaxrl.core.settings import Count, Scalar, Several, checked, is_traced
from jaxrl.core.spaces import Discrete, Space
from jaxrl.errors import UsageError

_COSINES = 64


def _midpoints(count: int) -> Array:
    return (jnp.arange(count, dtype=jnp.float32) + 0.5) / count


def _require_features(inputs: Named) -> None:
    if "q" in inputs:
        raise UsageError(
            "The network writes 'q' itself, but a head of returns needs its features. "
            "Have it return its last hidden layer."
        )


class Scores(Dense):
    def init(self, key: Array, inputs: Named) -> Variables:
        _require_features(inputs)
        return super().init(key, inputs)


def _scores(action_space: Space, count: int, dueling: bool) -> Agent:
    """Writes `atoms`, with `count` numbers for each action."""
    if not isinstance(action_space, Discrete):
        return Scores((count,), None, "atoms")
    layer = Scores((action_space.n + dueling, count), None, "atoms")
    return chain(layer, stateless(_value_and_advantages)) if dueling else layer


def _value_and_advantages(inputs: Named) -> Named:
    value, advantages = inputs["atoms"][:1], inputs["atoms"][1:]
    return {"atoms": value + advantages - advantages.mean(0)}


def _with_mean(q: Array, **writes: Array) -> Named:
    # Given `logits`, a learner's `q_head` adds no layer of its own.
    return writes | {"q": q} | ({"logits": q} if q.ndim else {})


class FixedAtoms(Agent):
    low: Scalar
    high: Scalar

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        logits = inputs["atoms"]
        atoms = jnp.linspace(self.low, self.high, logits.shape[-1], dtype=jnp.float32)
        q = (jax.nn.softmax(logits) * atoms).sum(-1)
        return carry, _with_mean(q, atoms=jnp.broadcast_to(atoms, logits.shape), atom_logits=logits)


@checked()
def categorical_q_head(
    action_space: Space, low: Scalar, high: Scalar, atoms: Several = 51, *, dueling: bool = False
) -> Agent:
    """A probability for each of evenly spaced returns (Bellemare et al. 2017, C51).

    Args:
        action_space: with a `Discrete` one, each action gets a distribution.
        low: the least return, discounted and scaled, that it can represent.
        high: the greatest such return.
        atoms: the number of returns in the support.
        dueling: add a state's logits to its actions' centred ones.

    Returns:
        An agent that writes `atoms` and `atom_logits`, and the distribution's mean as `q`.
    """
    if not (is_traced(low) or is_traced(high) or low < high):
        raise UsageError(f"The range of returns is empty: it runs from {low:g} to {high:g}.")
    return chain(_scores(action_space, atoms, dueling), FixedAtoms(low, high))


def _as_quantiles(inputs: Named) -> Named:
    atoms = inputs["atoms"]
    return _with_mean(atoms.mean(-1), fractions=_midpoints(atoms.shape[-1]))


@checked()
def quantile_head(action_space: Space, quantiles: Count = 32, *, dueling: bool = False) -> Agent:
    """The return at each of evenly spaced quantiles (Dabney et al. 2018, QR-DQN).

    Args:
        action_space: with a `Discrete` one, each action gets a distribution.
        quantiles: the number of quantiles.
        dueling: add a state's quantiles to its actions' centred ones.

    Returns:
        An agent that writes `atoms` and their `fractions`, and the distribution's mean as `q`.
    """
    return chain(_scores(action_space, quantiles, dueling), stateless(_as_quantiles))


class ImplicitQuantiles(Agent):
    scores: Agent
    quantiles: int

    def init(self, key: Array, inputs: Named) -> Variables:
        _require_features(inputs)
        features, (own_key, scores_key) = flatten(read(inputs)), jax.random.split(key)
        kernel = initializer(1.0)(own_key, (_COSINES, features.size), jnp.float32)
        scores = self.scores.init(scores_key, {"features": features}).params
        return Variables(params={"kernel": kernel, "scores": scores})

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        one = jax.tree.map(lambda x: x[None, None], (read(inputs), key))
        shown = {"features": one[0]} | (TRAINING if "training" in inputs else {})
        writes = self.replay(variables, History(shown, jnp.zeros((1, 1), bool), one[1], ()))[1]
        return carry, jax.tree.map(lambda x: x[0, 0], writes)

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        fractions, key = _midpoints(self.quantiles), history.keys[0, 0]
        if "training" in history.inputs:  # one from each of N equal parts, for the whole batch
            fractions += (jax.random.uniform(key, fractions.shape) - 0.5) / self.quantiles
        cosines = jnp.cos(jnp.pi * jnp.arange(_COSINES, dtype=jnp.float32) * fractions[:, None])
        embedded = jax.nn.relu(cosines @ variables.params["kernel"])
        features = jax.vmap(flatten)(jax.tree.map(_as_samples, read(history.inputs)))
        # The scores' history has a row for each sample and a column for each quantile.
        grid = len(features), self.quantiles
        mixed = {"features": features[:, None] * embedded}
        each = History(mixed, jnp.zeros(grid, bool), jnp.broadcast_to(key, grid), ())
        scores = self.scores.replay(Variables(variables.params["scores"]), each)[1]["atoms"]
        atoms = jnp.moveaxis(scores[..., 0], 1, -1)
        atoms = atoms.reshape(history.first.shape + atoms.shape[1:])
        fractions = jnp.broadcast_to(fractions, (*history.first.shape, self.quantiles))
        means = jax.vmap(jax.vmap(_with_mean))(atoms.mean(-1))
        return history.carry, means | {"atoms": atoms, "fractions": fractions}


def _as_samples(x: Array) -> Array:
    return jax.lax.collapse(x, 0, 2)


@checked()
def implicit_quantile_head(
    action_space: Space, quantiles: Count = 16, hidden: Widths = (64,), *, dueling: bool = False
) -> Agent:
    """The return as a function of the quantile (Dabney et al. 2018, IQN).

    A training pass draws its quantiles at random. Every other pass takes evenly spaced ones, so
    the greedy policy and its export are deterministic.

    Args:
        action_space: with a `Discrete` one, each action gets a distribution.
        quantiles: how many a pass takes.
        hidden: the layers after the features have been multiplied by a quantile's embedding.
        dueling: add a state's quantiles to its actions' centred ones.

    Returns:
        An agent that writes `atoms` and their `fractions`, and the distribution's mean as `q`.
    """
    scores = chain(mlp(hidden, "relu"), _scores(action_space, 1, dueling))
    return ImplicitQuantiles(scores, quantiles)
