"""Statistics within groups of entries, such as the episodes that share a start."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.derivatives import root
from jaxrl.core.devices import tuning

_MOST_COMPARED = 2**14  # entries, each with every other


class Groups(NamedTuple):
    """Each method maps `[N]` to `[N]`: an entry gets the figure of its own group's members."""

    label: Array  # [N] in 0, …, N - 1
    member: Array  # [N] the others count in no figure, whatever they hold

    @staticmethod
    def by(*keys: Array, member: Array) -> "Groups":
        """Group the entries that agree in all of some `[N]` integer keys, of any values."""
        order = jnp.lexsort(keys)
        ordered = jnp.stack([key[order].astype(jnp.int32) for key in keys])
        rank = jnp.cumsum(jnp.diff(ordered, prepend=ordered[:, :1]).any(0), dtype=jnp.int32)
        return Groups(jnp.zeros_like(rank).at[order].set(rank), member)

    def among(self, chosen: Array) -> "Groups":
        return self._replace(member=self.member & chosen)

    @property
    def size(self) -> Array:
        return self.sum(jnp.ones(self.label.shape, jnp.float32))

    def sum(self, x: Array) -> Array:
        if tuning.form().fuses and x.size <= _MOST_COMPARED:
            # A GPU's scatter adds in an order that varies, so a run would not repeat exactly.
            return jnp.where(self.member & (self.label[:, None] == self.label), x, 0).sum(1)
        return jax.ops.segment_sum(jnp.where(self.member, x, 0), self.label, x.size)[self.label]

    def max(self, x: Array) -> Array:
        """0 for a group without members."""
        most = jax.ops.segment_max(jnp.where(self.member, x, -jnp.inf), self.label, x.size)
        return jnp.where(self.size > 0, most[self.label], 0)

    def centred(self, x: Array) -> Array:
        """`x` minus the mean. Equal members give exactly 0."""
        # Shifting by a member first keeps rounding in the mean from being divided by an ε later.
        shifted = x - self.max(x)
        return shifted - self.sum(shifted) / jnp.maximum(self.size, 1)

    def std(self, x: Array, ddof: int) -> Array:
        variance = self.sum(jnp.square(self.centred(x))) / jnp.maximum(self.size - ddof, 1)
        return root(variance)

    def rank(self, x: Array) -> Array:
        """How many members are below each entry, or equal to it and earlier."""
        order = jnp.lexsort((x, ~self.member, self.label))
        position = jnp.zeros_like(order).at[order].set(jnp.arange(x.size, dtype=order.dtype))
        return position - jax.ops.segment_min(position, self.label, x.size)[self.label]
