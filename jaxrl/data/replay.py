"""A replay buffer that lives on the device: a ring of `[rows, envs, ...]` arrays.

It keeps no position of its own. The learner derives one from its clock, which all the runs of a
sweep share, so a write stays one in-place slice update under `vmap`.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.struct import PyTree


def empty(example: PyTree, rows: int) -> PyTree:
    """A ring of `rows` rows, each like a row of the `[T, envs, ...]` example."""
    return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), example)


def write(ring: PyTree, block: PyTree, row: Array) -> PyTree:
    """Store `[T, envs, ...]` at `row`. The ring's length and `row` must be multiples of `T`."""
    return jax.tree.map(
        lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, row, axis=0), ring, block
    )


def sample(ring: PyTree, filled_rows: Array, key: Array, count: int) -> PyTree:
    """`[1, count, ...]` transitions, drawn uniformly with replacement from the filled rows."""
    rows, envs = jax.tree.leaves(ring)[0].shape[:2]
    index = jax.random.randint(key, (1, count), 0, filled_rows * envs, jnp.int32)
    return jax.tree.map(
        lambda x: x.reshape(rows * envs, *x.shape[2:]).at[index].get(mode="promise_in_bounds"), ring
    )
