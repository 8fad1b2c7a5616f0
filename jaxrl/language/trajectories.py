"""Episodes of text as a `Trajectory`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl.core import Trajectory
from jaxrl.language.episodes import Episode, Group, flat
from jaxrl.language.models.model import LanguageModel
from jaxrl.language.models.sampling import bucket, left_padded


def as_trajectory(
    groups: Sequence[Group], model: LanguageModel, longest_prompt: int, longest: int
) -> Trajectory:
    """A column per episode and a row per token after the prompt, both rounded up to a bucket.

    Time passes with each token of a single reply, or with each turn of a conversation.
    """
    episodes = flat(groups)
    lengths = np.array([len(episode.tokens) for episode in episodes])
    shape = bucket(int(lengths.max()), longest), len(episodes)
    tokens, state_id = np.zeros((2, *shape), np.int32)
    log_prob, reward, duration = np.zeros((3, *shape), np.float32)
    acted, turn_start = np.zeros((2, *shape), bool)
    for column, episode in enumerate(episodes):
        tokens[: lengths[column], column] = episode.tokens
        for turn, (start, end) in zip(episode.turns, _spans(episode), strict=True):
            acted[start:end, column], log_prob[start:end, column] = turn.is_sampled, turn.log_probs
            turn_start[start, column], state_id[start, column] = turn.is_sampled, turn.state
            reward[end - 1, column] = turn.reward
            duration[start if len(episode.turns) == 1 else end - 1 : end, column] = 1

    def each(values: Sequence[Any], dtype: type = bool) -> np.ndarray:
        return np.broadcast_to(np.array(values, dtype), shape)

    row = np.indices(shape)[0]
    last, cut = row == lengths - 1, each([episode.cut for episode in episodes])
    prompts = left_padded([episode.turns[0].told for episode in episodes], longest_prompt)
    obs = {"prompt": prompts[None], "tokens": tokens}
    if any(turn.temperature is not None for episode in episodes for turn in episode.turns):
        obs |= _as_requested(episodes, model, shape[0])
    if (pictures := model.chat.pictures([episode.images for episode in episodes])) is not None:
        obs["pictures"] = pictures[None]
    names = {name for episode in episodes for name in episode.figures}
    extras = {"draw": tokens, "log_prob": log_prob, "acted": acted, "cut": last & cut}
    extras |= {"turn_start": turn_start, "state_id": state_id}
    extras["group"] = each([n for n, group in enumerate(groups) for _ in group], np.int32)
    extras["keep"] = each([e.error is None and not e.expert for e in episodes]) & acted.any(0)
    extras["greedy_return"] = each([e.greedy_return for e in episodes], np.float32)
    if any(episode.expert for episode in episodes):
        extras["expert"] = each([episode.expert for episode in episodes])
    fields: dict[str, Any] = {
        **{"obs": obs, "next_obs": obs, "action": tokens, "reward": reward, "duration": duration},
        # A reply that was cut has been paid all the same, so nothing more is expected after it.
        **{"terminated": last, "truncated": last & cut, "first": row == 0, "live": row < lengths},
        "episode_return": reward.cumsum(0),
        "episode_length": acted.cumsum(0, dtype=np.int32),
        "info": {
            n: each([e.figures.get(n, math.nan) for e in episodes], np.float32) for n in names
        },
    }
    return Trajectory(**fields, extras=extras, carry=())


def _as_requested(episodes: Sequence[Episode], model: LanguageModel, length: int) -> dict[str, Any]:
    """The entries of `obs` that replay each turn as its request had it drawn."""
    usual = model.sampling.temperature, model.sampling.top_p or 1
    sampling = np.tile(np.array(usual, np.float32), (length, len(episodes), 1))
    restarts = np.zeros((length, len(episodes)), bool)
    for column, episode in enumerate(episodes):
        for turn, (start, end) in zip(episode.turns, _spans(episode), strict=True):
            if turn.temperature is not None:
                sampling[start:end, column] = turn.temperature, turn.top_p or 1
            if turn.restarts:
                restarts[start - len(turn.told), column] = True
    return {"sampling": sampling, "restarts": restarts}


def _spans(episode: Episode) -> Iterator[tuple[int, int]]:
    """The rows of each reply."""
    end = -len(episode.turns[0].told)
    for turn in episode.turns:
        end += len(turn.told) + len(turn.reply)
        yield end - len(turn.reply), end
