"""Philox-4x32-10 (Salmon et al. 2011), for the short optimiser steps that draw noise.

On a CPU each Threefry split or draw is a loop of its own, whereas Philox fuses with its reader.
JAX's `philox4x32` gives the same bits, but its `mulhi` does not compile inside `shard_map`, where
sweeps run.
"""

import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_INCREMENTS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)
_ROUNDS = 10


def from_key(key: Array) -> Array:
    """A Philox key in place of this one. Not for envs: `jax.random.poisson` takes only Threefry."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl=_GENERATOR)


def _halves_of_product(word: Array, multiplier: int) -> tuple[Array, Array]:
    with jax.enable_x64():
        high = (word.astype(np.uint64) * np.uint64(multiplier) >> np.uint64(32)).astype(np.uint32)
    return high, word * np.uint32(multiplier)


def _hash(key: Array, counter: Array, position: int) -> list[Array]:
    """Four random words, from four that are zero but for the counter."""
    words = [counter if n == position else jnp.zeros_like(counter) for n in range(4)]
    first, second = key
    for _ in range(_ROUNDS):
        (high_a, low_a), (high_b, low_b) = map(_halves_of_product, words[::2], _MULTIPLIERS)
        words = [high_b ^ words[1] ^ first, low_b, high_a ^ words[3] ^ second, low_a]
        first, second = first + _KEY_INCREMENTS[0], second + _KEY_INCREMENTS[1]
    return words


def _counters(shape: tuple[int, ...]) -> Array:
    return jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _fold_in(key: Array, index: Array | int) -> Array:
    return jnp.stack(_hash(key, jnp.asarray(index, np.uint32), position=3)[:2], axis=-1)


def _random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    a, b, c, d = _hash(key, _counters(shape), position=1)
    if width == 64:
        return a.astype(np.uint64) << np.uint64(32) | b.astype(np.uint64)
    return (a ^ b ^ c ^ d).astype(f"uint{width}")


_GENERATOR = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="philox4x32")),
    split=lambda key, shape: _fold_in(key, _counters(shape)),
    random_bits=_random_bits,
    fold_in=_fold_in,
    name="jaxrl_philox",
    tag="philox",
)
