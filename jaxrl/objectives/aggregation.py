"""How a term's losses, one per sample, become one number."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxrl.core.masked import masked_count
from jaxrl.core.settings import Positive, checked


@dataclasses.dataclass(frozen=True)
class Aggregation:
    """A weighted sum.

    Attributes:
        weights: `(mask, columns, horizon) -> [T, B]` each sample's weight, from the mask of a
            whole optimiser step, its kept columns (at least 1) and their most rows.
        needs_sequences: whether minibatches must keep each column whole.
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
"""Every column counts alike, however many of its samples are unmasked."""

sequence_sum = Aggregation(_summed_sequences, needs_sequences=True)
"""The mean over columns of each column's sum."""


@checked()
def slot_mean(length: Positive | None = None) -> Aggregation:
    """The sum over `columns × length`, by default `rollout_length` (Liu et al. 2025, Dr. GRPO)."""

    def weights(mask: Array, columns: Array, horizon: Array | int) -> Array:
        return mask / (columns * (horizon if length is None else length))

    return Aggregation(weights, needs_sequences=True)


@checked()
def sum_over(divisor: Positive | None = None) -> Aggregation:
    """The sum over a constant, by default `rollout_length`. It grows with the number of columns."""

    def weights(mask: Array, columns: Array, horizon: Array | int) -> Array:
        return mask.astype(jnp.float32) / (horizon if divisor is None else divisor)

    return Aggregation(weights, needs_sequences=divisor is None)
