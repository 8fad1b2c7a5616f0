"""Draw replies, with a key-value cache. Lengths are rounded up, so that compilations are few."""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Policy
from jaxrl.core.devices import tuning
from jaxrl.core.docstrings import shares_arguments
from jaxrl.core.settings import Count, Range, checked
from jaxrl.errors import UsageError
from jaxrl.language.arguments import SETTINGS
from jaxrl.language.models.attention import KeyValues
from jaxrl.language.models.chat import Prompt, images_of
from jaxrl.language.models.decoder import Decoder
from jaxrl.language.models.decoding import Cache, Decoding, as_cache
from jaxrl.language.models.model import configured, model_of
from jaxrl.language.models.next_token import Sampling, draw, log_prob_of

Temperature = Annotated[float, Range(0, open_low=True)]
TopP = Annotated[float, Range(0, 1, open_low=True)]
_SHORTEST_BUCKET = 8
# The host waits for an accelerator at each test of whether all replies have ended.
_TOKENS_PER_TEST = 8


def bucket(length: int, longest: int | None = None) -> int:
    """The next power of two, or `longest` if that is less and is enough."""
    rounded = max(1 << (length - 1).bit_length(), _SHORTEST_BUCKET)
    return longest if longest is not None and length <= longest < rounded else rounded


def left_padded(prompts: Sequence[Sequence[int]], longest: int | None = None) -> np.ndarray:
    padded = np.full((len(prompts), bucket(max(map(len, prompts)), longest)), -1, np.int32)
    for row, prompt in zip(padded, prompts, strict=True):
        row[len(row) - len(prompt) :] = prompt
    return padded


class Drawn(NamedTuple):
    tokens: list[int]
    log_probs: list[float]


class _Replies(NamedTuple):
    time: Array
    tokens: Array  # [T, N, G]
    log_probs: Array
    lengths: Array  # [N, G] the limit, until a stop token shortens it


@functools.partial(jax.jit, static_argnames=("length", "stops", "greedy"))
def _sample(
    policy: Policy,
    prompts: Array,
    limits: Array,
    key: Array,
    length: int,
    stops: tuple[int, ...],
    greedy: bool,
    pictures: Array | None = None,
) -> tuple[Array, Array, Array]:
    model = model_of(policy)
    decoder = model.decoder(policy.variables)

    def choose(states: Array, head: Array, now: _Replies) -> _Replies:
        logits, _ = model.sampling.logits(states, head, model.dtype)
        own_key = jax.random.fold_in(key, now.time)
        token = logits.argmax(-1).astype(jnp.int32) if greedy else draw(logits, own_key)
        stopped = jnp.isin(token, jnp.array(stops, jnp.int32)) & (now.time < now.lengths)
        return _Replies(
            time=now.time + 1,
            tokens=now.tokens.at[now.time].set(token, mode="drop"),
            log_probs=now.log_probs.at[now.time].set(log_prob_of(logits, token), mode="drop"),
            lengths=jnp.where(stopped, now.time + 1, now.lengths),
        )

    @tuning.per_platform
    def decode(first: _Replies, seen: KeyValues) -> _Replies:
        on_cpu = not tuning.form().fuses
        read = prompts >= 0, as_cache(seen, model.dtype)
        decoding, cache = Decoding.start(decoder, *read, limits.shape[1], length, on_cpu)

        def add_token(now: _Replies, cache: Cache) -> tuple[_Replies, Cache]:
            states, cache = decoding.extend(cache, now.tokens[now.time - 1], now.time - 1)
            return choose(states, decoding.head, now), cache

        return _until_all_end(add_token, first, cache, 1 if on_cpu else _TOKENS_PER_TEST)

    states, seen = read_prompts(decoder, prompts, limits.shape[1], pictures)
    blank = jnp.zeros((length, *limits.shape), jnp.float32)
    start = _Replies(jnp.int32(0), blank.astype(jnp.int32), blank, limits)
    end = decode(choose(states[:, :, 0], decoder.head, start), seen)
    return (
        end.tokens.reshape(length, -1).T,
        end.log_probs.reshape(length, -1).T,
        end.lengths.ravel(),
    )


