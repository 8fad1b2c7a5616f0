"""Which job fits on which machine.

Comparing every job with every machine on each step would cost more than all else on a large
cluster. So there an *outlook* is kept: bit 1 + k of entry (m, j) says that job j fits machine m
after k more ticks. A tick shifts the bits, and a placement renews one machine's row. Bit 0 says
that the job fits now and is pending, so that the mask is a plain copy.
"""

import functools
import operator

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.envs.cluster import nodes

# Two jobs that fill a machine exactly must fit, though float32 rounds their sum.
TOLERANCE = 1e-6  # of the capacity
_MOST_UNROLLED = 128


def fits(usage: Array, free: Array, capacity: Array) -> Array:
    """`[M, J]` from `[K, T, J]` usage, `[K, T, M]` free amounts and `[K, M]` capacity."""
    room = free if free.dtype == bool else free + TOLERANCE * capacity[:, None]
    usage, room = usage.reshape(-1, 1, usage.shape[-1]), room.reshape(-1, room.shape[-1], 1)
    if len(usage) > _MOST_UNROLLED:
        return jnp.all(usage <= room, axis=0)
    return nodes.fits(usage, room)


def take(free: Array, usage: Array) -> Array:
    return free & ~usage if free.dtype == bool else jnp.maximum(free - usage, 0)


def shift(free: Array, capacity: Array) -> Array:
    """One tick later. The new last column is the `[K, M]` capacity."""
    return jnp.concatenate([free[:, 1:], capacity[:, None]], axis=1)


def first_outlook(usage: Array, free: Array) -> Array | None:
    """The outlook of empty machines, or None where comparing everything is as cheap."""
    _, ticks, machines = free.shape
    if machines <= 2 * (ticks + 1) or ticks > 30:
        return None
    every_bit = 2 ** (ticks + 2) - 1
    return fits(usage, free, free[:, 0]) * np.min_scalar_type(every_bit).type(every_bit)


def shifted_outlook(outlook: Array, ticks: int) -> Array:
    return (outlook >> 1) | (outlook & outlook.dtype.type(2 << ticks))


def outlook_row(usage: Array, free: Array, capacity: Array, dtype: np.dtype) -> Array:
    """`[J]` for one machine's `[K, T]` free amounts and `[K]` capacity."""
    ticks = free.shape[1]
    ahead = jnp.concatenate([free, jnp.broadcast_to(capacity[:, None], free.shape)], axis=1)
    shifts = jnp.stack([ahead[:, k : k + ticks] for k in range(ticks + 1)], -1)
    fitting = fits(usage, shifts, capacity[:, None])
    bits = (row.astype(dtype) << k for k, row in enumerate(fitting, start=1))
    return functools.reduce(operator.or_, bits)


def marked_outlook(outlook: Array, pending: Array) -> Array:
    """With bit 0 brought up to date."""
    fitting = outlook >> 1
    return (fitting << 1) | (fitting & pending)


def legal(outlook: Array) -> Array:
    return (outlook & 1).astype(bool)
