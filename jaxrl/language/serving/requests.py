"""A chat request in OpenAI's form, and the prompt that it stands for."""

import json
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import Field

from jaxrl.errors import TooLargeError, UsageError
from jaxrl.language.episodes import Turn
from jaxrl.language.models.images import is_inline
from jaxrl.language.models.messages import IMAGES, images_in, messages_in
from jaxrl.language.models.model import LanguageModel
from jaxrl.language.models.slots import MOST_ALTERNATIVES
from jaxrl.web import RefusedError

MOST_CHOICES, MOST_IMAGES = 128, 16
_MOST_BYTES_PER_TOKEN = 32  # past this, a prompt is refused without being tokenised
_LEAST_TEMPERATURE = 1e-4
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_Count = Annotated[int, Field(ge=1)]


class _Function(pydantic.BaseModel, extra="allow"):
    name: str


class _Tool(pydantic.BaseModel, extra="allow"):
    type: Literal["function"] = "function"
    function: _Function


class _StreamOptions(pydantic.BaseModel):
    include_usage: bool | None = None


class ChatRequest(pydantic.BaseModel, allow_inf_nan=False):
    """Fields that do not bear on the reply, such as `model` and `user`, are passed over."""

    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    seed: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)] | None = None
    tools: list[_Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | _Tool | None = None
    parallel_tool_calls: bool | None = None
    # The learner could not score what these would draw.
    frequency_penalty: Any = None
    presence_penalty: Any = None
    logit_bias: Any = None
    functions: Any = None
    response_format: Any = None

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []

    @property
    def tool_names(self) -> list[str]:
        """Of those that the model may call."""
        return [] if self.tool_choice == "none" else [x.function.name for x in self.tools or ()]

    def refuse_unsupported(self) -> None:
        asked = {
            x: getattr(self, x)
            for x in ("frequency_penalty", "presence_penalty", "logit_bias", "functions")
        }
        asked["response_format"] = self.response_format not in (None, {"type": "text"})
        for name in filter(asked.get, asked):
            raise RefusedError(400, f"{name} is not supported.", "unsupported_parameter", name)

    def call_opening(self) -> str:
        """What a reply is made to begin with, if it must call a tool."""
        if self.tool_choice in (None, "none", "auto"):
            return ""
        names = self.tool_names
        chosen = [self.tool_choice.function.name] if isinstance(self.tool_choice, _Tool) else names
        if not chosen or not set(chosen) <= set(names):
            raise RefusedError(400, "tool_choice needs that tool in tools.", param="tool_choice")
        named = f' {json.dumps(chosen[0])}, "arguments":' if len(chosen) == 1 else ""
        return '<tool_call>{"name":' + named


class Lengths(NamedTuple):
    """In tokens: the most for a prompt with its reply, and for a reply if a request names none."""

    context: int
    reply: int


def first_turn(asked: ChatRequest, model: LanguageModel, lengths: Lengths) -> tuple[Turn, str]:
    """The prompt with its settings and no reply yet, and the text that the reply begins with."""
    asked.refuse_unsupported()
    given = [{k: v for k, v in x.items() if k != IMAGES and v is not None} for x in asked.messages]
    messages = messages_in(
        [{"content": ""} | x if x.get("role") == "assistant" else x for x in given], "user"
    )
    images = images_in(messages)
    if len(images) > MOST_IMAGES:
        raise TooLargeError(f"A request may have {MOST_IMAGES} images, not {len(images)}.")
    if not all(map(is_inline, images)):
        raise UsageError(
            "An image must be a base64 data URL. The server fetches and opens nothing."
        )
    tools = [x.model_dump() for x in asked.tools or ()] if asked.tool_names else None
    texts = [{name: x for name, x in message.items() if name != IMAGES} for message in messages]
    too_long = (
        f"The prompt leaves no room for a reply within the limit of {lengths.context:,} tokens."
    )
    refusal = RefusedError(413, too_long, "context_length_exceeded", "messages")
    if (
        len(json.dumps([texts, tools], ensure_ascii=False))
        > _MOST_BYTES_PER_TOKEN * lengths.context
    ):
        raise refusal
    prompt, opening = model.chat.begin(messages, tools, asked.call_opening())
    if not prompt:
        raise UsageError("The prompt has no tokens.")
    if len(prompt) >= lengths.context:
        raise refusal
    model.chat.pictures([images])  # so that a damaged one fails its own request alone
    most = asked.max_completion_tokens or asked.max_tokens or lengths.reply
    temperature = model.sampling.temperature if asked.temperature is None else asked.temperature
    top_p = model.sampling.top_p or 1.0 if asked.top_p is None else asked.top_p
    if temperature < _LEAST_TEMPERATURE or not top_p:
        temperature, top_p = 0.0, 1.0
    settings: Any = {"temperature": temperature, "top_p": top_p}
    most = min(most, lengths.context - len(prompt))
    return Turn(prompt, [], [], images=images, max_tokens=most, **settings), opening
