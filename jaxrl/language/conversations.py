"""Play groups of episodes. Tokens are appended as they were drawn, and never tokenised again."""

import dataclasses
import math
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxrl.core import Policy
from jaxrl.errors import UsageError
from jaxrl.language.episodes import Episode, Group, Turn, flat, state_of
from jaxrl.language.models.chat import images_of, opened_thought
from jaxrl.language.models.images import inline
from jaxrl.language.models.model import model_of
from jaxrl.language.models.sampling import Drawn, left_padded, sample, text_of
from jaxrl.language.rewards import Reply
from jaxrl.language.tasks import Task
from jaxrl.language.text_env import TextStep, named_parts


class Start(NamedTuple):
    """An agent function takes the place of the env, and writes its own prompts."""

    env: Any
    task: Task
    prompt: list[int]
    prefix: str = ""
    images: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Limits:
    """In tokens: the longest prompt, all that may follow it, and one reply."""

    prompt: int
    episode: int
    reply: int
    stops: tuple[int, ...]

    @staticmethod
    def of(rollout_length: int, reply_length: int | None, stops: tuple[int, ...]) -> "Limits":
        return Limits(0, rollout_length, min(reply_length or rollout_length, rollout_length), stops)


@dataclasses.dataclass
class _Conversation:
    start: Start
    state: Any
    episode: Episode
    told: list[int] | None  # what comes before its next reply; None once it has ended
    shown: list[str]  # the images in that

    @property
    def context(self) -> list[int]:
        earlier = [token for turn in self.episode.turns for token in (*turn.told, *turn.reply)]
        return earlier + (self.told or [])

    def room(self, limits: Limits) -> int:
        used = len(self.context) - len(self.start.prompt)
        return 0 if self.told is None else max(min(limits.reply, limits.episode - used), 0)


def play(
    policy: Policy,
    starts: Sequence[Start],
    group_size: int,
    limits: Limits,
    key: Array,
    greedy: bool = False,
) -> list[Group]:
    """`group_size` episodes from each start."""
    images = [list(map(inline, start.images)) for start in starts]
    talks = [
        _Conversation(
            start,
            start.env.reset(start.task)[0],
            Episode([], start.task.place),
            start.prompt,
            shown,
        )
        for start, shown in zip(starts, images, strict=True)
        for _ in range(group_size)
    ]
    groups = [talks[first : first + group_size] for first in range(0, len(talks), group_size)]
    prompts = left_padded([start.prompt for start in starts], limits.prompt)
    while any(rooms := [talk.room(limits) for talk in talks]):
        key, turn_key = jax.random.split(key)
        how = limits.reply, limits.stops, greedy, images
        drawn = iter(sample(policy, prompts, rooms, turn_key, *how))
        for group in groups:
            replies = [(talk, next(drawn)) for talk in group]
            _step_group(policy, limits, [pair for pair in replies if pair[0].told is not None])
        prompts = left_padded([talk.context if talk.told is not None else [0] for talk in talks])
        images = [x.episode.images + x.shown if x.told is not None else [] for x in talks]
    return [[talk.episode for talk in group] for group in groups]


def _step_group(policy: Policy, limits: Limits, turns: list[tuple[_Conversation, Drawn]]) -> None:
    if not turns:
        return
    env, task, _, prefix, _ = turns[0][0].start
    chat = model_of(policy).chat

    def begun(talk: _Conversation) -> str:
        return opened_thought(chat.decode(talk.told or [])) if talk.episode.turns else prefix

    replies = [
        Reply(
            text_of(policy, x.tokens), task, len(x.tokens), talk.room(limits), begun(talk), x.tokens
        )
        for talk, x in turns
    ]
    results = env.step_group([talk.state for talk, _ in turns], replies)
    for (talk, drawn), result in zip(turns, results, strict=True):
        episode, told = talk.episode, talk.told or []
        episode.turns.append(Turn(told, *drawn, state=state_of(told), images=talk.shown))
        episode.cut, talk.told = drawn.tokens[-1] not in limits.stops, None
        try:
            if isinstance(result, Exception):
                raise result
            talk.state, step = result
            credit(episode, step)
        except Exception as error:  # the user's reward or env, or what it gave
            episode.error = describe(error)
            continue
        if step.obs is not None and len(episode.turns) < env.max_turns:
            talk.told = chat.between(drawn.tokens[-1], step.obs, env.tools(task))
            talk.shown = list(map(inline, images_of(step.obs)))
            if not talk.room(limits):
                episode.cut, talk.told = True, None


def credit(episode: Episode, step: TextStep) -> None:
    parts, info = named_parts(step.reward), named_parts(step.info)
    if not all(map(math.isfinite, parts.values())):
        raise ValueError(f"The reward is not finite: {parts}")
    episode.turns[-1].reward = sum(parts.values())
    episode.figures |= {name: episode.figures.get(name, 0.0) + x for name, x in parts.items()}
    episode.figures |= {name: x for name, x in info.items() if math.isfinite(x)}


def describe(error: Exception) -> str:
    frames, package = traceback.extract_tb(error.__traceback__), Path(__file__).parents[1]
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(package)]
    where = f" ({outside[-1].filename}, line {outside[-1].lineno})" if outside else ""
    return f"{type(error).__name__}: {error}{where}"


def require_some_success(groups: Sequence[Group]) -> None:
    episodes = flat(groups)
    if episodes and all(episode.error for episode in episodes):
        first = episodes[0]
        raise UsageError(
            f"The reward failed for all {len(episodes)} episodes. For {first.task}: {first.error}"
        )
