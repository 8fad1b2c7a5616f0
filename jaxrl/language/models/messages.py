"""The ways in which data sets write a conversation, brought to the form that templates take."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.tables.records import decoded

Message = dict[str, Any]
# A message's content is always text. This character stands for each of the images under this key.
IMAGE_MARK, IMAGES = "\ufffc", "jaxrl_images"
_IMAGE_PARTS = ("image", "image_url")

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"human": "user", "developer": "system"},
    **dict.fromkeys(["gpt", "chatgpt", "bard", "bing", "model"], "assistant"),
}
_SHAREGPT_ROLES = dict.fromkeys(["observation", "function_response"], "tool")
_SPEAKERS = {*_ROLES, *_SHAREGPT_ROLES, "function_call"}
_MEANT_AS_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from|value)["']""")
_TURN = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


def are_messages(cell: Any) -> bool:
    def is_message(x: Any) -> bool:
        if not isinstance(x, dict):
            return False
        if "role" not in x:
            return "value" in x and str(x.get("from")).strip().lower() in _SPEAKERS
        calls = x.get("tool_calls") or x.get("function_call")
        return isinstance(x["role"], str) and bool(
            calls or isinstance(x.get("content"), str | list)
        )

    listed = decoded(cell)
    return isinstance(listed, list) and bool(listed) and all(map(is_message, listed))


def messages_in(cell: Any, role: str) -> list[Message]:
    """Text is one message from `role`."""
    listed = [cell] if isinstance(cell, dict) else decoded(cell)
    if are_messages(listed) or cell == []:
        return [_message(each) for each in listed]
    if isinstance(cell, dict | list) or _MEANT_AS_MESSAGES.match(str(cell)):
        raise UsageError(
            "Messages must be a JSON list of objects, each with a role and text as content, or "
            "with a value from human, gpt, system, function_call or observation. To take text "
            "from within an object, name it as COLUMN.FIELD."
        )
    return [{"role": role, "content": str(cell)}]


def _message(written: dict[str, Any]) -> Message:
    # A file that went through Arrow gives every message the fields of all the others, as nulls.
    message = {name: x for name, x in written.items() if x is not None}
    if "role" not in message:
        speaker = str(message.pop("from", "")).strip().lower()
        message |= {"role": _SHAREGPT_ROLES.get(speaker, speaker)}
        message["content"] = message.pop("value", None)
    message["role"] = _ROLES.get(message["role"].strip().lower(), message["role"])
    if message["role"] == "function_call":
        calls = decoded(message.pop("content", None), objects=True)
        message |= {"role": "assistant", "content": "", "function_call": calls}
    if (calls := message.pop("function_call", None)) is not None:
        calls = calls if isinstance(calls, list) else [calls]
        message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    if calls := decoded(message.get("tool_calls")):
        message["tool_calls"] = _checked_calls(calls)
    if isinstance(message.get("content"), list):
        message |= _joined(message["content"])
    if not isinstance(message.get("content", "" if calls else None), str):
        raise UsageError(f"The {message['role']} message needs text as its content, or tool calls.")
    return message


def _checked_calls(calls: Any) -> list[dict[str, Any]]:
    def is_call(x: Any) -> bool:
        return isinstance(x, dict) and isinstance(x.get("function", x), dict)

    if not isinstance(calls, list) or not all(map(is_call, calls)):
        raise UsageError("Tool calls must be JSON objects, each with a name and arguments.")
    return calls


def _joined(parts: list[Any]) -> Message:
    """An image is None if its part only holds the place of one in another column."""
    texts, images = [], []
    for part in parts:
        if isinstance(part, dict) and part.get("type") in _IMAGE_PARTS:
            image = next(filter(None, map(part.get, (*_IMAGE_PARTS, "url", "path"))), None)
            images.append(image.get("url", image) if isinstance(image, dict) else image)
            texts.append(IMAGE_MARK)
        else:
            texts.append(_text_of_part(part).replace(IMAGE_MARK, ""))
    return {"content": "".join(texts)} | ({IMAGES: images} if images else {})


def _text_of_part(part: Any) -> str:
    text = part.get("text", part.get("refusal")) if isinstance(part, dict) else part
    if not isinstance(text, str):
        kind = part.get("type") if isinstance(part, dict) else type(part).__name__
        raise UsageError(
            f"A message has a content part of type {kind!r}. Only text and images can be read."
        )
    return text


def images_in(messages: Sequence[Message]) -> list[Any]:
    return [image for message in messages for image in message.get(IMAGES, ())]


def in_parts(message: Message, image_part: Callable[[Any], Message]) -> Message:
    """The message with a list of content parts."""
    images, content = message.get(IMAGES, ()), message.get("content") or ""
    first, *rest = content.split(IMAGE_MARK, len(images))
    parts = [{"type": "text", "text": first}] * bool(first or not images)
    for image, text in zip(images, rest, strict=False):
        parts += [image_part(image), *[{"type": "text", "text": text}] * bool(text)]
    return {name: x for name, x in message.items() if name != IMAGES} | {"content": parts}


def transcript(text: str) -> list[Message]:
    """HH-RLHF's turns, which begin with `Human:` and `Assistant:`. Empty for any other text."""
    before, *turns = _TURN.split(text.replace("\r\n", "\n"))
    pairs = zip(turns[::2], turns[1::2], strict=True)
    messages = [_message({"from": who, "value": said}) for who, said in pairs]
    return messages if not before and turns[:1] == ["Human"] and "Assistant" in turns else []


def common_start(*texts: str) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def implicit_prompt(chosen: str, rejected: str) -> str:
    """The whole words that two texts begin with."""
    shared = common_start(chosen, rejected)
    in_word = re.match(r"[!-~]*", shared[::-1])  # ASCII alone, as some scripts have no spaces
    prompt = shared[: len(shared) - (in_word.end() if in_word else 0)]
    if not prompt.strip():
        raise UsageError(
            "chosen and rejected do not begin alike, so they hold no prompt. Name its column: "
            "tasks.prompt=NAME."
        )
    return prompt.rstrip()
