"""Layer normalisation, batch normalisation and dropout."""

from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.dense import Activation, activation_function
from jaxrl.agents.features import flatten, read
from jaxrl.core import Agent, History, Named, PyTree, Variables
from jaxrl.core.keys import derive, quick_uniform
from jaxrl.core.masked import Moments, masked_mean
from jaxrl.core.settings import THRESHOLD, Fraction, Range, Scalar, Whole, checked

DropRate = Annotated[Scalar, Range(0, 0.99), THRESHOLD]

_EPSILON = 1e-3  # CrossQ's, which keeps a constant input's gradient small
_MOST_RATIO, _MOST_SHIFT = 3.0, 5.0  # renormalisation's r and d (Ioffe 2017)


def _as_array(features: PyTree) -> Array:
    """One sample. An array keeps its axes, of which the last holds its channels."""
    return features if getattr(features, "ndim", 0) else flatten(features)


def _scale_and_shift(inputs: Named) -> dict[str, Array]:
    zeros = jnp.zeros(_as_array(read(inputs)).shape[-1], jnp.float32)
    return {"scale": zeros + 1, "shift": zeros}


class LayerNorm(Agent):
    activation: Callable[[Array], Array] | None

    def init(self, key: Array, inputs: Named) -> Variables:
        return Variables(params=_scale_and_shift(inputs))

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        x = jax.nn.standardize(_as_array(read(inputs)))
        x = x * variables.params["scale"] + variables.params["shift"]
        return carry, {"features": self.activation(x) if self.activation else x}


@checked()
def layer_norm(activation: Activation | None = None) -> Agent:
    """Standardise each sample's features over their last axis (Ba et al. 2016).

    Args:
        activation: a function to apply afterwards, or its name in `jax.nn`.

    Returns:
        An agent that writes `features`.
    """
    return LayerNorm(activation_function(activation) if activation else None)


class BatchNorm(Agent):
    momentum: Fraction
    renormalize_after: int | None

    @property
    def adapts_in_training(self) -> bool:
        return True

    def init(self, key: Array, inputs: Named) -> Variables:
        params = _scale_and_shift(inputs)
        unseen = Moments(jnp.zeros((), jnp.float32), params["shift"], params["scale"])
        return Variables(params, unseen)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        _, mean, variance = variables.stats
        # ONNX Runtime's optimiser breaks on a product with rsqrt where the mean is 0.
        standard = (_as_array(read(inputs)) - mean) / jnp.sqrt(variance + _EPSILON)
        return carry, {"features": standard * variables.params["scale"] + variables.params["shift"]}

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        if "training" not in history.inputs:
            return super().replay(variables, history)
        x, mean, variance = _with_moments(history)
        scale, shift = variables.params["scale"], variables.params["shift"]
        if self.renormalize_after is not None:
            seen, is_due = variables.stats, variables.stats.size >= self.renormalize_after
            spread = jnp.sqrt(seen.variance + _EPSILON)
            ratio = jnp.clip(jnp.sqrt(variance + _EPSILON) / spread, 1 / _MOST_RATIO, _MOST_RATIO)
            gap = jnp.clip((mean - seen.mean) / spread, -_MOST_SHIFT, _MOST_SHIFT)
            ratio, gap = jax.lax.stop_gradient((ratio, gap))
            scale, shift = scale * jnp.where(is_due, ratio, 1), shift + scale * is_due * gap
        features = (x - mean) * (scale * jax.lax.rsqrt(variance + _EPSILON)) + shift
        return history.carry, {"features": features}

    def adapt(self, variables: Variables, history: History, live: Array) -> PyTree:
        if "training" not in history.inputs:
            return variables.stats
        (_, mean, variance), seen = _with_moments(history), variables.stats
        # The first batches count in full, so that the moments owe nothing to their start.
        share = jnp.maximum(1 - self.momentum, 1 / (seen.size + 1))
        return Moments(
            seen.size + 1,
            seen.mean + share * (mean - seen.mean),
            seen.variance + share * (variance - seen.variance),
        )


def _with_moments(history: History) -> tuple[Array, Array, Array]:
    """`[T, B, ...]` features, and each channel's mean and variance over the live samples."""
    x = jax.vmap(jax.vmap(_as_array))(read(history.inputs))
    live = history.inputs.get("live", jnp.ones(history.first.shape, bool))

    def by_channel(x: Array) -> Array:
        return masked_mean(x, live).reshape(-1, x.shape[-1]).mean(0)

    mean = by_channel(x)
    return x, mean, by_channel(jnp.square(x - mean))


@checked()
def batch_norm(momentum: Fraction = 0.99, *, renormalize_after: Whole | None = None) -> Agent:
    """Standardise each channel over the batch (Ioffe and Szegedy 2015).

    A training pass uses its batch's moments, and every other pass their running means.

    Args:
        momentum: the share of the running moments that a training pass leaves as it was.
        renormalize_after: from this many training passes on, correct the batch's moments towards
            the running ones (batch renormalisation, Ioffe 2017).

    Returns:
        An agent that writes `features`.
    """
    return BatchNorm(momentum, renormalize_after)


class Dropout(Agent):
    rate: Fraction
    always: bool

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        if not (self.always or "training" in inputs):
            return carry, {}
        leaves, structure = jax.tree.flatten(read(inputs))
        kept = [
            jnp.where(quick_uniform(derive(key, index), x.shape) < self.rate, 0, x)
            / (1 - self.rate)
            for index, x in enumerate(leaves)
        ]
        return carry, {"features": jax.tree.unflatten(structure, kept)}

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        return self.step(variables, history.carry, history.inputs, history.keys[0, 0])


@checked()
def dropout(rate: DropRate, *, always: bool = False) -> Agent:
    """Zero a random share of the features in a training pass (Srivastava et al. 2014).

    Args:
        rate: that share. The other features grow to keep the mean.
        always: drop features in every other pass too, as DroQ's critics do.

    Returns:
        An agent that writes `features`.
    """
    return Dropout(rate, always)
