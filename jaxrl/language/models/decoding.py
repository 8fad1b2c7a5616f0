"""The decoder a token at a time, with a key-value cache in the model's dtype."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.products import Precision
from jaxrl.core import PyTree
from jaxrl.language.models.attention import KeyValues, over_cache
from jaxrl.language.models.decoder import Decoder, Turn
from jaxrl.language.models.precision import numbers

# A scan copies each layer's weights and cache out of their stacks, for every token. Unstacking
# copies the weights once a call, but holds them twice, so larger models keep the scan.
_MOST_UNSTACKED_BYTES = 2**32

# `[layers, N, G, key heads, T, head width]` of the replies: one stack, or a stack of 1 per layer.
Cache = KeyValues | list[KeyValues]


def as_cache(seen: KeyValues, dtype: Precision) -> KeyValues:
    """What `Decoder.read` has seen, as `[layers, N, key heads, P, head width]`."""
    return KeyValues(*(x.swapaxes(2, 3).astype(dtype) for x in seen))


class _Layer(NamedTuple):
    variables: PyTree
    prompt: KeyValues  # [N, key heads, P, head width]


@dataclasses.dataclass(frozen=True)
class Decoding:
    """What stays the same while the replies to a batch of prompts are drawn."""

    decoder: Decoder
    real: Array  # [N, P] false for padding
    layers: _Layer | list[_Layer]
    head: Array

    @staticmethod
    def start(
        decoder: Decoder, real: Array, cached: KeyValues, members: int, length: int, on_cpu: bool
    ) -> tuple["Decoding", Cache]:
        """After prompts that are `cached`, for `members` replies of `length` tokens."""
        dtype, sizes = decoder.block.dtype, decoder.block.architecture
        held = jnp.uint16 if on_cpu and dtype == "bfloat16" else dtype  # see precision.py
        prompt = KeyValues(*(x.view(held) for x in cached))

        def empty(layers: int) -> KeyValues:
            shape = layers, len(real), members, sizes.key_heads, length, sizes.head_width
            return KeyValues(jnp.zeros(shape, held), jnp.zeros(shape, held))

        count = sum(x.size for x in jax.tree.leaves(decoder.layers))
        if on_cpu or count * jnp.dtype(dtype).itemsize > _MOST_UNSTACKED_BYTES:
            stacked = _Layer(decoder.layers, prompt)
            return Decoding(decoder, real, stacked, decoder.head), empty(sizes.layers)
        layers = _unstacked(_Layer(_with_matrices_in(dtype, decoder.layers), prompt))
        # The barrier keeps XLA from moving the slices and casts into the loop over tokens.
        layers, head = jax.lax.optimization_barrier((layers, numbers(decoder.head, dtype)))
        return Decoding(decoder, real, layers, head), [empty(1)] * sizes.layers

    def extend(self, cache: Cache, tokens: Array, time: Array) -> tuple[Array, Cache]:
        """Add `[N, G]` tokens as number `time` of their replies: the next states, and the cache."""
        x, turn = self.decoder.embed(tokens), self.decoder.turn(self.real.sum(1)[:, None] + time)

        def one_layer(state: PyTree, indexed: PyTree) -> tuple[PyTree, None]:
            (x, cache), (layer, index) = state, indexed
            return self._through(x, cache, layer, index, turn, time), None

        if isinstance(cache, list):
            traced_once, written = jax.jit(one_layer), []
            for own, layer in zip(cache, self.layers, strict=True):
                (x, own), _ = traced_once((x, own), (layer, 0))
                written.append(own)
            return self.decoder.finish(x), written
        (x, cache), _ = jax.lax.scan(
            one_layer, (x, cache), (self.layers, jnp.arange(len(cache.keys)))
        )
        return self.decoder.finish(x), cache

    def _through(
        self, x: Array, cache: KeyValues, layer: _Layer, index: Array, turn: Turn, time: Array
    ) -> PyTree:
        dtype, written = self.decoder.block.dtype, jnp.arange(cache.keys.shape[4]) <= time

        def write(old: Array, new: Array) -> Array:
            new = new.astype(dtype).view(old.dtype)[None, :, :, :, None]
            return jax.lax.dynamic_update_slice(old, new, (index, 0, 0, 0, time, 0))

        def attend(query: Array, key: Array, value: Array) -> tuple[Array, KeyValues]:
            new = KeyValues(write(cache.keys, key), write(cache.values, value))
            reply = KeyValues(new.keys[index], new.values[index])
            return over_cache(query, layer.prompt, self.real, reply, written, dtype), new

        return self.decoder.block.apply(layer.variables, x, turn, attend)


def _with_matrices_in(dtype: Precision, layers: PyTree) -> PyTree:
    """Cast the stacks that `Block` would cast. Norms, biases and the adapter keep their digits."""
    weights = jax.tree.map(lambda x: numbers(x, dtype) if x.ndim == 3 else x, layers["weights"])
    return layers | {"weights": weights}


def _unstacked(stacked: _Layer) -> list[_Layer]:
    stacks, structure = jax.tree.flatten(stacked)
    return [jax.tree.unflatten(structure, x) for x in zip(*map(jnp.unstack, stacks), strict=True)]
