"""Keys as callers give them, and keys derived from keys."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import UsageError


def as_key(key: Any) -> Array:
    """One typed key, from `jax.random.key` or the older `jax.random.PRNGKey`."""
    if getattr(key, "ndim", None) == 1 and key.dtype == np.uint32:
        return jax.random.wrap_key_data(key)
    if getattr(key, "shape", None) != () or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        raise UsageError("key must be one key, as in jax.random.key(0). For several, use jax.vmap.")
    return key


def fold_in(keys: Array, index: int) -> Array:
    """`jax.random.fold_in` for any array of keys."""

    def fold(key: Array) -> Array:
        return jax.random.fold_in(key, np.uint32(index))

    each: Callable[[Array], Array] = fold
    if jnp.issubdtype(keys.dtype, jax.dtypes.prng_key):
        for _ in keys.shape:
            each = jax.vmap(each)
    return each(keys)


def beside(keys: Array, index: int = 0) -> Array:
    """Further keys, independent of what is drawn from `keys`. They cost nothing if unused."""
    # Draws and splits hash the counters 0, 1, … as fold_in does, so these count from the top.
    return fold_in(keys, 2**32 - 1 - index)
