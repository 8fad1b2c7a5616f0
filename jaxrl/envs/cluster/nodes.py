"""The model of nodes that pod placement, trace replay and the machines share.

Amounts have the resources on their first axis and the nodes on their last, so that a comparison
runs along the nodes.
"""

import functools
import operator
from collections.abc import Iterable

import jax.numpy as jnp
from jax import Array

CPU, MEMORY, GPU = range(3)  # where GPUs are shared, each has a row, from `GPU` on
MOST_NODES = 100_000


def fits(need: Iterable[Array], free: Iterable[Array]) -> Array:
    """Where every resource suffices. The two sides' further axes broadcast."""
    # One fused pass, which a reduction over so short an axis is not.
    return functools.reduce(operator.and_, map(operator.le, need, free))


def room(need: Array, free: Array, spreads: Array | None) -> Array:
    """How many of a job's parts each node has room for.

    Args:
        need: of one part.
        spreads: whether the parts are single processors, any number of which may share a node.
            Otherwise a node takes one. None says that no job spreads, which spares a division.
    """
    one = fits(need, free).astype(jnp.int32)
    if spreads is None:
        return one
    many = free[CPU]
    if len(need) > MEMORY:
        by_memory = free[MEMORY] // jnp.maximum(need[MEMORY], 1)
        many = jnp.where(need[MEMORY] > 0, jnp.minimum(many, by_memory), many)
    return jnp.where(spreads, one * many, one)


def first_fit(room: Array, parts: Array) -> Array:
    """`[nodes]` how many of the parts each node takes, when they fill the nodes in order."""
    return jnp.clip(parts - (jnp.cumsum(room) - room), 0, room)


def lowest(flags: Array) -> Array:
    """The first true position of the last axis, or the last one. `argmax` is slow on a CPU."""
    size = flags.shape[-1]
    return jnp.min(jnp.where(flags, jnp.arange(size, dtype=jnp.int32), size - 1), axis=-1)
