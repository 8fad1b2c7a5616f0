"""The sampler for continuous batching: a cache with a slot for each sequence that is under way.

Sequences join and leave between segments of a few tokens. Within one, this is `Decoding` with
all that a slot holds as its prompt.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Policy
from jaxrl.core.devices import tuning
from jaxrl.language.models.attention import KeyValues
from jaxrl.language.models.decoding import Cache, Decoding, as_cache
from jaxrl.language.models.model import model_of
from jaxrl.language.models.next_token import draw, log_prob_of
from jaxrl.language.models.precision import numbers, rounded
from jaxrl.language.models.sampling import read_prompts

SEGMENT = 8
MOST_ALTERNATIVES = 20


class Slots(NamedTuple):
    """`[N]` where each sequence stands."""

    cached: Array  # the tokens in the cache, which are all but the last
    last: Array
    room: Array  # the most tokens to draw; 0 in an empty slot
    seed: Array
    settings: Array  # [N, 2] temperature and top-p


class Segment(NamedTuple):
    """`[SEGMENT, N]`, of which each slot's first `lengths` count."""

    tokens: Array
    log_probs: Array
    alternatives: tuple[Array, Array]  # [SEGMENT, N, k] the likeliest log-probabilities and tokens
    lengths: Array  # [N]


@jax.jit
def prefill(policy: Policy, prompt: Array, pictures: Array | None) -> KeyValues:
    """The cache of one `[1, P]` left-padded prompt, with the padding moved to the end."""
    model = model_of(policy)
    _, seen = read_prompts(model.decoder(policy.variables), prompt, 1, pictures)
    held = jnp.uint16 if model.dtype == "bfloat16" else model.dtype  # see precision.py
    padding = jnp.sum(prompt < 0)
    return KeyValues(*(jnp.roll(x.view(held), -padding, 3) for x in as_cache(seen, model.dtype)))


@functools.partial(jax.jit, static_argnums=2)
def resized(cache: KeyValues, slots: Array, length: int) -> KeyValues:
    """These slots, each cut or padded to `length` positions."""

    def resize(x: Array) -> Array:
        x = x[:, slots, :, :length]
        return jnp.pad(x, [(0, 0)] * 3 + [(0, length - x.shape[3]), (0, 0)])

    return jax.tree.map(resize, cache)


@functools.partial(jax.jit, donate_argnums=0)
def placed(cache: KeyValues, prompt: KeyValues, slot: int) -> KeyValues:
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=slot, axis=1)
    return jax.tree.map(write, cache, prompt)


@jax.jit
@tuning.on_default_device()
def widened_head(policy: Policy) -> Array | None:
    """For a single slot a CPU reads the head in float32, and would widen it for every segment."""
    model = model_of(policy)
    if tuning.form().fuses or model.dtype == "float32":
        return None
    return rounded(numbers(model.decoder(policy.variables).head), model.dtype)


@functools.partial(jax.jit, static_argnums=(3, 4), donate_argnums=1)
@tuning.on_default_device()
def extend(
    policy: Policy,
    cache: KeyValues,
    slots: Slots,
    stops: tuple[int, ...],
    alternatives: int,
    head: Array | None,
) -> tuple[KeyValues, Segment]:
    """Draw up to `SEGMENT` tokens in each slot. The cache must have room for them all.

    `head` is what `widened_head` gives, or None.
    """
    model, count = model_of(policy), len(slots.last)
    decoder, sampling = model.decoder(policy.variables), model.sampling.for_each(slots.settings)
    real = jnp.arange(cache.keys.shape[3]) < slots.cached[:, None]
    decoding, written = Decoding.start(decoder, real, cache, 1, SEGMENT, not tuning.form().fuses)
    State = tuple[Array, Array, Cache, Segment]

    def add_token(state: State) -> State:
        time, last, written, sofar = state
        states, written = decoding.extend(written, last[:, None], time)
        if head is None:
            logits, _ = sampling.logits(states[:, 0], decoding.head, model.dtype)
        else:
            logits, _ = sampling.logits(rounded(states[:, 0], model.dtype), head, "float32")
        # A key for each seed and position, so that a reply does not depend on its neighbours.
        keys = jax.vmap(jax.random.fold_in)(
            jax.vmap(jax.random.key)(slots.seed), slots.cached + time
        )
        greedy = logits.argmax(-1).astype(jnp.int32)
        token = jnp.where(slots.settings[:, 0] > 0, jax.vmap(draw)(logits, keys), greedy)
        likeliest = tuple(jax.lax.top_k(jax.nn.log_softmax(logits), alternatives))
        drawn = token, log_prob_of(logits, token), likeliest
        tables = jax.tree.map(lambda table, row: table.at[time].set(row), sofar[:3], drawn)
        stopped = jnp.isin(token, jnp.array(stops, jnp.int32)) & (time < sofar.lengths)
        lengths = jnp.where(stopped, time + 1, sofar.lengths)
        return time + 1, token, written, Segment._make((*tables, lengths))

    def blank(dtype: type, *shape: int) -> Array:
        return jnp.zeros((SEGMENT, count, *shape), dtype)

    likeliest = blank(jnp.float32, alternatives), blank(jnp.int32, alternatives)
    first = Segment(
        blank(jnp.int32), blank(jnp.float32), likeliest, jnp.minimum(slots.room, SEGMENT)
    )
    _, _, written, segment = jax.lax.while_loop(
        lambda x: x[0] < x[3].lengths.max(), add_token, (jnp.int32(0), slots.last, written, first)
    )
    if isinstance(written, list):
        written = jax.tree.map(lambda *layers: jnp.concatenate(layers), *written)

    def appended(old: Array, new: Array) -> Array:
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=2)
        return jax.vmap(write, (1, 1, 0), 1)(old, new[:, :, 0].view(old.dtype), slots.cached)

    return jax.tree.map(appended, cache, written), segment
