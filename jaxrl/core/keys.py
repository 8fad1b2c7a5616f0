"""Keys as callers give them, and keys derived from keys."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.struct import PyTree
from jaxrl.errors import UsageError

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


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


def derive_key(keys: Array, index: int = 0) -> Array:
    """Further keys, independent of what is drawn from `keys`. They cost nothing if unused."""
    # Draws and splits hash the counters 0, 1, … as fold_in does, so these count from the top.
    return fold_in(keys, 2**32 - 1 - index)


@jax.jit(inline=True)
def derive(key: Array, index: Array | int) -> Array:
    """Like `jax.random.fold_in`, in a sixth of the operations. It gives a key for each index.

    A counter-based generator has independent streams for any distinct keys (Salmon et al. 2011),
    so a new key needs only enough hashing to keep it apart from the others: two Feistel rounds.
    """
    words, counter = jax.random.key_data(key), jnp.asarray(index, np.uint32) + np.uint32(1)
    first = words[0] ^ _avalanche(words[1] + _GOLDEN_RATIO * counter)
    second = words[1] ^ _avalanche(first + _GOLDEN_RATIO)
    rest = [word ^ second for word in words[2:]]  # some generators have longer keys
    derived = jnp.stack([first, second, *rest], -1)
    return jax.random.wrap_key_data(derived, impl=jax.random.key_impl(key))


def derive_several(key: Array, count: int) -> list[Array]:
    """`count` keys. Kept out of one array, each fuses with what draws from it."""
    return [derive(key, index) for index in range(count)]


def derive_array(key: Array, shape: tuple[int, ...]) -> Array:
    return derive(key, jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape))


def quick_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Numbers in [0, 1) from the hash of `derive`, for masks. Threefry would cost far more."""
    bits = jax.random.key_data(derive_array(key, shape))[..., 1]
    return (bits >> np.uint32(8)).astype(jnp.float32) * 2.0**-24


def _avalanche(word: Array) -> Array:
    """MurmurHash3's finaliser, which is one-to-one."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        word = (word ^ word >> np.uint32(shift)) * np.uint32(multiplier)
    return word ^ word >> np.uint32(16)


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def without_keys(tree: PyTree) -> PyTree:
    """Its keys become plain integers, which NumPy and checkpoints can hold."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, tree)


def with_keys(tree: PyTree, like: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jax.random.wrap_key_data(x) if _is_key(y) else x, tree, like)
