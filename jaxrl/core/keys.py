"""Keys derived from keys."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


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


def for_updates(key: Array) -> Array:
    """A Philox key in place of this one, for a short optimiser step that draws noise.

    On a CPU each Threefry split or draw is a loop of its own, whereas Philox fuses with its reader.
    An env's keys stay as they are, because `jax.random.poisson` takes only Threefry.
    """
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl="philox4x32")
