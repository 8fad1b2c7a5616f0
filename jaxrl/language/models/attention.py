"""Causal grouped-query attention, for `N` prompts with `G` replies each.

cuDNN's flash attention is not used. It needs an Ampere card, half precision and certain head
widths, and JAX checks the local card while tracing, before it knows the platform to compile for.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.products import Precision
from jaxrl.language.models.chunks import in_chunks
from jaxrl.language.models.precision import batched_product, matmul_precision, rounded

_MOST_SCORES = 2**27  # held at once, unless one position of a batch alone has more


class KeyValues(NamedTuple):
    keys: Array
    values: Array


def over_sequences(
    query: Array, seen: KeyValues, real: Array, dtype: Precision, earliest: Array | None = None
) -> Array:
    """Attention at the last `T` of `S` positions, in blocks of queries if the scores are many.

    Args:
        query: `[B, T, heads, width]`.
        seen: `[B, S, key heads, width]`.
        real: `[B, S]` false for padding.
        dtype: the inputs are rounded to it, as the sampler's are.
        earliest: `[T, B]` the first position that each query may see.
    """
    (count, length, heads, _), size = query.shape, real.shape[1]
    # They stay float32: given bfloat16, JAX names an algorithm that cards before Ampere lack.
    query, keys, values = (rounded(x, dtype) for x in (query, *seen))

    def attend(block: Array, positions: Array, earliest: Array | None) -> Array:
        mask = real[:, None, None] & (jnp.arange(size) <= positions[:, None])
        if earliest is not None:
            mask &= jnp.arange(size) >= earliest.T[:, None, :, None]
        with jax.default_matmul_precision(matmul_precision(dtype)):
            mixed = jax.nn.dot_product_attention(
                block.swapaxes(0, 1), keys, values, mask=mask, implementation="xla"
            )
        return mixed.swapaxes(0, 1)

    most = max(_MOST_SCORES // (count * heads * size), 1)
    rows = length if most >= length else 1 << (most.bit_length() - 1)
    mixed = in_chunks(attend, rows, query.swapaxes(0, 1), jnp.arange(size - length, size), earliest)
    return mixed.swapaxes(0, 1)


def over_cache(
    query: Array, prompt: KeyValues, real: Array, reply: KeyValues, written: Array, dtype: Precision
) -> Array:
    """Attention at one new position of each reply, with one softmax over both caches.

    `jax.nn.dot_product_attention` takes one array of keys, and so a copy of the prompt per reply.

    Args:
        query: `[N, G, heads, width]`.
        prompt: `[N, key heads, P, width]`.
        real: `[N, P]` false for padding.
        reply: `[N, G, key heads, T, width]`.
        written: `[T]` the positions of `reply` that are filled.
        dtype: of the matrix-multiply inputs.
    """
    width = query.shape[-1]
    query = query.reshape(*reply.keys.shape[:3], -1, width)
    before = batched_product("ngkhd,nkpd->ngkhp", query, prompt.keys, dtype)
    after = batched_product("ngkhd,ngktd->ngkht", query, reply.keys, dtype)
    scores = jnp.where(real[:, None, None, None], before, -1e30), jnp.where(written, after, -1e30)
    probs = jax.nn.softmax(jnp.concatenate(scores, -1) / width**0.5)
    before, after = jnp.split(probs, [real.shape[1]], -1)
    mixed = batched_product("ngkhp,nkpd->ngkhd", before, prompt.values, dtype)
    return mixed + batched_product("ngkht,ngktd->ngkhd", after, reply.values, dtype)
