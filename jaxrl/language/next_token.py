"""The distribution of the next token: one definition, for the sampler and the learner alike."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.distributions import Categorical, Distribution
from jaxrl.language.precision import Precision, numbers, project

_MOST_LOGITS = 2**24  # held at once, unless one position of a batch alone has more
_BLOCK = 256
# A token's own logit is summed in another order than the full row's, so their last bits differ.
_ROUNDING = 1e-4


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Logits are divided by the temperature, then cut to the `top_k`, then to the `top_p`."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    def logits(self, states: Array, head: Array, dtype: Precision) -> tuple[Array, Array]:
        """`[..., vocabulary]` logits, -inf where cut, and the `[...]` least that is not."""
        logits = project(states, head, dtype) / self.temperature
        fixed, floor = jax.lax.stop_gradient(logits), jnp.full(logits.shape[:-1], -jnp.inf)
        if self.top_k is None and self.top_p is None:
            return logits, floor
        if self.top_k is not None:
            floor = jax.lax.top_k(fixed, min(self.top_k, fixed.shape[-1]))[0][..., -1]
        if self.top_p is not None:
            floor = _nucleus_floor(fixed, floor, self.top_p)
        return jnp.where(fixed >= floor[..., None], logits, -jnp.inf), floor


def _nucleus_floor(logits: Array, floor: Array, mass: float) -> Array:
    """The highest logit from which up the probabilities reach `mass`; by halving, not sorting."""
    probs = jax.nn.softmax(jnp.where(logits >= floor[..., None], logits, -jnp.inf))

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        enough = jnp.where(logits >= middle[..., None], probs, 0).sum(-1) >= mass
        return jnp.where(enough, middle, bounds[0]), jnp.where(enough, bounds[1], middle)

    start = jnp.maximum(floor, logits.min(-1)), logits.max(-1)
    low, _ = jax.lax.fori_loop(0, 26, halve, start)
    return jnp.where(logits >= low[..., None], logits, jnp.inf).min(-1)


def draw(logits: Array, key: Array) -> Array:
    """A token for each row. First a block and then a token in it, which needs far less noise."""
    padding = [(0, 0)] * (logits.ndim - 1) + [(0, -logits.shape[-1] % _BLOCK)]
    blocks = jnp.pad(logits, padding, constant_values=-jnp.inf)
    blocks = blocks.reshape(*logits.shape[:-1], -1, _BLOCK)
    block_key, token_key = jax.random.split(key)
    block = jax.random.categorical(block_key, jax.nn.logsumexp(blocks, -1))
    within = jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
    return (block * _BLOCK + jax.random.categorical(token_key, within)).astype(jnp.int32)


class _Summary(NamedTuple):
    floor: Array
    log_total: Array
    entropy: Array
    expected_score: Array


class NextToken(Distribution):
    """Scores recorded tokens from `[T, B, width]` states, and never holds all their logits.

    A recorded token that the cut has since removed is added back, so its score stays finite.
    """

    states: Array
    head: Array
    summary: tuple[Array, ...]
    sampling: Sampling
    dtype: Precision

    @staticmethod
    def of(states: Array, head: Array, sampling: Sampling, dtype: Precision) -> "NextToken":
        def summarize(states: Array) -> _Summary:
            logits, floor = sampling.logits(states, head, dtype)
            dist = Categorical(logits, jnp.isfinite(logits))
            return _Summary(
                floor, jax.nn.logsumexp(logits, -1), dist.entropy(), dist.expected_score()
            )

        length, width = states.shape[:2]
        rows = max(_MOST_LOGITS // (width * len(head)), 1)
        if rows >= length:
            return NextToken(states, head, summarize(states), sampling, dtype)
        chunks = jnp.pad(states, [(0, -length % rows), (0, 0), (0, 0)])
        parts = jax.lax.map(jax.checkpoint(summarize), chunks.reshape(-1, rows, *states.shape[1:]))
        summary = tuple(part.reshape(-1, width)[:length] for part in parts)
        return NextToken(states, head, summary, sampling, dtype)

    def log_prob(self, draw: Array) -> Array:
        floor, log_total, *_ = self.summary
        pair = self.states, jnp.take(self.head, draw, 0, mode="clip")
        states, rows = (_rounded(numbers(x), self.dtype) for x in pair)
        logit = jnp.sum(states * rows, -1) / self.sampling.temperature
        return logit - jnp.where(
            logit >= floor - _ROUNDING, log_total, jnp.logaddexp(log_total, logit)
        )

    def entropy(self, key: Array | None = None) -> Array:
        return _Summary(*self.summary).entropy

    def expected_score(self) -> Array:
        return _Summary(*self.summary).expected_score


def _rounded(x: Array, dtype: Precision) -> Array:
    """As `project` sees it. XLA may skip a plain cast there and back."""
    return x if dtype == "float32" else jax.lax.reduce_precision(x, 8, 7)
