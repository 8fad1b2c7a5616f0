"""The two kinds of part, and decorators that make one from a function."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl.core.masked import masked_count
from jaxrl.core.settings import Scalar
from jaxrl.core.struct import PyTree
from jaxrl.objectives.batch import Batch
from jaxrl.objectives.networks import Networks

Figures = Mapping[str, Array]
LossFunction = Callable[[Batch, Networks, Array], Array | tuple[Array, Figures]]


@dataclasses.dataclass(frozen=True)
class Aggregation:
    """How a term's losses become one number.

    Attributes:
        weights: from the `[T, B]` mask of a whole optimiser step to each sample's weight.
        needs_sequences: whether minibatches must keep each column whole.
    """

    weights: Callable[[Array], Array]
    needs_sequences: bool = False


def _equal_samples(mask: Array) -> Array:
    return mask / jnp.maximum(masked_count(mask), 1)


def _equal_sequences(mask: Array) -> Array:
    columns = masked_count(jnp.ones(mask.shape[1], bool))
    return mask / (jnp.maximum(mask.sum(0, dtype=jnp.float32), 1) * columns)


sample_mean = Aggregation(_equal_samples)
"""Every unmasked sample counts alike."""

sequence_mean = Aggregation(_equal_sequences, needs_sequences=True)
"""Every column counts alike, however many of its samples are unmasked."""


@dataclasses.dataclass(frozen=True)
class Transform:
    """Maps a batch to a batch, once per batch.

    Attributes:
        apply: `(state, batch, nets, key) -> (state, batch)`.
        init: `nets -> state`, for a transform that remembers something between batches.
    """

    name: str
    apply: Callable[[PyTree, Batch, Networks, Array], tuple[PyTree, Batch]]
    init: Callable[[Networks], PyTree] = lambda nets: ()


@dataclasses.dataclass(frozen=True)
class Term:
    """Gives a loss per sample, once per minibatch.

    Attributes:
        loss: `(batch, nets, key) -> [T, B]` losses, or those and a dict of `[T, B]` figures to log.
        trains: the networks that its gradient reaches; the rest are constants to it.
        weight: multiplies the aggregated loss.
        mask: the batch entry that says which samples count.
    """

    name: str
    loss: LossFunction
    trains: tuple[str, ...]
    weight: Scalar = 1.0
    mask: str = "mask"
    aggregation: Aggregation = sample_mean

    def replace(self, **changes: Any) -> "Term":
        """A copy with, say, another `weight`, `mask` or `aggregation`."""
        return dataclasses.replace(self, **changes)


def transform(function: Callable[[Batch, Networks, Array], Batch]) -> Transform:
    """Make a transform without state from `function(batch, nets, key) -> batch`."""
    return Transform(function.__name__, lambda state, *inputs: (state, function(*inputs)))


def term(
    trains: str | tuple[str, ...],
    *,
    weight: Scalar = 1.0,
    mask: str = "mask",
    aggregation: Aggregation = sample_mean,
) -> Callable[[LossFunction], Term]:
    """Make a `Term` from `function(batch, nets, key)`. It is logged as `loss/<function name>`."""
    networks = (trains,) if isinstance(trains, str) else tuple(trains)
    return lambda loss: Term(loss.__name__, loss, networks, weight, mask, aggregation)
