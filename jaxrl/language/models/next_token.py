"""The distribution of the next token: one definition, for the sampler and the learner alike."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.agents.products import Precision
from jaxrl.core.devices import tuning
from jaxrl.core.distributions import Categorical, Distribution, pick
from jaxrl.language.models.chunks import in_chunks
from jaxrl.language.models.precision import project

_MOST_LOGITS = 2**24  # held at once, unless one position of a batch alone has more
_BLOCK = 256
_SEARCH_BITS = 26  # of the range of a row of logits, to which the top-p cut is found
# A generous bound on the gap that rounding puts between a logit of the sampler and the learner's.
_ROUNDING = 0.25


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Logits are divided by the temperature, then cut to the `top_k`, then to the `top_p`."""

    temperature: Any = 1.0
    top_k: int | None = None
    top_p: Any = None

    def for_each(self, settings: Array | None) -> "Sampling":
        """With each token's own `[..., 2]` temperature and top-p. A greedy one is scored at 1."""
        if settings is None:
            return self
        temperature = jnp.where(settings[..., :1] > 0, settings[..., :1], 1)
        return Sampling(temperature, None, settings[..., 1])

    def logits(
        self, states: Array, head: Array, dtype: Precision, recorded: Array | None = None
    ) -> tuple[Array, Array]:
        """`[..., vocabulary]` logits, -inf where cut, and the `[...]` level of the cut.

        A `[...]` `recorded` token is never cut. It passed the sampler's cut, so if it misses this
        one narrowly, it takes the place of the token that overtook it. Otherwise it is added back.
        """
        logits = project(states, head, dtype) / self.temperature
        fixed, floor = jax.lax.stop_gradient(logits), jnp.full(logits.shape[:-1], -jnp.inf)
        if self.top_k is None and self.top_p is None:
            return logits, floor
        ranks, own = fixed, jnp.zeros(fixed.shape, bool)
        if recorded is not None:
            own = fixed == pick(fixed, recorded)[..., None]  # tied tokens are kept or cut together
            ranks = jnp.where(own, fixed + _ROUNDING / self.temperature, fixed)
        if self.top_k is not None:
            floor = jax.lax.top_k(ranks, min(self.top_k, ranks.shape[-1]))[0][..., -1]
        if self.top_p is not None:
            kept = jnp.where((ranks >= floor[..., None]) | own, fixed, -jnp.inf)
            floor = self._raised(floor, ranks, kept)
        return jnp.where((ranks >= floor[..., None]) | own, logits, -jnp.inf), floor

    def _raised(self, floor: Array, ranks: Array, kept: Array) -> Array:
        def nucleus() -> Array:
            return _nucleus_floor(ranks, jax.nn.softmax(kept), floor, self.top_p)

        if not isinstance(self.top_p, Array):
            return nucleus()
        cuts = self.top_p < 1
        return jax.lax.cond(cuts.any(), lambda: jnp.where(cuts, nucleus(), floor), lambda: floor)


def _nucleus_floor(ranks: Array, probs: Array, floor: Array, mass: float) -> Array:
    """The highest rank from which up the probabilities reach `mass`; by search, not sorting."""

    def masses(levels: list[Array]) -> Sequence[Array]:
        above = [jnp.where(ranks >= level[..., None], probs, 0) for level in levels]
        if len(above) == 1:
            return [above[0].sum(-1)]
        # Several sums in one reduction read the logits once.
        zeros = [jnp.zeros((), probs.dtype)] * len(above)
        return jax.lax.reduce(above, zeros, optax.tree.add, [probs.ndim - 1])

    def narrow(bounds: tuple[Array, Array], parts: int) -> tuple[Array, Array]:
        low, high = bounds
        levels = [low + (high - low) * (n / parts) for n in range(1, parts)]
        for level, total in zip(levels, masses(levels), strict=True):
            low = jnp.where(total >= mass, level, low)
            high = jnp.where(total >= mass, high, jnp.minimum(high, level))
        return low, high

    @tuning.per_platform
    def search(start: tuple[Array, Array]) -> Array:
        bits = 3 if tuning.form().fuses else 1  # seven levels in each step save launches
        steps = math.ceil(_SEARCH_BITS / bits)
        return jax.lax.fori_loop(0, steps, lambda _, bounds: narrow(bounds, 2**bits), start)[0]

    low = search((jnp.maximum(floor, ranks.min(-1)), ranks.max(-1)))
    return jnp.where(ranks >= low[..., None], ranks, jnp.inf).min(-1)


