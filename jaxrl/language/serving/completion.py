"""One reply while it is being drawn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from jaxrl.language.episodes import Turn
from jaxrl.language.models.chat import Chat

Finish = Literal["stop", "length"]
Alternatives = list[tuple[int, float]]  # the likeliest tokens, with their log-probabilities


class Progress(NamedTuple):
    """All of a reply so far. `text` leaves out an end that may yet turn into a stop string."""

    text: str
    tokens: int
    finish: Finish | None


@dataclasses.dataclass(eq=False)
class Completion:
    """The engine fills in `turn`, and tells `hear` of each advance, or of a failure.

    Attributes:
        turn: at first, the prompt and the sampling settings.
        stop: texts that end the reply. It is recorded up to the token that completes one.
        version: of the weights that draw it. They do not change midway.
        is_cancelled: set this to give up its slot.
    """

    turn: Turn
    seed: int
    hear: Callable[[Progress | Exception], object]
    stop: Sequence[str] = ()
    wants_alternatives: bool = False
    alternatives: list[Alternatives] = dataclasses.field(default_factory=list)
    version: int = 0
    finish: Finish | None = None
    is_cancelled: bool = False

    @property
    def length(self) -> int:
        return len(self.turn.told) + len(self.turn.reply)

    @property
    def room(self) -> int:
        return (self.turn.max_tokens or 0) - len(self.turn.reply)

    def extend(
        self, chat: Chat, stops: Sequence[int], drawn: Sequence[tuple[int, float, Alternatives]]
    ) -> None:
        reply = self.turn.reply
        for token, log_prob, alternatives in drawn:
            reply.append(token)
            self.turn.log_probs.append(log_prob)
            self.alternatives.append(alternatives)
            if token in stops or (self.stop and any(x in chat.decode(reply) for x in self.stop)):
                self.finish = "stop"
                break
        self.finish = self.finish or (None if self.room else "length")
        text = chat.decode(reply[:-1] if reply[-1] in chat.stop_tokens else reply)
        text = text[: min((text.index(x) for x in self.stop if x in text), default=None)]
        # A character's bytes may lie in several tokens.
        text = text if self.finish else without_start_of(self.stop, text.rstrip("\ufffd"))
        self.hear(Progress(text, len(reply), self.finish))


def without_start_of(marks: Sequence[str], text: str) -> str:
    """Less an end that one of the marks begins with."""
    begun = (n for mark in marks for n in range(1, len(mark)) if text.endswith(mark[:n]))
    return text[: len(text) - max(begun, default=0)]
