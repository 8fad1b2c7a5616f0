"""A causal transformer whose attention reaches back a fixed number of steps, within an episode."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agents.features import flatten, read
from jaxrl.agents.flax_modules.linen import FlaxAgent
from jaxrl.core import Agent, History, Named, PyTree, Variables, trees
from jaxrl.core.settings import Count, checked, require_divisible

# Rows attend in blocks of at least this many, so memory grows with T and not with T².
_LEAST_BLOCK = 32


class Cache(NamedTuple):
    keys_and_values: Array  # [layers, window - 1, 2 × width] the latest last; 0 before the episode
    rows: Array  # [] how many of them are from this episode


def _attend(queries: Array, pairs: Array, reach: Array, bias: Array) -> Array:
    """Each of `[T, width]` queries attends to its own row and the `reach` `[T]` rows before it.

    Args:
        pairs: `[window - 1 + T, 2 × width]` keys and values, the cached ones first.
        bias: `[heads, window]` added to the logit at each distance.
    """
    (length, width), (heads, window) = queries.shape, bias.shape
    block = min(length, max(window, _LEAST_BLOCK))
    blocks = -(-length // block)
    # Rows past the end repeat the last one, and their results are cut off.
    asking = np.minimum(np.arange(blocks * block), length - 1).reshape(blocks, block)
    offsets = np.arange(block + window - 1)
    seen = np.minimum(block * np.arange(blocks)[:, None] + offsets, len(pairs) - 1)
    distance = np.arange(block)[:, None] + window - 1 - offsets
    if blocks == 1:
        queries, pairs, reach = queries[None], pairs[None], reach[None]
    else:
        queries, pairs, reach = queries[asking], pairs[seen], reach[asking]
    keys, values = jnp.split(pairs.reshape(blocks, -1, 2 * heads, width // heads), 2, axis=2)
    mixed = jax.nn.dot_product_attention(
        queries.reshape(blocks, block, heads, -1),
        keys,
        values,
        bias=bias[None, :, np.clip(distance, 0, window - 1)],
        mask=((distance >= 0) & (distance <= reach[..., None]))[:, None],
    )
    return mixed.reshape(-1, width)[:length]


def _recency(key: Array, shape: tuple[int, int]) -> Array:
    """Each head starts with its own preference for recent rows (Press et al. 2022, ALiBi)."""
    slopes = 2.0 ** (-8 * np.arange(1, shape[0] + 1) / shape[0])
    return jnp.asarray(-slopes[:, None] * np.arange(shape[1]), jnp.float32)


class Transformer(nn.Module):
    """From one env's `[T, features]`, `[T]` episode starts and cache to outputs and a cache."""

    width: int
    layers: int
    heads: int
    window: int

    @nn.compact
    def __call__(self, x: Array, first: Array, cache: Cache) -> tuple[Array, Cache]:
        time = jnp.arange(len(x), dtype=jnp.int32)
        # cummax would do, but not in ONNX.
        began = jax.lax.associative_scan(jnp.maximum, jnp.where(first, time, -cache.rows))
        reach = jnp.minimum(time - began, self.window - 1)
        x, kept = nn.Dense(self.width)(x), []
        for layer, cached in enumerate(cache.keys_and_values):
            projected = nn.Dense(3 * self.width)(nn.LayerNorm()(x))
            pairs = jnp.concatenate([cached, projected[:, self.width :]])
            bias = self.param(f"distance_bias_{layer}", _recency, (self.heads, self.window))
            x += nn.Dense(self.width)(_attend(projected[:, : self.width], pairs, reach, bias))
            x += nn.Dense(self.width)(nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x))))
            kept.append(pairs[len(x) :])
        rows = jnp.minimum(reach[-1] + 1, self.window - 1)
        in_episode = jnp.arange(self.window - 1)[::-1, None] < rows
        return nn.LayerNorm()(x), Cache(jnp.where(in_episode, jnp.stack(kept), 0), rows)


class TransformerAgent(FlaxAgent):
    """A step is a sequence of one row, so the two forms cannot drift apart."""

    module: Transformer

    def init(self, key: Array, inputs: Named) -> Variables:
        shape = self.module.layers, self.module.window - 1, 2 * self.module.width
        cache = Cache(jnp.zeros(shape, jnp.float32), jnp.zeros((), jnp.int32))
        row = flatten(read(inputs))[None], jnp.zeros(1, bool)
        return self.init_module(key, *row, cache)._replace(initial_carry=cache)

    def step(
        self, variables: Variables, carry: PyTree, inputs: Named, key: Array
    ) -> tuple[PyTree, Named]:
        row = flatten(read(inputs))[None], jnp.zeros(1, bool)
        output, cache = self.apply(variables, key, *row, carry)
        return trees.cast_like(cache, carry), {"features": output[0]}

    def replay(self, variables: Variables, history: History) -> tuple[PyTree, Named]:
        rows = jax.vmap(jax.vmap(flatten))(read(history.inputs)), history.first
        each_env = jax.vmap(self.apply, (None, 0, 1, 1, 0), (1, 0))
        output, cache = each_env(variables, history.keys[0], *rows, history.carry)
        return trees.cast_like(cache, history.carry), {"features": output}


@checked()
def transformer(
    width: Count = 64, layers: Count = 1, heads: Count = 4, window: Count = 16
) -> Agent:
    """Causal pre-norm transformer blocks (Vaswani et al. 2017), with a relative position bias.

    It acts from a key-value cache and learns from whole sequences, with equal results.

    Args:
        width: the width of the embedding.
        layers: the number of blocks. Together they reach back `layers × (window - 1)` steps.
        heads: the attention heads in each block.
        window: a step attends to this many steps of its episode, itself included.

    Returns:
        An agent that writes `[width]` `features`.
    """
    require_divisible(width, "width", heads, "heads")
    return TransformerAgent(Transformer(width, layers, heads, window))
