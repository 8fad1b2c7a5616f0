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
from jaxrl.core.settings import Count, Scalar, Several, checked, is_traced
from jaxrl.core.spaces import Discrete, Space
from jaxrl.errors import UsageError

_COSINES = 64


def _midpoints(count: int) -> Array:
    return (jnp.arange(count, dtype=jnp.float32) + 0.5) / count


def _scores(action_space: Space, count: int, dueling: bool) -> Agent:
    """Writes `atoms`, with `count` numbers for each action."""
    if not isinstance(action_space, Discrete):
        return Dense((count,), None, "atoms")
    layer = Dense((action_space.n + dueling, count), None, "atoms")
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
        low, high: the least and the greatest return, discounted and scaled, that it can hold.
        atoms: how many returns.
        dueling: add a state's logits to its actions' centred ones.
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
        quantiles: how many.
        dueling: add a state's quantiles to its actions' centred ones.
    """
    return chain(_scores(action_space, quantiles, dueling), stateless(_as_quantiles))


class ImplicitQuantiles(Agent):
    scores: Agent
    quantiles: int

    def init(self, key: Array, inputs: Named) -> Variables:
        features, (own_key, scores_key) = flatten(read(inputs)), jax.random.split(key)
        kernel = initializer(1.0)(own_key, (_COSINES, features.size), jnp.float32)
        scores = self.scores.init(scores_key, {"features": features}).params
        return Variables(params={"kernel": kernel, "scores": scores})

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        fractions = _midpoints(self.quantiles)
        if "training" in inputs:  # one from each of N equal parts of [0, 1]
            fractions += (jax.random.uniform(key, fractions.shape) - 0.5) / self.quantiles
        cosines = jnp.cos(jnp.pi * jnp.arange(_COSINES, dtype=jnp.float32) * fractions[:, None])
        mixed = flatten(read(inputs)) * jax.nn.relu(cosines @ variables.params["kernel"])

        def at_fraction(features: Array) -> Array:
            own = Variables(variables.params["scores"])
            return self.scores.step(own, (), {"features": features}, key)[1]["atoms"][..., 0]

        atoms = jax.vmap(at_fraction, out_axes=-1)(mixed)
        return carry, _with_mean(atoms.mean(-1), atoms=atoms, fractions=fractions)

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        # One draw serves the whole batch, so that the fractions are embedded only once.
        def one_sample(inputs: Named) -> Named:
            return self.step(variables, (), inputs, history.keys[0, 0])[1]

        return history.carry, jax.vmap(jax.vmap(one_sample))(history.inputs)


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
    """
    scores = chain(mlp(hidden, "relu"), _scores(action_space, 1, dueling))
    return ImplicitQuantiles(scores, quantiles)
