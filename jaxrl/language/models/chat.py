"""Between conversations and tokens: a model's tokenizer and its chat template."""

import contextlib
from collections.abc import Sequence

import numpy as np

from jaxrl.errors import UsageError, import_extra
from jaxrl.language.models.images import reference
from jaxrl.language.models.messages import Message, common_start, images_in, messages_in
from jaxrl.language.models.repository import Repository
from jaxrl.language.models.template import Template, Tools, own_templates
from jaxrl.language.models.vision import IMAGE_TOKEN, PICTURE, Vision

Prompt = str | Sequence[Message]

# Stand-ins, to find the text that a template puts around a turn.
_ASKED = [{"role": "user", "content": "?"}]
_MARK = "\x00reply\x00"
_ANSWERED = [*_ASKED, {"role": "assistant", "content": _MARK}]
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def as_messages(prompt: Prompt) -> list[Message]:
    """With any lists of content parts joined."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    return [messages_in(x, "user")[0] if isinstance(x.get("content"), list) else x for x in prompt]


def images_of(prompt: Prompt) -> list[str]:
    return [reference(image) for image in images_in(as_messages(prompt))]


def opened_thought(text: str) -> str:
    """`<think>` if a prompt ends by opening that block, as the R1 distils' do."""
    return "<think>" * text.rstrip().endswith("<think>")


