"""A replay buffer that lives on the device: a ring of `[rows, envs, ...]` arrays.

It keeps no position of its own. The learner derives one from its clock, which all the runs of a
sweep share, so a write stays one in-place slice update under `vmap`.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import PyTree
from jaxrl.core.devices.packing import Packed, pack
from jaxrl.core.settings import Scalar
from jaxrl.data import sum_tree

_LEAST_PRIORITY = 1e-6
_LARGEST_PACKED = 32  # elements; a larger array, such as an image, keeps its own dtype


@dataclasses.dataclass(frozen=True)
class Replay:
    """The ring's layout. A draw is a window of consecutive rows from one env.

    A *place* is `row × envs + env`, for a window's last row. `clock` numbers the newest block.
    """

    blocks: int
    block_rows: int
    envs: int
    window: int

    @property
    def rows(self) -> int:
        return self.blocks * self.block_rows

    def empty(self, block: PyTree) -> Packed:
        """A ring for `[rows, envs, ...]` blocks like this one. A slot is one packed row."""
        slots = jax.eval_shape(lambda block: pack(block, _LARGEST_PACKED, leading_axes=2), block)
        return jax.tree.map(lambda x: jnp.zeros((self.rows, *x.shape[1:]), x.dtype), slots)

    def first_row(self, clock: Array) -> Array:
        return (clock % self.blocks) * self.block_rows

    def filled_rows(self, clock: Array) -> Array:
        return (jnp.minimum(clock, self.blocks - 1) + 1) * self.block_rows

    def write(self, ring: Packed, block: PyTree, clock: Array) -> Packed:
        row, block = self.first_row(clock), ring.holding(block)
        return jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, row, 0), ring, block
        )

    def uniform_places(self, clock: Array, key: Array, count: int) -> Array:
        """Of the windows that are filled, and do not run from the newest row to the oldest."""
        filled = self.filled_rows(clock)
        whole = ((filled - self.window + 1) * self.envs).astype(jnp.uint32)
        # As even as `randint`, whose second draw has no effect on a range beyond 2¹⁶.
        offsets = jax.lax.rem(jax.random.bits(key, (count,), jnp.uint32), whole)
        oldest = (self.first_row(clock) + self.block_rows - filled) % self.rows
        first = ((oldest + self.window - 1) % self.rows) * self.envs
        return jax.lax.rem(first + offsets.astype(jnp.int32), jnp.int32(self.rows * self.envs))

    def read(self, ring: Packed, places: Array) -> PyTree:
        """`[window, count, ...]`."""
        size = self.rows * self.envs
        back = jnp.arange(1 - self.window, 1, dtype=jnp.int32)[:, None] * self.envs
        index = places[None] if self.window == 1 else (places + back) % size
        slots = jax.tree.map(lambda x: x.reshape(size, *x.shape[2:]), ring)
        return jax.tree.map(lambda x: x.at[index].get(mode="promise_in_bounds"), slots).unpack()


class Priorities(NamedTuple):
    tree: sum_tree.SumTree
    highest: Array


@dataclasses.dataclass(frozen=True)
class Prioritized:
    """Prioritised experience replay (Schaul et al. 2016).

    Attributes:
        exponent: α. A window is sampled in proportion to this power of its priority.
        correction: β. A window's loss is weighted by its probability to the power -β, relative to
            the largest weight in its minibatch. At 1 this undoes the bias.
    """

    exponent: Scalar
    correction: Scalar

    def empty(self, replay: Replay) -> Priorities:
        return Priorities(sum_tree.empty(replay.rows * replay.envs), jnp.ones((), jnp.float32))

    def admit(self, state: Priorities, replay: Replay, clock: Array) -> Priorities:
        """Give the newest block's windows the highest priority yet, and those it broke none."""
        offset = jnp.arange(replay.block_rows + replay.window - 1, dtype=jnp.int32)
        older_rows = replay.filled_rows(clock) - replay.block_rows
        whole = (offset < replay.block_rows) & (older_rows + offset >= replay.window - 1)
        rows = (replay.first_row(clock) + offset) % replay.rows
        places = rows[:, None] * replay.envs + jnp.arange(replay.envs, dtype=jnp.int32)
        weights = jnp.repeat(jnp.where(whole, state.highest, 0), replay.envs)
        return state._replace(tree=sum_tree.assign(state.tree, places.ravel(), weights))

    def places(self, state: Priorities, key: Array, count: int) -> tuple[Array, Array]:
        """`[count]` places, and the importance of each."""
        places, weights = sum_tree.sample(state.tree, key, count)
        return places, (weights.min() / weights) ** self.correction

    def revise(
        self, state: Priorities, places: Array, errors: Array, due: Array | None = None
    ) -> Priorities:
        """From `[rows, count]` errors, mostly the largest counts (Kapturowski et al. 2019).

        Nothing changes if `due` is false.
        """
        priority = 0.9 * errors.max(0) + 0.1 * errors.mean(0)
        weights = ((priority + _LEAST_PRIORITY) ** self.exponent).astype(jnp.float32)
        if due is not None:  # choosing between two whole trees would copy one
            weights = jnp.where(due, weights, state.tree[0].ravel()[places])
        tree = sum_tree.assign(state.tree, places, weights)
        return Priorities(tree, jnp.maximum(state.highest, weights.max()))
