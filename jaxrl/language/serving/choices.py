"""A reply in OpenAI's form: as a message, or as the deltas that add up to one."""

import dataclasses
import json
import secrets
from typing import Any

from jaxrl.language import answers
from jaxrl.language.models.chat import Chat
from jaxrl.language.rewards import parse_calls
from jaxrl.language.serving.completion import Completion, Progress, without_start_of
from jaxrl.language.serving.requests import ChatRequest
from jaxrl.language.text_env import call_blocks

_CALL = "<tool_call>"
_BARE_CALLS = ("{", "[", "<|python_tag|>")


@dataclasses.dataclass
class Choice:
    index: int
    asked: ChatRequest
    chat: Chat
    completion: Completion
    opening: str
    _sent_text = _sent_tokens = 0

    def delta(self, progress: Progress) -> dict[str, Any]:
        """What is new since the last call."""
        text, calls = self._parsed(self.opening + progress.text, bool(progress.finish))
        delta: dict[str, Any] = {"content": text[self._sent_text :] or (None if calls else "")}
        if calls:
            delta["tool_calls"] = [{"index": n} | _as_call(*call) for n, call in enumerate(calls)]
        scored = None
        if self.asked.logprobs:
            tokens = range(self._sent_tokens, progress.tokens)
            scored = {"content": [self._scored(n) for n in tokens], "refusal": None}
        self._sent_text, self._sent_tokens = max(len(text), self._sent_text), progress.tokens
        finish = "tool_calls" if calls else progress.finish
        return {"index": self.index, "delta": delta, "logprobs": scored, "finish_reason": finish}

    def whole(self, progress: Progress) -> dict[str, Any]:
        choice = self.delta(progress)
        message = {"role": "assistant", "refusal": None} | choice.pop("delta")
        for call in message.get("tool_calls", ()):
            del call["index"]
        return choice | {"message": message}

    def _parsed(self, text: str, has_ended: bool) -> tuple[str, list[tuple[str, Any]]]:
        """The content and the calls. Text that may turn out to be a call waits for the end."""
        if not (names := self.asked.tool_names):
            return text, []
        final = answers.after_thinking(text)
        thought = text[: len(text) - len(final)]
        blocks = [x.partition("</tool_call>")[0] for x in call_blocks(final, names)]
        before = final.partition(_CALL)[0]
        if not has_ended:
            is_bare = before.lstrip().startswith(_BARE_CALLS)
            return (thought + ("" if is_bare else without_start_of([_CALL], before))).rstrip(), []
        parsed = list(map(parse_calls, blocks))
        if not parsed or not all(parsed):  # then the caller gets what the model wrote
            return text, []
        calls = [call for own in parsed for call in own or ()]
        calls = calls[:1] if self.asked.parallel_tool_calls is False else calls
        return (thought + before * (_CALL in final)).rstrip(), calls

    def _scored(self, position: int) -> dict[str, Any]:
        def entry(token: int, log_prob: float) -> dict[str, Any]:
            text = self.chat.decode([token])
            whole = None if "\ufffd" in text else list(text.encode())
            return {"token": text, "logprob": max(log_prob, -9999.0), "bytes": whole}

        turn = self.completion.turn
        others = self.completion.alternatives[position][: self.asked.top_logprobs or 0]
        own = entry(turn.reply[position], turn.log_probs[position])
        return own | {"top_logprobs": [entry(*other) for other in others]}


def _as_call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
