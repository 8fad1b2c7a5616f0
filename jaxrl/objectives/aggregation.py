"""How a term's losses, one per sample, become one number."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxrl.core.masked import masked_count
from jaxrl.core.settings import Positive, checked


@dataclasses.dataclass(frozen=True)
class Aggregation:
    """How a term's losses, one per sample, are reduced to one number: a weighted sum.

    Attributes:
        weights: `(mask, columns, horizon) -> [T, B]` each sample's weight, from the mask of a whole
            optimiser step, its number of kept sequences (at least 1) and their greatest length.
        needs_sequences: whether minibatches must keep each sequence whole.
    """

    weights: Callable[[Array, Array, Array | int], Array]
    needs_sequences: bool = False


def _equal_samples(mask: Array, columns: Array, horizon: Array | int) -> Array:
    return mask / jnp.maximum(masked_count(mask), 1)


def _equal_sequences(mask: Array, columns: Array, horizon: Array | int) -> Array:
    return mask / (jnp.maximum(mask.sum(0, dtype=jnp.float32), 1) * columns)


def _summed_sequences(mask: Array, columns: Array, horizon: Array | int) -> Array:
    return mask / columns


sample_mean = Aggregation(_equal_samples)
"""Every unmasked sample counts alike."""

sequence_mean = Aggregation(_equal_sequences, needs_sequences=True)
"""Every sequence counts alike, however many of its samples are unmasked."""

sequence_sum = Aggregation(_summed_sequences, needs_sequences=True)
"""The mean over sequences of each sequence's sum."""


@checked()
def slot_mean(length: Positive | None = None) -> Aggregation:
    """Divide the summed loss by `sequences × length` (Liu et al. 2025, Dr. GRPO).

    Args:
        length: a constant length; by default `rollout_length`.

    Returns:
        The aggregation.
    """

    def weights(mask: Array, columns: Array, horizon: Array | int) -> Array:
        return mask / (columns * (horizon if length is None else length))

    return Aggregation(weights, needs_sequences=True)


@checked()
def sum_over(divisor: Positive | None = None) -> Aggregation:
    """Divide the summed loss by a constant, so that it grows with the number of sequences.

    Args:
        divisor: the constant; by default `rollout_length`.

    Returns:
        The aggregation.
    """

    def weights(mask: Array, columns: Array, horizon: Array | int) -> Array:
        return mask.astype(jnp.float32) / (horizon if divisor is None else divisor)

    return Aggregation(weights, needs_sequences=divisor is None)