class Chat:
    """Without a template, as for a base model, messages are joined as plain text."""

    def __init__(
        self,
        repository: Repository,
        template: str | None = None,
        thinking: bool | None = None,
        vision: Vision | None = None,
    ) -> None:
        self.vision = vision
        tokenizers = import_extra("tokenizers", "language")
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(repository.folder / "tokenizer.json"))
            tokenizer.padding = tokenizer.truncation = None
            self._tokenizer = tokenizer.compile()
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read tokenizer.json of {repository.name}: {error}") from error
        settings = repository.json("special_tokens_map.json", needed=False)
        settings |= repository.json("tokenizer_config.json", needed=False)
        self._special = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        options = self._special | ({} if thinking is None else {"enable_thinking": thinking})
        self.templates = {"default": template} if template else own_templates(repository, settings)
        self._plain = Template(self.templates.get("default"), options, bool(vision))
        self._with_tools = self._plain
        if "tool_use" in self.templates:
            self._with_tools = Template(self.templates["tool_use"], options, bool(vision))
        ends = [self._tokenizer.token_to_id(self._special.get("eos_token", ""))]
        for file in ("generation_config.json", "config.json"):
            listed = repository.json(file, needed=False).get("eos_token_id")
            ends += listed if isinstance(listed, list) else [listed]
        ends.append(self._end_of_turn())
        self.stop_tokens = tuple(dict.fromkeys(token for token in ends if token is not None))

    def _end_of_turn(self) -> int | None:
        """The special token that the template puts after a reply. A base model does not list it."""
        with contextlib.suppress(UsageError):
            after = self.render([*_ANSWERED, *_ASKED]).partition(_MARK)[2].lstrip()
            for token in self.encode(after)[:2]:  # a tokenizer may put a space first
                is_special = not self._tokenizer.decode([token], skip_special_tokens=True)
                if is_special and (text := self.decode([token])) and after.startswith(text):
                    return token
        return None

    @property
    def vocabulary(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text, special tokens included."""
        if self.vision:
            tokens = [self.vision.token if token == PICTURE else token for token in tokens]
        return self._tokenizer.decode(list(tokens), skip_special_tokens=False)

    def _illustrated(self, text: str, prompt: Prompt) -> list[int]:
        """The tokens of rendered messages, with a `PICTURE` for each embedding of their images."""
        if not images_in(as_messages(prompt)):
            return self.encode(text)
        if self.vision is None:
            raise UsageError("A message has an image, but this model has no vision tower.")
        images, (first, *rest) = images_of(prompt), text.split(IMAGE_TOKEN)
        if len(rest) != len(images):
            raise UsageError(f"There are {len(images)} images for {len(rest)} {IMAGE_TOKEN} tags.")
        pairs = zip(map(self.vision.markup, images), rest, strict=True)
        tokens = self.encode(first + "".join(map("".join, pairs)))
        return [PICTURE if token == self.vision.token else token for token in tokens]

    def pictures(self, images: Sequence[Sequence[str]]) -> np.ndarray | None:
        """`[sequences, rows, width]` embeddings of each sequence's images; None if none has any."""
        if self.vision is None and any(images):
            raise UsageError("An episode has an image, but this model has no vision tower.")
        return self.vision.table(images) if self.vision and any(images) else None

    def raw(self, text: str) -> list[int]:
        """Text without a template, after any token that the model's texts begin with."""
        return list(self._tokenizer.encode(text, add_special_tokens=True).ids)

    def render(self, messages: Sequence[Message], tools: Tools = None, *, ask: bool = True) -> str:
        """With `ask`, the text ends where the assistant's next reply begins."""
        return (self._with_tools if tools else self._plain).render(messages, tools, ask)

    def opening(self, prompt: Prompt, tools: Tools = None) -> list[int]:
        """The tokens before the first reply."""
        return self.begin(prompt, tools, "")[0]

    def begin(self, prompt: Prompt, tools: Tools, prefix: str) -> tuple[list[int], str]:
        """Those tokens and `prefix`, and the text that the reply has then begun with."""
        text = self.render(as_messages(prompt), tools)
        if (opened := opened_thought(text)) and prefix.startswith(opened):
            prefix = prefix.removeprefix(opened).lstrip()
        is_raw = not (self.templates or images_in(as_messages(prompt)))
        tokens = self.raw(text + prefix) if is_raw else self._illustrated(text + prefix, prompt)
        return tokens, opened + prefix

    def between(self, last_token: int, prompt: Prompt, tools: Tools = None) -> list[int]:
        """The tokens from the end of one reply, through new messages, to the start of the next."""
        text = self.render([*_ANSWERED, *as_messages(prompt)], tools).partition(_MARK)[2]
        closed = self.decode([last_token]) if last_token in self.stop_tokens else ""
        is_closed = closed and text.lstrip().startswith(closed)
        return self._illustrated(text.partition(closed)[2] if is_closed else text, prompt)

    def reply(self, message: Message, tools: Tools = None) -> list[int]:
        """What the model would generate for this message, up to and with the first stop token."""
        tokens = self.encode(self._generated(message, tools))
        ends = [index for index, token in enumerate(tokens) if token in self.stop_tokens]
        return tokens[: ends[0] + 1] if ends else [*tokens, *self.stop_tokens[:1]]

    def _generated(self, message: Message, tools: Tools) -> str:
        """A template shows a reply as history, which may lack its thinking or begin otherwise."""

        def shown(reply: Message) -> str:
            return self.render([*_ASKED, reply], tools, ask=False)

        asked, whole = self.render(_ASKED, tools), shown(message)
        opened, text = opened_thought(asked), whole.removeprefix(asked)
        thought, answer = _thought_and_answer(message, "think>" in "".join(self.templates.values()))
        reasoning = thought.removeprefix("<think>").rpartition("</think>")[0].strip()
        is_kept = reasoning in text.rpartition("</think>")[0]
        is_closed = not opened or ("</think>" in text and "<think>" not in text)
        if self.templates and whole.startswith(asked) and is_kept and is_closed:
            return text
        rest = {name: x for name, x in message.items() if name not in _REASONING_FIELDS}
        bare = shown(rest | {"content": answer})
        text = bare.removeprefix(common_start(bare, shown(_ANSWERED[-1])))
        if asked.rstrip().endswith("</think>"):  # thinking is switched off
            return text
        if opened:
            thought = thought or "<think>\n\n</think>\n\n"
            thought = thought.removeprefix(opened).removeprefix(asked.rpartition(opened)[2])
        return thought + text


def _thought_and_answer(message: Message, has_field: bool) -> tuple[str, str]:
    """The `<think>` block with the space after it, from the content or from a field of its own."""
    content = message.get("content") or ""
    thought, closed, answer = content.rpartition("</think>")
    if closed:
        return content.removesuffix(answer.lstrip()).lstrip(), answer.lstrip()
    if content.lstrip().startswith("<think>"):
        return content.lstrip(), ""
    thought = next((message[x] for x in _REASONING_FIELDS if has_field and message.get(x)), "")
    return f"<think>\n{thought}\n</think>\n\n" * bool(thought), content
