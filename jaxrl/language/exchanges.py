"""Recorded requests with their replies, and the episode that several of them make."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxrl.language.episodes import Episode, Turn, state_of


class Exchange(NamedTuple):
    """One choice of a response. `turn.told` is the whole prompt."""

    id: str
    choice: int
    version: int
    turn: Turn
    cut: bool


def episode_of(exchanges: Sequence[Exchange], task: str) -> Episode:
    """Not yet paid. A prompt that begins with the very tokens of the exchange before continues it.

    Any other restarts, as when an agent edits its history or a reply is tokenised otherwise the
    second time. Either way, each reply is learned after the tokens that it was drawn after.
    """
    turns: list[Turn] = []
    for before, turn in zip([None, *exchanges], (x.turn for x in exchanges), strict=False):
        tokens = before.turn.told + before.turn.reply if before else []
        images = before.turn.images if before else []
        restarts = turn.told[: len(tokens)] != tokens or turn.images[: len(images)] != images
        if not restarts:
            turn = dataclasses.replace(
                turn, told=turn.told[len(tokens) :], images=turn.images[len(images) :]
            )
        turns.append(dataclasses.replace(turn, restarts=restarts, state=state_of(turn.told)))
    return Episode(turns, task, cut=exchanges[-1].cut, version=min(x.version for x in exchanges))
