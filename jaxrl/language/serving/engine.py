"""Continuous batching: a thread that draws all the replies that are under way together."""

import collections
import functools
import threading
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core import Policy
from jaxrl.language.models import slots as sampler
from jaxrl.language.models.attention import KeyValues
from jaxrl.language.models.model import model_of
from jaxrl.language.models.sampling import bucket, left_padded
from jaxrl.language.models.slots import MOST_ALTERNATIVES, SEGMENT, Slots
from jaxrl.language.serving.completion import Completion

_SHORTEST_CACHE = 64
_KEPT_PROMPTS = 4  # for the replies of one group, which arrive one by one


class Engine:
    """A context manager. The cache has only as many slots and positions as are needed, rounded up
    to a power of four and of two, so that a reply that is alone pays for no others."""

    def __init__(
        self, policy: Policy, slots: int, stops: tuple[int, ...] | None = None, version: int = 0
    ) -> None:
        self.policy, self.version, self._most_slots = policy, version, slots
        self.chat = model_of(policy).chat
        self._stops = self.chat.stop_tokens if stops is None else stops
        self._waiting: collections.deque[Completion] = collections.deque()
        self._slots: list[Completion | None] = []
        self._cache: KeyValues | None = None
        self._next: tuple[Policy, int] | None = None
        self._changed, self._is_open = threading.Condition(), True
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._prefilled = functools.lru_cache(_KEPT_PROMPTS)(self._prefill)
        self._head = functools.cache(lambda: sampler.widened_head(self.policy))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify()
        self._thread.join()
        self._forget()
        self._cache = None

    @property
    def waiting(self) -> int:
        with self._changed:
            return sum(not x.is_cancelled for x in self._waiting)

    @property
    def running(self) -> int:
        return sum(x is not None for x in self._slots)

    def submit(self, completions: Sequence[Completion]) -> None:
        with self._changed:
            self._waiting += completions
            self._changed.notify()

    def use(self, policy: Policy, version: int) -> None:
        """Change the weights, once the replies that are under way have ended."""
        with self._changed:
            self._next = policy, version
            self._changed.notify()

    def _run(self) -> None:
        while (new := self._admitted()) is not None:
            everyone = [*filter(None, self._slots), *new]
            try:
                if everyone:
                    self._arrange(new)
                    self._draw()
            except Exception as error:  # such as running out of memory; later ones may fit
                self._slots, self._cache = [], None
                for completion in everyone:
                    completion.hear(error)
            self._slots = [
                x if x and not (x.finish or x.is_cancelled) else None for x in self._slots
            ]

    def _admitted(self) -> list[Completion] | None:
        """Waits for work. None if the engine has been closed."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.running or self._waiting or self._next or not self._is_open
            )
            if self._next and not self.running:
                (self.policy, self.version), self._next = self._next, None
                self._forget()
            new: list[Completion] = []
            while self._waiting and not self._next and self.running + len(new) < self._most_slots:
                if not (completion := self._waiting.popleft()).is_cancelled:
                    new.append(completion)
            return new if self._is_open else None

    def _forget(self) -> None:
        """What was computed with the weights."""
        self._prefilled.cache_clear()
        self._head.cache_clear()

    def _prefill(self, prompt: tuple[int, ...], images: tuple[str, ...]) -> KeyValues:
        return sampler.prefill(self.policy, left_padded([prompt]), self.chat.pictures([images]))

    def _arrange(self, new: list[Completion]) -> None:
        staying = {slot: x for slot, x in enumerate(self._slots) if x}
        everyone = [*staying.values(), *new]
        count = min(4 ** -(-(len(everyone) - 1).bit_length() // 2), self._most_slots)
        length = bucket(max(_SHORTEST_CACHE, *(x.length + SEGMENT for x in everyone)))
        if self._cache is None or self._cache.keys.shape[1:4:2] != (count, length):
            kept = np.array([*staying, *[0] * (count - len(staying))], np.int32)
            source = self._cache or self._prompt_cache(new[0])
            self._cache = sampler.resized(source, kept, length)
            self._slots = [*staying.values(), *[None] * (count - len(staying))]
        for completion in new:
            slot, completion.version = self._slots.index(None), self.version
            self._cache = sampler.placed(self._cache, self._prompt_cache(completion), slot)
            self._slots[slot] = completion

    def _prompt_cache(self, completion: Completion) -> KeyValues:
        return self._prefilled(tuple(completion.turn.told[:-1]), tuple(completion.turn.images))

    def _draw(self) -> None:
        rows = [_row(x) if x else (0, 0, 0, 0, (1, 1)) for x in self._slots]
        types = np.int32, np.int32, np.int32, np.uint32, np.float32
        slots = Slots._make(map(np.array, zip(*rows, strict=True), types))
        width = MOST_ALTERNATIVES * any(x.wants_alternatives for x in filter(None, self._slots))
        head = self._head() if len(self._slots) == 1 else None
        self._cache, segment = sampler.extend(
            self.policy, self._cache, slots, self._stops, width, head
        )
        tokens, log_probs, (scores, others), lengths = jax.device_get(segment)
        for slot, completion in enumerate(self._slots):
            if completion:
                own = [
                    x[: lengths[slot], slot].tolist() for x in (tokens, log_probs, others, scores)
                ]
                drawn = [
                    (x, p, list(zip(*rest, strict=True))) for x, p, *rest in zip(*own, strict=True)
                ]
                completion.extend(self.chat, self._stops, drawn)


def _row(completion: Completion) -> tuple[Any, ...]:
    turn = completion.turn
    last, settings = (turn.reply or turn.told)[-1], (turn.temperature, turn.top_p)
    return completion.length - 1, last, completion.room, completion.seed % 2**32, settings
