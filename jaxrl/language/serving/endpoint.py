"""`/v1/chat/completions` and `/v1/models`, over an engine."""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import StreamingResponse

from jaxrl import web
from jaxrl.language.exchanges import Exchange
from jaxrl.language.models.model import model_of
from jaxrl.language.serving.choices import Choice
from jaxrl.language.serving.completion import Completion, Progress
from jaxrl.language.serving.engine import Engine
from jaxrl.language.serving.requests import ChatRequest, Lengths, first_turn

_SEED_STRIDE = 0x9E3779B1  # between a request's choices, so that nearby seeds share none


@dataclasses.dataclass
class Endpoint:
    """A response ends only after `record` has taken its exchanges, one for each choice.

    Attributes:
        record: is given the request's path parameters too.
        most_waiting: replies that wait for a slot. Past that, a request is refused.
        adjust: may change a request, given those parameters.
    """

    engine: Engine
    name: str
    lengths: Lengths
    record: Callable[[dict[str, Any], Sequence[Exchange]], object]
    most_waiting: float = 256
    adjust: Callable[[dict[str, Any], ChatRequest], object] = lambda path, asked: None
    _preparing = 0

    def handlers(self, root: str = "") -> dict[str, web.Handler]:
        return {
            f"GET {root}/v1/models": self._models,
            f"GET {root}/v1/models/{{name:path}}": self._model,
            f"POST {root}/v1/chat/completions": self._complete,
        }

    async def _model(self, request: Request) -> Any:
        return {"id": self.name, "object": "model", "created": 0, "owned_by": "jaxrl"}

    async def _models(self, request: Request) -> Any:
        return {"object": "list", "data": [await self._model(request)]}

    def _require_room(self, count: int) -> None:
        if self._preparing + self.engine.waiting + count > self.most_waiting:
            message = f"At most {self.most_waiting} replies may wait for a slot. Try again soon."
            raise web.RefusedError(429, message, "rate_limit_exceeded")

    async def _complete(self, request: Request) -> Any:
        self._require_room(1)
        model, self._preparing = model_of(self.engine.policy), self._preparing + 1
        try:
            asked = await web.read(request, ChatRequest)
            self.adjust(request.path_params, asked)
            # In other threads than those that record, which images would keep waiting.
            turn, opening = await asyncio.to_thread(first_turn, asked, model, self.lengths)
        finally:
            self._preparing -= 1
        self._require_room(asked.n or 1)
        response = _Response(self, request, asked)
        seed = secrets.randbits(32) if asked.seed is None else asked.seed
        for index in range(asked.n or 1):
            own = (
                copy.deepcopy(turn),
                seed + index * _SEED_STRIDE,
                functools.partial(response.hear, index),
            )
            completion = Completion(*own, asked.stops, bool(asked.logprobs and asked.top_logprobs))
            response.choices.append(Choice(index, asked, model.chat, completion, opening))
        response.begin()
        if asked.stream:
            return StreamingResponse(response.chunks(), media_type="text/event-stream")
        return await response.whole()


class _Response:
    def __init__(self, endpoint: Endpoint, request: Request, asked: ChatRequest) -> None:
        self._endpoint, self._request, self._asked = endpoint, request, asked
        self._id, self._created = f"chatcmpl-{secrets.token_hex(12)}", int(time.time())
        self._loop = asyncio.get_running_loop()
        self._news: asyncio.Queue[tuple[int, Progress | Exception]] = asyncio.Queue()
        self.choices: list[Choice] = []

    def hear(self, index: int, news: Progress | Exception) -> None:
        """From the engine's thread."""
        with contextlib.suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._news.put_nowait, (index, news))

    def begin(self) -> None:
        def give_up(_: object) -> None:
            for choice in self.choices:
                choice.completion.is_cancelled = True
            self._news.put_nowait((0, ClientDisconnect()))

        self._endpoint.engine.submit([choice.completion for choice in self.choices])
        self._watch = asyncio.ensure_future(web.hung_up(self._request))
        self._watch.add_done_callback(give_up)

    async def _advances(self) -> AsyncIterator[tuple[Choice, Progress]]:
        """The choices' ends come last, once they are recorded."""
        ends: dict[int, Progress] = {}
        try:
            while len(ends) < len(self.choices):
                index, news = await self._news.get()
                if isinstance(news, Exception):
                    raise news
                if news.finish:
                    ends[index] = news
                else:
                    yield self.choices[index], news
        finally:
            self._watch.cancel()
        exchanges = [
            Exchange(
                self._id,
                x.index,
                x.completion.version,
                x.completion.turn,
                ends[x.index].finish == "length",
            )
            for x in self.choices
        ]
        await run_in_threadpool(self._endpoint.record, self._request.path_params, exchanges)
        for choice in self.choices:
            yield choice, ends[choice.index]

    def _body(self, kind: str, choices: list[Any]) -> dict[str, Any]:
        identity = {"id": self._id, "created": self._created, "model": self._endpoint.name}
        return identity | {"object": kind, "choices": choices}

    def _totals(self) -> dict[str, Any]:
        completions = [choice.completion for choice in self.choices]
        read, written = len(completions[0].turn.told), sum(len(x.turn.reply) for x in completions)
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
        return {"usage": usage, "system_fingerprint": f"version-{completions[0].version}"}

    async def whole(self) -> dict[str, Any]:
        choices = [choice.whole(news) async for choice, news in self._advances() if news.finish]
        return self._body("chat.completion", choices) | self._totals()

    async def chunks(self) -> AsyncIterator[str]:
        def event(choices: list[Any], **more: Any) -> str:
            return f"data: {json.dumps(self._body('chat.completion.chunk', choices) | more)}\n\n"

        try:
            for choice in self.choices:
                first = {"role": "assistant", "content": ""}
                yield event([{"index": choice.index, "delta": first, "finish_reason": None}])
            async for choice, news in self._advances():
                yield event([choice.delta(news)])
            if self._asked.stream_options and self._asked.stream_options.include_usage:
                yield event([], **self._totals())
            yield "data: [DONE]\n\n"
        except Exception as error:  # the status has been sent, so clients look for this
            yield f"data: {json.dumps(web.RefusedError.of(error).body)}\n\n"
