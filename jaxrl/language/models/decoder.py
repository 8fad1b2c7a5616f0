"""One decoder for the Llama, Qwen2 and Qwen3 layouts.

It works on `N` prompts with `G` replies each, so a prompt is computed once for all its replies,
in learning as in sampling. Prompts are padded on the left with -1. Activations are float32.
"""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agents.products import Precision
from jaxrl.core import PyTree
from jaxrl.language.models import attention
from jaxrl.language.models.architecture import Architecture
from jaxrl.language.models.attention import KeyValues
from jaxrl.language.models.precision import matmul_precision, numbers, project
from jaxrl.language.models.vision import PICTURE

Turn = tuple[Array, Array]  # the rotary embedding's cosines and sines
# From a layer's `[N, S, heads, head width]` queries, keys and values: its mix, and what to keep.
Attend = Callable[[Array, Array, Array], tuple[Array, PyTree]]


def _normalized(x: Array, scale: Array, epsilon: float) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon) * numbers(scale)


def _rotated(x: Array, turn: Turn) -> Array:
    (cos, sin), (first, second) = turn, jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def _placed(pictures: Array, prompts: Array, replies: Array) -> Array:
    """`[N, P + G T, width]`, with a sequence's next row of `pictures` at each of its `PICTURE`s."""
    before = jnp.cumsum(prompts == PICTURE, 1) - 1
    after = before[:, -1:, None] + jnp.cumsum(replies == PICTURE, 2)
    first = jnp.take_along_axis(pictures[:, 0], before[..., None], 1, mode="clip")
    rest = jnp.take_along_axis(pictures, after[..., None], 2, mode="clip")
    return jnp.concatenate([first, rest.reshape(len(first), -1, first.shape[-1])], 1)


class Block(nn.Module):
    """Reads one layer's `weights` and, for LoRA, its `adapter`, under Hugging Face's names."""

    architecture: Architecture
    dtype: Precision
    adapter_scale: float

    def __call__(self, x: Array, turn: Turn, attend: Attend) -> tuple[Array, PyTree]:
        y, heads = self.norm("input_layernorm", x), (*x.shape[:2], -1, self.architecture.head_width)
        query, key, value = (self.linear(f"{name}_proj", y).reshape(heads) for name in "qkv")
        if self.architecture.norms_heads:
            query, key = self.norm("q_norm", query), self.norm("k_norm", key)
        mixed, kept = attend(_rotated(query, turn), _rotated(key, turn), value)
        x += self.linear("o_proj", mixed.reshape(*x.shape[:2], -1))
        y = self.norm("post_attention_layernorm", x)
        gated = jax.nn.silu(self.linear("gate_proj", y)) * self.linear("up_proj", y)
        return x + self.linear("down_proj", gated), kept

    def norm(self, name: str, x: Array) -> Array:
        own: PyTree = self.get_variable("weights", name)
        return _normalized(x, own["weight"], self.architecture.norm_epsilon)

    def linear(self, name: str, x: Array) -> Array:
        own: PyTree = self.get_variable("weights", name)
        y = project(x, own["weight"], self.dtype)
        if self.has_variable("adapter", name):
            lora: PyTree = self.get_variable("adapter", name)
            precision = matmul_precision(self.dtype)
            narrow = self.adapter_scale * project(x, lora["lora_A"], "float32", precision)
            y += project(narrow, lora["lora_B"], "float32", precision)
        return y + numbers(own["bias"]) if "bias" in own else y


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Scans a block over stacked layers. `weights` and `adapter` are those of a `LanguageModel`."""

    block: Block
    weights: PyTree
    adapter: PyTree
    remat: bool

    def read(
        self,
        prompts: Array,
        replies: Array,
        pictures: Array | None = None,
        restarts: Array | None = None,
    ) -> tuple[Array, KeyValues]:
        """From `[N, P]` prompts and `[N, G, T]` replies, where `T` may be 0.

        Args:
            pictures: `[N, G, rows, width]` for the `PICTURE` tokens of a prompt and a reply.
            restarts: `[N, G, T]` the tokens that begin a new sequence, which sees nothing earlier.

        Returns:
            The `[N, G, 1 + T, width]` states after the prompt and after each token of a reply,
            and the prompts' `[layers, N, P, ...]` keys and values.
        """
        (count, size), (_, members, length) = prompts.shape, replies.shape
        real = prompts >= 0
        after = real.sum(1, keepdims=True) + np.tile(np.arange(length), members)
        earliest = None
        if restarts is not None:
            time = jnp.arange(length, dtype=jnp.int32)
            began = jax.lax.cummax(jnp.where(restarts, time, -1), 2)
            after = jnp.where(began < 0, after.reshape(began.shape), time - began).reshape(
                count, -1
            )
            earliest = jnp.where(began < 0, 0, size + began).reshape(-1, length).T
        positions = jnp.concatenate([jnp.cumsum(real, 1) - 1, after], 1)

        def per_reply(x: Array) -> Array:
            return x[:, size:].reshape(count * members, length, *x.shape[2:])

        def after_prompt(x: Array) -> Array:
            return jnp.concatenate([jnp.repeat(x[:, :size], members, 0), per_reply(x)], 1)

        def attend(query: Array, key: Array, value: Array) -> tuple[Array, KeyValues]:
            prompt, dtype = KeyValues(key[:, :size], value[:, :size]), self.block.dtype
            mixed = attention.over_sequences(query[:, :size], prompt, real, dtype)
            if not length:
                return mixed, prompt
            seen = KeyValues(after_prompt(key), after_prompt(value))
            rest = attention.over_sequences(
                per_reply(query), seen, after_prompt(positions >= 0), dtype, earliest
            )
            return jnp.concatenate([mixed, rest.reshape(count, -1, *rest.shape[2:])], 1), prompt

        def one_layer(x: Array, layer: PyTree) -> PyTree:
            return self.block.apply(layer, x, turn, attend)

        tokens = jnp.concatenate([jnp.maximum(prompts, 0), replies.reshape(count, -1)], 1)
        turn = self.turn(positions)
        step = jax.checkpoint(one_layer, prevent_cse=False) if self.remat else one_layer
        x = self.embed(tokens)
        if pictures is not None:
            x = jnp.where(tokens[..., None] == PICTURE, _placed(pictures, prompts, replies), x)
        x, seen = jax.lax.scan(step, x, self.layers)
        last = jnp.repeat(x[:, None, size - 1 : size], members, 1)
        rest = x[:, size:].reshape(*replies.shape, x.shape[-1])
        return self.finish(jnp.concatenate([last, rest], 2)), seen

    @property
    def head(self) -> Array:
        """`[vocabulary, width]`."""
        return self.weights.get("lm_head", self.weights["embed_tokens"])

    @property
    def layers(self) -> PyTree:
        return {"weights": self.weights["layers"], "adapter": self.adapter}

    def embed(self, tokens: Array) -> Array:
        return numbers(jnp.take(self.weights["embed_tokens"], tokens, 0, mode="clip"))

    def turn(self, positions: Array) -> Turn:
        frequencies = jnp.array(self.block.architecture.frequencies, jnp.float32)
        angles = positions[..., None, None].astype(jnp.float32) * frequencies
        return jnp.cos(angles), jnp.sin(angles)

    def finish(self, x: Array) -> Array:
        return _normalized(x, self.weights["norm"], self.block.architecture.norm_epsilon)
