"""Standardise features by their running moments."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.features import read
from jaxrl.core import Agent, History, Named, PyTree, Variables
from jaxrl.core.masked import Moments, masked_moments, merge_moments
from jaxrl.core.settings import Positive

_VARIANCE_FLOOR = 1e-8


class Normalizer(Agent):
    clip: Positive

    def init(self, key: Array, inputs: Named) -> Variables:
        def unseen(x: Array) -> Moments:
            return Moments(jnp.zeros((), jnp.float32), jnp.zeros_like(x), jnp.ones_like(x))

        return Variables(stats=jax.tree.map(unseen, read(inputs)))

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        def standardize(x: Array, seen: Moments) -> Array:
            # ONNX Runtime's optimiser breaks on a product with rsqrt where the mean is 0.
            scaled = (x - seen.mean) / jnp.sqrt(seen.variance + _VARIANCE_FLOOR)
            return jnp.clip(scaled, -self.clip, self.clip)

        return carry, {"features": jax.tree.map(standardize, read(inputs), variables.stats)}

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        return jax.tree.map(
            lambda x, seen: merge_moments(seen, masked_moments(x, live)),
            read(history.inputs),
            variables.stats,
        )


def normalizer(clip: Positive = 10.0) -> Agent:
    """Standardise each feature by its running mean and variance (observation normalisation).

    The moments are `stats`: they travel with the policy, a learner updates them between iterations,
    and evaluation leaves them alone.

    Args:
        clip: the result is clipped to `±clip`.

    Returns:
        An agent that writes `features`.
    """
    return Normalizer(clip)
