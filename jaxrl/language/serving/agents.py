"""Play tasks with a user's function, which talks to the policy through OpenAI's client."""

import dataclasses
import functools
import inspect
import itertools
import secrets
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import openai
from jax import Array

from jaxrl import web
from jaxrl.core import Policy
from jaxrl.language.conversations import Limits, Start, credit, describe
from jaxrl.language.episodes import Episode, Group, Turn
from jaxrl.language.exchanges import Exchange, episode_of
from jaxrl.language.models.images import inline
from jaxrl.language.models.messages import IMAGES, in_parts
from jaxrl.language.models.model import model_of
from jaxrl.language.serving.endpoint import Endpoint
from jaxrl.language.serving.engine import Engine
from jaxrl.language.serving.requests import ChatRequest, Lengths
from jaxrl.language.tasks import Task
from jaxrl.language.text_env import TextStep, attempt

MOST_SECONDS = 1800  # for the episodes of one batch
_MOST_SLOTS = 64


@dataclasses.dataclass
class _Playing:
    start: Start
    calls: Iterator[int] = dataclasses.field(default_factory=itertools.count)
    exchanges: list[Exchange] = dataclasses.field(default_factory=list)
    result: Any = None

    def run(self, url: str, api_key: str) -> None:
        agent = self.start.env
        is_async = any(map(inspect.iscoroutinefunction, (agent, type(agent).__call__)))
        client = _client(is_async).with_options(base_url=url, api_key=api_key)
        self.result = attempt(lambda: agent(client, _for_openai(self.start.task)))

    def episode(self) -> Episode:
        place, nothing = self.start.task.place, Turn([0], [0], [0.0], temperature=0.0)
        episode = episode_of(self.exchanges, place) if self.exchanges else Episode([nothing], place)
        try:
            if isinstance(self.result, Exception):
                raise self.result
            if self.result is None or not self.exchanges:
                raise ValueError(
                    "The agent must call the client that it is given, and give a reward."
                )
            credit(episode, TextStep(None, self.result))
        except Exception as error:
            episode.error = describe(error)
        return episode.paid(episode.reward)


def play(
    policy: Policy,
    starts: Sequence[Start],
    group_size: int,
    limits: Limits,
    key: Array,
    greedy: bool = False,
) -> list[Group]:
    """`group_size` episodes from each start, all at once. Each has a URL of its own on loopback."""
    late = TimeoutError(f"The agent was not done after {MOST_SECONDS} seconds.")
    everyone = [_Playing(start, result=late) for start in starts for _ in range(group_size)]
    seed, api_key = int(jax.random.bits(key)), secrets.token_urlsafe()

    def adjust(path: dict[str, Any], asked: ChatRequest) -> None:
        # An agent's own seed would make a group's episodes alike.
        identity = seed, path["episode"], next(everyone[path["episode"]].calls)
        asked.seed = zlib.crc32(repr(identity).encode())
        asked.temperature = 0 if greedy else asked.temperature

    def record(path: dict[str, Any], exchanges: Sequence[Exchange]) -> None:
        everyone[path["episode"]].exchanges += exchanges

    model = model_of(policy)
    with Engine(policy, min(len(everyone), _MOST_SLOTS), limits.stops) as engine:
        lengths = Lengths(model.architecture.positions, limits.reply)
        endpoint = Endpoint(engine, model.repository.name, lengths, record, float("inf"), adjust)
        with web.serving(web.application(endpoint.handlers("/{episode:int}"), api_key)) as url:
            threads = [
                threading.Thread(target=x.run, args=[f"{url}/{n}/v1", api_key], daemon=True)
                for n, x in enumerate(everyone)
            ]
            deadline = time.monotonic() + MOST_SECONDS
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(deadline - time.monotonic())
    episodes = [playing.episode() for playing in everyone]
    return [episodes[first : first + group_size] for first in range(0, len(episodes), group_size)]


_creating = threading.Lock()


def _client(is_async: bool) -> Any:
    with _creating:
        return _shared_client(is_async)


@functools.cache
def _shared_client(is_async: bool) -> Any:
    """Making one is slow, so its copies share its connections. No proxy may see them."""
    settings: Any = {"api_key": "-", "max_retries": 0, "timeout": MOST_SECONDS}
    if is_async:
        return openai.AsyncOpenAI(http_client=_KeptAsync(trust_env=False), **settings)
    return openai.OpenAI(http_client=_Kept(trust_env=False), **settings)


class _Kept(openai.DefaultHttpxClient):
    def close(self) -> None:
        """An agent may close its client, but other episodes need the connections."""


class _KeptAsync(openai.DefaultAsyncHttpxClient):
    async def aclose(self) -> None:
        """Likewise."""


def _for_openai(task: Task) -> Task:
    """With messages of its own, which it may send as they are."""

    def part(image: str) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": inline(image)}}

    messages = (in_parts(x, part) if IMAGES in x else dict(x) for x in task.messages)
    return task._replace(messages=tuple(messages))