def read_prompts(
    decoder: Decoder, prompts: Array, members: int, pictures: Array | None
) -> tuple[Array, KeyValues]:
    """`Decoder.read` before any reply. `pictures` are `[N, rows, width]`."""
    replies = jnp.zeros((len(prompts), members, 0), jnp.int32)
    return decoder.read(prompts, replies, None if pictures is None else pictures[:, None])


def _until_all_end(
    add_token: Callable[[_Replies, Cache], tuple[_Replies, Cache]],
    first: _Replies,
    cache: Cache,
    tokens_per_test: int,
) -> _Replies:
    """Tokens that are drawn after the end of a reply lie beyond its length, and are never read."""
    count = min(tokens_per_test, max(len(first.tokens) - 1, 1))

    def add_tokens(state: tuple[_Replies, Cache]) -> tuple[_Replies, Cache]:
        if count == 1:
            return add_token(*state)
        return jax.lax.fori_loop(0, count, lambda _, state: add_token(*state), state)

    def unfinished(state: tuple[_Replies, Cache]) -> Array:
        return state[0].time < state[0].lengths.max()

    return jax.lax.while_loop(unfinished, add_tokens, (first, cache))[0]


def sample(
    policy: Policy,
    prompts: np.ndarray,
    limits: Sequence[int],
    key: Array,
    length: int,
    stops: tuple[int, ...],
    greedy: bool = False,
    images: Sequence[Sequence[str]] = (),
) -> list[Drawn]:
    """One reply for each limit, none longer than `length`. `[N, P]` prompts share them evenly."""
    most = np.array(limits, np.int32).reshape(len(prompts), -1)
    pictures = model_of(policy).chat.pictures(images)
    drawn = jax.device_get(_sample(policy, prompts, most, key, length, stops, greedy, pictures))
    return [Drawn(x[:n].tolist(), p[:n].tolist()) for x, p, n in zip(*drawn, strict=True)]


def stop_tokens(policy: Policy, more: Sequence[str]) -> tuple[int, ...]:
    """The model's own, and these."""
    chat = model_of(policy).chat
    for text in more:
        if len(chat.encode(text)) != 1:
            raise UsageError(f"stop={text!r} must be one token, but is {len(chat.encode(text))}.")
    return (*chat.stop_tokens, *(chat.encode(text)[0] for text in more))


def text_of(policy: Policy, tokens: Sequence[int]) -> str:
    """A reply's text, without the token by which the model ends its turn."""
    chat = model_of(policy).chat
    return chat.decode(tokens[:-1] if tokens and tokens[-1] in chat.stop_tokens else tokens)


@shares_arguments(SETTINGS)
@checked()
def generate(
    policy: Policy,
    prompts: Sequence[Prompt],
    key: Array | None = None,
    *,
    reply_length: Count = 256,
    temperature: Temperature = 1.0,
    top_k: Count | None = None,
    top_p: TopP | None = None,
    stop: tuple[str, ...] = (),
    batch_size: Count = 32,
) -> list[str]:
    """Generate a reply to each prompt.

    Args:
        prompts: each is a user's text or a list of messages.
        key: a PRNG key to sample with. Without one, decoding is greedy.

    Returns:
        The replies' texts.
    """
    if isinstance(prompts, str):
        raise UsageError("prompts must be a list: put the one prompt in brackets.")
    if key is None and (temperature, top_k, top_p) != (1, None, None):
        raise UsageError("temperature, top_k and top_p are for sampling, which needs a key.")
    policy = configured(policy, sampling=Sampling(temperature, top_k, top_p))
    openings = [model_of(policy).chat.opening(prompt) for prompt in prompts]
    stops, replies = stop_tokens(policy, stop), []
    for first in range(0, len(openings), batch_size):
        own_key = jax.random.fold_in(jax.random.key(0) if key is None else key, first)
        padded = left_padded(openings[first : first + batch_size])
        limits = [reply_length] * len(padded)
        images = [images_of(prompt) for prompt in prompts[first : first + batch_size]]
        replies += sample(policy, padded, limits, own_key, reply_length, stops, key is None, images)
    return [text_of(policy, reply.tokens) for reply in replies]