def draw(logits: Array, key: Array) -> Array:
    """A token for each row. First a block and then a token in it, which needs far less noise."""
    padding = [(0, 0)] * (logits.ndim - 1) + [(0, -logits.shape[-1] % _BLOCK)]
    blocks = jnp.pad(logits, padding, constant_values=-jnp.inf)
    blocks = blocks.reshape(*logits.shape[:-1], -1, _BLOCK)
    block_key, token_key = jax.random.split(key)
    block = jax.random.categorical(block_key, jax.nn.logsumexp(blocks, -1))
    within = jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
    return (block * _BLOCK + jax.random.categorical(token_key, within)).astype(jnp.int32)


def log_prob_of(logits: Array, tokens: Array) -> Array:
    """The logit and the normaliser are read from one array, so they are rounded alike."""
    return pick(logits, tokens) - jax.nn.logsumexp(logits, -1)


class _Summary(NamedTuple):
    log_prob: Array
    entropy: Array
    expected_score: Array


class NextToken(Distribution):
    """Scores tokens from `[T, B, width]` states, and never holds all their logits.

    The pass that gives the entropy also scores the `[T, B]` `recorded` tokens. Any others take a
    pass of their own. A scored token is never cut, so its score stays finite. `settings` are
    as for `Sampling.for_each`.
    """

    states: Array
    head: Array
    recorded: Array | None
    summary: tuple[Array, ...]
    sampling: Sampling
    dtype: Precision
    settings: Array | None = None

    @staticmethod
    def of(
        states: Array,
        head: Array,
        sampling: Sampling,
        dtype: Precision,
        recorded: Array | None = None,
        settings: Array | None = None,
    ) -> "NextToken":
        summary = _summarize(states, head, recorded, sampling, dtype, settings)
        return NextToken(states, head, recorded, summary, sampling, dtype, settings)

    def log_prob(self, draw: Array) -> Array:
        draw = jnp.broadcast_to(draw, self.states.shape[:-1])

        def afresh() -> Array:
            how = self.sampling, self.dtype, self.settings
            return _summarize(self.states, self.head, draw, *how).log_prob

        if self.recorded is None:
            return afresh()
        known = _Summary(*self.summary).log_prob
        return jax.lax.cond((draw == self.recorded).all(), lambda: known, jax.checkpoint(afresh))

    def entropy(self, key: Array | None = None) -> Array:
        return _Summary(*self.summary).entropy

    def expected_score(self) -> Array:
        return _Summary(*self.summary).expected_score


def _summarize(
    states: Array,
    head: Array,
    tokens: Array | None,
    sampling: Sampling,
    dtype: Precision,
    settings: Array | None,
) -> _Summary:
    def summarize(states: Array, tokens: Array | None, settings: Array | None) -> _Summary:
        logits, _ = sampling.for_each(settings).logits(states, head, dtype, tokens)
        dist = Categorical(logits, jnp.isfinite(logits))
        log_prob = jnp.zeros(logits.shape[:-1]) if tokens is None else log_prob_of(logits, tokens)
        return _Summary(log_prob, dist.entropy(), dist.expected_score())

    return in_chunks(
        summarize, max(_MOST_LOGITS // (states.shape[1] * len(head)), 1), states, tokens, settings
    )
