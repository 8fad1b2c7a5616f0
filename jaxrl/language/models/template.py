"""A chat template in Jinja's sandbox. Tools that it cannot show are written into the messages."""

import contextlib
import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jaxrl.errors import UsageError, import_extra
from jaxrl.language.models.messages import Message, in_parts
from jaxrl.language.models.repository import PROCESSOR_TEMPLATE, TEMPLATE_FILES, Repository

Tools = Sequence[dict[str, Any]] | None

# Always this day, so that a prompt is the same when a run resumes. It is Llama 3.2's own default.
_TODAY = datetime.datetime(2024, 7, 26)
_PROBE = "jaxrl_probe"
_ASKED: Message = {"role": "user", "content": "?"}
_TOOLS_PROMPT = (
    "You can use these tools:\n{}\nTo use one, reply with\n"
    '<tool_call>{{"name": "the tool", "arguments": {{"an argument": "its value"}}}}</tool_call>\n'
    "and its result will follow.\n\n"
)
_json = functools.partial(json.dumps, ensure_ascii=False)


def own_templates(repository: Repository, settings: Mapping[str, Any]) -> dict[str, str]:
    """`default` and `tool_use`, where the model has them. Files take the place of its settings."""
    paths = {name: repository.folder / file for name, file in TEMPLATE_FILES.items()}
    found = {name: path.read_text("utf-8") for name, path in paths.items() if path.exists()}
    settings = {**settings, **repository.json(PROCESSOR_TEMPLATE, needed=False)}
    listed = None if "default" in found else settings.get("chat_template")
    if isinstance(listed, list):
        return {x["name"]: x["template"] for x in listed if x["name"] in paths} | found
    return ({"default": listed} if listed else {}) | found


class Template:
    """Without a `source`, messages are joined as plain text. A vision model's `takes_parts`."""

    def __init__(
        self, source: str | None, options: Mapping[str, Any], takes_parts: bool = False
    ) -> None:
        self._takes_parts = takes_parts
        self._compiled, self._options = None if source is None else _compile(source), options

    def render(self, messages: Sequence[Message], tools: Tools, ask: bool) -> str:
        if any(message.get("tool_calls") for message in messages) and not self._shows_text_calls:
            messages = [_with_objects(message) for message in messages]
            if not self._shows_calls:
                messages = _spelled_out(messages)
        if tools and not self._shows_tools:
            first, *rest = _spelled_out(messages)
            told = _TOOLS_PROMPT.format("\n".join(map(_json, tools))) + first["content"]
            messages, tools = [first | {"content": told}, *rest], None
        return self._run(messages, tools, ask)

    def _run(self, messages: Sequence[Message], tools: Tools, ask: bool) -> str:
        if self._compiled is None:
            return "\n".join(message.get("content") or "" for message in messages)
        if self._takes_parts:
            messages = [in_parts(message, lambda _: {"type": "image"}) for message in messages]
        try:
            return self._compiled.render(
                messages=[{"content": ""} | message for message in messages],
                tools=tools,
                add_generation_prompt=ask,
                **self._options,
            )
        except Exception as error:  # a template can raise anything
            raise UsageError(f"The chat template fails: {error}") from error

    def _probed(self, arguments: Any = None) -> str:
        """The text for a tool, and with `arguments` for a call to it."""
        parameters = {"type": "object", "properties": {}, "required": []}
        tool = {"name": _PROBE, "description": "", "parameters": parameters}
        call = {"id": "probe1234", "function": {"name": _PROBE, "arguments": arguments}}
        reply: Message = {"role": "assistant", "tool_calls": [call | {"type": "function"}]}
        with contextlib.suppress(UsageError):
            messages = [_ASKED] if arguments is None else [_ASKED, reply]
            return self._run(messages, [{"type": "function", "function": tool}], False)
        return ""

    @functools.cached_property
    def _shows_tools(self) -> bool:
        return _PROBE in self._probed()

    @functools.cached_property
    def _shows_calls(self) -> bool:
        return f"{_PROBE}_key" in self._probed({f"{_PROBE}_key": 1})

    @functools.cached_property
    def _shows_text_calls(self) -> bool:
        """OpenAI stores arguments as JSON text, which most templates would quote once more."""
        return '{"key": 1}' in self._probed('{"key": 1}')


def _with_objects(message: Message) -> Message:
    def decoded(call: dict[str, Any]) -> dict[str, Any]:
        if "function" in call:
            return call | {"function": decoded(call["function"])}
        with contextlib.suppress(KeyError, TypeError, ValueError):
            return call | {"arguments": json.loads(call["arguments"])}
        return call

    calls = message.get("tool_calls")
    return message | {"tool_calls": [decoded(call) for call in calls]} if calls else message


def _spelled_out(messages: Sequence[Message]) -> list[Message]:
    """With calls and their results as plain turns, in the tags that `ToolUse` reads."""
    plain: list[Message] = []
    for before, message in zip([{}, *messages], map(_with_objects, messages), strict=False):
        role, texts = message["role"], [message.get("content") or ""]
        for call in (x.get("function", x) for x in message.get("tool_calls") or ()):
            named = {"name": call.get("name"), "arguments": call.get("arguments", {})}
            texts.append(f"<tool_call>{_json(named)}</tool_call>")
        if role == "tool":
            earlier = plain.pop()["content"] if before.get("role") == "tool" else ""
            role, texts = "user", [earlier, f"<tool_response>{texts[0]}</tool_response>"]
        kept = {name: x for name, x in message.items() if name != "tool_calls"}
        plain.append(kept | {"role": role, "content": "\n".join(filter(None, texts))})
    return plain


def _compile(template: str) -> Any:
    jinja, sandbox = (import_extra(name, "language") for name in ("jinja2", "jinja2.sandbox"))

    def refuse(message: str) -> NoReturn:
        raise jinja.TemplateError(message)

    # These options and helpers are what templates on the hub are written for.
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _json
    environment.globals |= {"raise_exception": refuse, "strftime_now": lambda x: _TODAY.strftime(x)}
    template = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", template)
    try:
        return environment.from_string(re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", template))
    except jinja.TemplateError as error:
        raise UsageError(f"The chat template is not valid Jinja: {error}") from error
