"""Draw indices in proportion to weights that keep changing, in logarithmic time."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.distributions import pick

# Wide nodes make few levels, and each level is one gather and one scatter for a whole batch.
_BRANCHES = 32

SumTree = tuple[Array, ...]  # [nodes, _BRANCHES] per level, from the weights up to the root


def empty(size: int) -> SumTree:
    """`size` weights of 0."""
    nodes = -(-size // _BRANCHES)
    level = jnp.zeros((nodes, _BRANCHES), jnp.float32)
    return (level,) if nodes == 1 else (level, *empty(nodes))


def assign(tree: SumTree, index: Array, weight: Array) -> SumTree:
    """Set `[N]` weights. Sums are taken afresh, so rounding never builds up."""
    levels = []
    for level in tree:
        index, branch = jnp.divmod(index, _BRANCHES)
        levels.append(level.at[index, branch].set(weight.astype(jnp.float32)))
        weight = levels[-1][index].sum(-1)
    return tuple(levels)


def sample(tree: SumTree, key: Array, count: int) -> tuple[Array, Array]:
    """`[count]` indices, drawn with replacement, and their weights. A weight of 0 is not drawn."""
    index = jnp.zeros(count, jnp.int32)
    shares = 1 - jax.random.uniform(key, (len(tree), count, 1), jnp.float32)
    for level, share in zip(reversed(tree), shares, strict=True):
        weights = level[index]
        upto = jnp.where(weights > 0, jnp.cumsum(weights, -1), 0)
        branch = jnp.argmax(upto >= share * upto.max(-1, keepdims=True), -1)
        index = index * _BRANCHES + branch.astype(jnp.int32)
    # A further read of the tree could run beside the next `assign`, so XLA would copy it.
    return index, pick(weights, branch)
