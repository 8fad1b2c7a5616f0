"""Action distributions. Each is a pytree, and leading axes are batch axes.

A *draw* is what `sample` returns and `log_prob` scores; `to_action` turns it into an action.
They differ only for `TanhGaussian`, whose draw is the value before the tanh.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.devices import tuning
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.struct import Struct
from jaxrl.errors import UsageError

# Finite, so that an illegal action's 0 × log 0 and a row with no legal action give no NaN.
_ILLEGAL_LOGIT = -1e30
_FEW_CHOICES = 8
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Struct):
    """A distribution over actions, which a policy writes as `dist`.

    A *draw* is a sample before any squashing, and `to_action` turns it into the action.
    """

    def sample(self, key: Array) -> Array:
        """Sample from the distribution.

        Args:
            key: a PRNG key.

        Returns:
            One draw for each of the leading `[...]` entries.
        """
        raise NotImplementedError

    def mode(self) -> Array:
        """Take the greedy choice.

        Returns:
            The most likely draw.
        """
        raise NotImplementedError

    def log_prob(self, draw: Array) -> Array:
        """Compute log π(a|s).

        Args:
            draw: as `sample` gives it.

        Returns:
            `[...]` the log-probability, or log-density, of the action that the draw stands for.
        """
        raise NotImplementedError

    def entropy(self, key: Array | None = None) -> Array:
        """Compute the entropy.

        Args:
            key: a PRNG key, which only a distribution without a closed form needs.

        Returns:
            `[...]` the entropy, or an estimate of it from one sample.
        """
        raise UsageError(
            f"A {type(self).__name__} policy has no entropy: drop the part that reads it."
        )

    def expected_score(self) -> Array | None:
        """`[...]` the mean of `p (entropy + log p)` over a discrete choice; None for any other."""
        return None

    def to_action(self, draw: Array) -> Array:
        """Turn a draw into an action.

        Args:
            draw: as `sample` gives it.

        Returns:
            The action, which for most distributions is the draw itself.
        """
        return draw


class Categorical(Distribution):
    """A categorical distribution over `n` choices, with action masking.

    Attributes:
        logits: `[..., n]` unnormalised log-probabilities.
        mask: `[..., n]` false for the choices that never occur.
    """

    logits: Array
    mask: Array | None = None

    @property
    def legal_logits(self) -> Array:
        if self.mask is None:
            return jnp.asarray(self.logits)
        return jnp.where(self.mask, self.logits, _ILLEGAL_LOGIT)

    @property
    def log_probs(self) -> Array:
        """`[..., n]` the log-probability of each choice."""
        return _log_softmax(self.legal_logits)

    @property
    def probs(self) -> Array:
        """`[..., n]` the probability of each choice."""
        return jnp.exp(self.log_probs)

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.legal_logits).astype(jnp.int32)

    def mode(self) -> Array:
        return jnp.argmax(self.legal_logits, axis=-1).astype(jnp.int32)

    def log_prob(self, draw: Array) -> Array:
        return pick(self.log_probs, draw)

    def entropy(self, key: Array | None = None) -> Array:
        return -self.expect(self.log_probs)

    def expected_score(self) -> Array:
        return self.expect(self.probs * (self.entropy()[..., None] + self.log_probs))

    def expect(self, values: Array) -> Array:
        """`[...]` mean of `[..., n]` values; those of impossible choices are never read."""
        probs = self.probs
        return _over_choices(jnp.add, probs * jnp.where(probs > 0, values, 0))


@shares_arguments(Categorical)
class Greedy(Categorical):
    """Always the legal choice with the highest score, as for action values.

    Attributes:
        logits: `[..., n]` the scores.
    """

    @property
    def log_probs(self) -> Array:
        best = self.mode()[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(best, 0, _ILLEGAL_LOGIT).astype(self.logits.dtype)

    def sample(self, key: Array) -> Array:
        return self.mode()


def pick(values: Array, index: Array) -> Array:
    """`values[..., index]`. A select rather than a gather, whose gradient is a slow scatter."""
    chosen = jnp.expand_dims(index, -1) == jnp.arange(values.shape[-1])
    return _over_choices(jnp.add, jnp.where(chosen, values, 0))


def _log_softmax(logits: Array) -> Array:
    shifted = logits - jax.lax.stop_gradient(_over_choices(jnp.maximum, logits))[..., None]
    return shifted - jnp.log(_over_choices(jnp.add, jnp.exp(shifted)))[..., None]


def _over_choices(combine: Any, x: Array) -> Array:
    """Reduce the last axis by a ufunc. Written out for a few choices, it fuses with other work."""
    if tuning.form().fuses and x.shape[-1] <= _FEW_CHOICES:
        return functools.reduce(combine, jnp.unstack(x, axis=-1))
    return combine.reduce(x, axis=-1)


class MultiCategorical(Distribution):
    """Independent categorical distributions, for a `MultiDiscrete` space.

    Attributes:
        logits: `[..., sum(nvec)]` the options of each choice, one after another.
        nvec: the number of options in each choice.
        mask: `[..., sum(nvec)]` false for the options that never occur.
    """

    logits: Array
    nvec: tuple[int, ...]
    mask: Array | None = None

    def stacked(self) -> Categorical:
        index, exists = _padded_layout(self.nvec)
        mask = jnp.asarray(exists) if self.mask is None else self.mask[..., index] & exists
        return Categorical(self.logits[..., index], mask)

    def sample(self, key: Array) -> Array:
        return self.stacked().sample(key)

    def mode(self) -> Array:
        return self.stacked().mode()

    def log_prob(self, draw: Array) -> Array:
        return self.stacked().log_prob(draw).sum(-1)

    def entropy(self, key: Array | None = None) -> Array:
        return self.stacked().entropy().sum(-1)


def _padded_layout(nvec: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Where each choice's options lie in the flat logits, as rows of equal length."""
    counts = np.asarray(nvec)[:, None]
    option = np.arange(counts.max())
    exists = option < counts
    return np.where(exists, np.cumsum(counts, axis=0) - counts + option, 0), exists


