"""Statistics over the unmasked entries of a batch. Masked entries may hold anything, NaN too."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from jaxrl.core import trees


class Moments(NamedTuple):
    size: Array
    mean: Array
    variance: Array  # divided by the size


def masked_count(mask: Array) -> Array:
    """The number of unmasked entries, as float32."""
    return jnp.sum(mask, dtype=jnp.float32)


def masked_sum(x: Array, mask: Array) -> Array:
    """Sum over the leading axes that `mask` covers."""
    chex.assert_equal_shape_prefix([x, mask], mask.ndim)
    kept = trees.where(mask.astype(bool), x, jnp.zeros((), x.dtype))
    return jnp.sum(kept, axis=tuple(range(mask.ndim)))


def masked_mean(x: Array, mask: Array) -> Array:
    """Average the entries that count.

    Args:
        x: `[..., *rest]` the values.
        mask: `[...]` true for the entries that count.

    Returns:
        `[*rest]` their mean, or 0 if there are none.
    """
    return masked_sum(x, mask) / jnp.maximum(masked_count(mask), 1)


def masked_moments(x: Array, mask: Array) -> Moments:
    """Count, mean and variance, from centred values so that a large mean costs no precision."""
    rough = masked_mean(x, mask)
    mean = rough + masked_mean(x - rough, mask)
    centred = trees.where(mask.astype(bool), x - mean, jnp.zeros((), mean.dtype))
    return Moments(masked_count(mask), mean, masked_mean(jnp.square(centred), mask))


def merge_moments(a: Moments, b: Moments) -> Moments:
    """The moments of two samples together (Chan, Golub and LeVeque's update)."""
    count = a.size + b.size
    share = b.size / jnp.maximum(count, 1)
    gap = b.mean - a.mean
    variance = (1 - share) * (a.variance + share * jnp.square(gap)) + share * b.variance
    return Moments(count, a.mean + share * gap, variance)
