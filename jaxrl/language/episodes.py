"""Episodes of text on the host, as metrics and as JSON Lines."""

import dataclasses
import itertools
import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp

from jaxrl.core import MetricSums
from jaxrl.core.metrics import Mean
from jaxrl.core.trajectory import logged
from jaxrl.errors import UsageError, blaming, require_format
from jaxrl.tables.records import json_lines

FORMAT = 1


@dataclasses.dataclass
class Turn:
    """One reply, and the tokens since the one before. For the first turn those are the prompt.

    Attributes:
        log_probs: of the reply's tokens, as they were drawn.
        state: the same number wherever the model was told the same.
        images: those in `told`, as data URLs or paths.
        restarts: `told` is a whole prompt, and the model saw none of the turns before.
        temperature, top_p, max_tokens: as a request asked for them, if one did. A temperature of
            0 is greedy, and such a turn is not learned from.
    """

    told: list[int]
    reply: list[int]
    log_probs: list[float]
    reward: float = 0.0
    state: int = 0
    images: list[str] = dataclasses.field(default_factory=list)
    restarts: bool = False
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None

    @property
    def is_sampled(self) -> bool:
        return self.temperature != 0


def state_of(told: Sequence[int]) -> int:
    return zlib.crc32(repr(told).encode()) >> 1


@dataclasses.dataclass
class Episode:
    """One conversation.

    Attributes:
        task: where its task stands.
        figures: the parts of its reward, and the env's `info`.
        cut: the limit on tokens ended it.
        error: why it counts for nothing, if it does not.
        version: the iterations that the weights which wrote it had been trained for.
    """

    turns: list[Turn]
    task: str = ""
    figures: dict[str, float] = dataclasses.field(default_factory=dict)
    cut: bool = False
    error: str | None = None
    version: int = 0
    greedy_return: float = 0.0
    expert: bool = False

    @property
    def tokens(self) -> list[int]:
        """All that follow the prompt."""
        whole = [token for turn in self.turns for token in (*turn.told, *turn.reply)]
        return whole[len(self.turns[0].told) :]

    @property
    def reward(self) -> float:
        return sum(turn.reward for turn in self.turns)

    @property
    def length(self) -> int:
        """The tokens that the model wrote."""
        return sum(len(turn.reply) for turn in self.turns)

    @property
    def images(self) -> list[str]:
        return [image for turn in self.turns for image in turn.images]

    def paid(self, reward: float) -> "Episode":
        """With this reward for its last sampled turn, and none for the others."""
        last = max(range(len(self.turns)), key=lambda n: (self.turns[n].is_sampled, n))
        turns = [dataclasses.replace(turn, reward=0.0) for turn in self.turns]
        turns[last].reward = reward
        return dataclasses.replace(self, turns=turns)

    def within(self, length: int) -> "Episode":
        """Cut to so many tokens after the prompt. It keeps its whole reward."""
        if len(self.tokens) <= length:
            return self
        kept, room = [], length + len(self.turns[0].told)
        for turn in self.turns:
            if (room := room - len(turn.told)) > 0:
                rest: Any = {"reply": turn.reply[:room], "log_probs": turn.log_probs[:room]}
                kept.append(dataclasses.replace(turn, **rest))
            room -= len(turn.reply)
        return dataclasses.replace(self, turns=kept, cut=True).paid(self.reward)

    @staticmethod
    def of(record: dict[str, Any]) -> "Episode":
        own = {f.name: record[f.name] for f in dataclasses.fields(Episode) if f.name in record}
        own["turns"] = [Turn(**turn) for turn in record["turns"]]
        return Episode(**own)


Group = list[Episode]


@dataclasses.dataclass(frozen=True, eq=False)
class Experience:
    """Groups that were collected before, to learn from in place of playing tasks."""

    groups: Sequence[Group]


def flat(groups: Sequence[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group]


def metric_sums(episodes: Sequence[Episode]) -> MetricSums:
    """Means over the episodes that did not fail, and counts."""
    sound = [episode for episode in episodes if episode.error is None]
    names = dict.fromkeys(name for episode in sound for name in episode.figures)
    figures = {n: [e.figures[n] for e in sound if n in e.figures] for n in names}
    values: dict[str, Sequence[float]] = logged(figures) | {
        "episode_return": [episode.reward for episode in sound],
        "episode_length": [episode.length for episode in sound],
        "truncated": [episode.cut for episode in sound],
    }
    counts = {"episodes": len(episodes), "failed": len(episodes) - len(sound)}
    counts["live_steps"] = sum(episode.length for episode in episodes)
    means: MetricSums = {name: mean_of(x) for name, x in values.items()}
    return means | {name: jnp.int32(count) for name, count in counts.items()}


def mean_of(values: Sequence[float]) -> Mean:
    return Mean(jnp.float32(sum(values)), jnp.float32(len(values)))


def read_experience(path: str | os.PathLike[str]) -> Experience:
    """Read the episodes that a run with `mode=collect` wrote.

    Args:
        path: its `experience.jsonl`.

    Returns:
        The groups of episodes, which `grpo` takes in place of tasks.
    """
    keyed = []
    with blaming(os.fspath(path), ", "):
        for place, record in json_lines(Path(path)):
            with blaming(place):
                keyed.append(((record.get("iteration"), record.get("group")), _checked(record)))
    if not keyed:
        raise UsageError(f"{path} holds no episodes.")
    runs = itertools.groupby(keyed, lambda pair: pair[0])
    return Experience([[episode for _, episode in run] for _, run in runs])


def _checked(record: dict[str, Any]) -> Episode:
    require_format("It", record.get("format", FORMAT), FORMAT)
    try:
        episode = Episode.of(record)
        numbers = [episode.reward, episode.greedy_return, *episode.figures.values()]
        numbers += [x for turn in episode.turns for x in turn.log_probs]
        numbers += [x or 0 for turn in episode.turns for x in (turn.temperature, turn.top_p)]
        tokens = [*episode.turns[0].told, *episode.tokens, *(turn.state for turn in episode.turns)]
        whole = all(0 < len(turn.reply) == len(turn.log_probs) for turn in episode.turns)
        whole &= all(type(token) is int and 0 <= token < 2**31 for token in tokens)
        whole &= all(isinstance(image, str) for image in episode.images)
        if whole and episode.turns[0].told and all(map(math.isfinite, numbers)):
            return episode
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError):
        pass
    raise UsageError(
        "An episode needs turns, each with the tokens that the model was told, those of its reply, "
        "as many finite log_probs, and a finite reward."
    )