class Gaussian(Distribution):
    """A diagonal Gaussian over the last axis.

    Attributes:
        mean: `[..., D]` the mean.
        log_std: `[..., D]` the logarithm of the standard deviation.
    """

    mean: Array
    log_std: Array

    def sample(self, key: Array) -> Array:
        noise = jax.random.normal(key, self.mean.shape, self.mean.dtype)
        return self.mean + _scaled(noise, self.log_std)

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, draw: Array) -> Array:
        standard = (draw - self.mean) * jnp.exp(-self.log_std)
        return jnp.sum(-0.5 * jnp.square(standard) - self.log_std - _HALF_LOG_TWO_PI, axis=-1)

    def entropy(self, key: Array | None = None) -> Array:
        log_std = jnp.broadcast_to(self.log_std, self.mean.shape)
        return jnp.sum(log_std + 0.5 + _HALF_LOG_TWO_PI, axis=-1)


@jax.custom_jvp
def _scaled(noise: Array, log_std: Array) -> Array:
    # XLA would copy a product, and with it the making of the noise, into every kernel that reads
    # the draw. A quotient it computes once.
    return noise / jnp.exp(-log_std)


_scaled.defjvps(None, lambda tangent, scaled, noise, log_std: scaled * tangent)


@shares_arguments(Gaussian)
class TanhGaussian(Gaussian):
    """A Gaussian draw u, squashed by tanh and rescaled to `[low, high]` in each dimension.

    The log-Jacobian of the tanh is `2 (ln 2 - u - softplus(-2u))`, which stays finite where
    `tanh u` rounds to 1.

    Attributes:
        low: the action's lower bounds.
        high: its upper bounds.
    """

    low: float | Array = -1.0
    high: float | Array = 1.0

    def to_action(self, draw: Array) -> Array:
        action = self.low + (jnp.tanh(draw) + 1) * (self.high - self.low) / 2
        # Only rounding can leave the bounds; a clip would halve the gradient on them.
        return jnp.where(action > self.high, self.high, action)

    def log_prob(self, draw: Array) -> Array:
        return super().log_prob(draw) - self._log_jacobian(draw)

    def entropy(self, key: Array | None = None) -> Array:
        """An unbiased estimate from one draw."""
        if key is None:
            raise TypeError("TanhGaussian's entropy has no closed form: call entropy(key).")
        return super().entropy() + self._log_jacobian(self.sample(key))

    def _log_jacobian(self, draw: Array) -> Array:
        squash = 2 * (math.log(2) - draw - jax.nn.softplus(-2 * draw))
        return jnp.sum(squash + jnp.log((self.high - self.low) / 2), axis=-1)


class Deterministic(Distribution):
    """One action within `[low, high]`. Samples explore around it, and have no density.

    Attributes:
        action: `[..., D]` the action without noise.
        noise: the samples' standard deviation, in units of half the range.
        low: the action's lower bounds.
        high: its upper bounds.
    """

    action: Array
    noise: Array
    low: Array
    high: Array

    def nudged(self, offset: Array) -> Array:
        """The action moved by this many half ranges, and held within the bounds."""
        return jnp.clip(self.action + offset * (self.high - self.low) / 2, self.low, self.high)

    def sample(self, key: Array) -> Array:
        standard = jax.random.normal(key, self.action.shape, self.action.dtype)
        return self.nudged(self.noise * standard)

    def mode(self) -> Array:
        return self.action

    def log_prob(self, draw: Array) -> Array:
        return jnp.full(self.action.shape[:-1], jnp.nan, self.action.dtype)
