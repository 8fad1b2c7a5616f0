"""Envs whose actions are whole replies. They are plain Python, and run on the host."""

import asyncio
import functools
import inspect
import json
import re
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from jaxrl.core.docstrings import plain_signature
from jaxrl.errors import UsageError
from jaxrl.language import rewards, schemas
from jaxrl.language.models.chat import Prompt
from jaxrl.language.models.messages import Message
from jaxrl.language.models.template import Tools
from jaxrl.language.rewards import GroupReward, Parts, Reply, Reward, final_text, parse_calls
from jaxrl.language.tasks import Task
from jaxrl.language.trl_rewards import as_reward


class TextStep(NamedTuple):
    """What one reply led to.

    Attributes:
        obs: what the model is told next, as a user's text or as messages. None ends the episode.
        reward: a number, or named parts that are added up and logged one by one.
        info: further numbers to log, which count at the episode's last step.
    """

    obs: Prompt | None
    reward: Parts = 0.0
    info: Mapping[str, float] = {}


class TextEnv:
    """A multi-turn environment of text. Subclass this, and write `reset` and `step`.

    Set `max_turns` to the most replies in an episode. If `step` raises, its episode is dropped.
    """

    max_turns: int = 1

    def reset(self, task: Task) -> tuple[Any, Prompt]:
        """Start an episode.

        Args:
            task: the task. It must get the same prompt each time, so draw from `task.seed`.

        Returns:
            The state and the first prompt.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define reset(task).")

    def step(self, state: Any, reply: Reply) -> tuple[Any, TextStep]:
        """Answer one reply.

        Args:
            state: as `reset` or the last `step` gave it.
            reply: what the model wrote.

        Returns:
            The next state and a `TextStep`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define step(state, reply).")

    def tools(self, task: Task) -> Tools:
        """List the tools that the model is shown.

        Args:
            task: the task.

        Returns:
            Their JSON schemas; by default the task's own.
        """
        return task.tools

    def step_group(
        self, states: Sequence[Any], replies: Sequence[Reply]
    ) -> Sequence[tuple[Any, TextStep] | Exception]:
        """Step all the episodes of one task that are under way. Override this to batch them.

        Args:
            states: each episode's state.
            replies: each episode's reply.

        Returns:
            For each, what `step` gives or the exception that it raised.
        """
        return [attempt(self.step, *pair) for pair in zip(states, replies, strict=True)]


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, as async clients need, in a thread, as a notebook runs its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def attempt(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Call a user's function, `async` or not. An exception is given in place of its result."""
    try:
        result = function(*arguments, **named)
        if inspect.iscoroutine(result):
            return asyncio.run_coroutine_threadsafe(result, _event_loop()).result()
        return result
    except Exception as error:  # the user's code, on whatever a model wrote
        return error


def named_parts(parts: Parts, name: str = "reward") -> dict[str, float]:
    named = parts if isinstance(parts, Mapping) else {name: parts}
    return {str(name): float(value) for name, value in named.items()}


def _scored(rewards: Sequence[Reward], replies: Sequence[Reply]) -> list[TextStep | Exception]:
    """Each reply's parts from all the rewards, or the first failure."""

    def add_up(results: Sequence[Parts | Exception]) -> TextStep:
        total: dict[str, float] = {}
        info: dict[str, float] = {}
        for reward, result in zip(rewards, results, strict=True):
            if isinstance(result, Exception):
                raise result
            info |= getattr(result, "info", {})
            label = getattr(reward, "__name__", "")
            for name, value in named_parts(
                result, label if label.isidentifier() else "reward"
            ).items():
                total[name] = total.get(name, 0.0) + value
        return TextStep(None, total, info)

    def results_of(reward: Reward) -> Sequence[Parts | Exception]:
        if not isinstance(reward, GroupReward):
            return [attempt(reward, reply) for reply in replies]
        results = attempt(reward.score, replies)
        return [results] * len(replies) if isinstance(results, Exception) else results

    return [attempt(add_up, results) for results in zip(*map(results_of, rewards), strict=True)]


class SingleTurn(TextEnv):
    """The task's prompt, one reply, and the sum of some rewards."""

    def __init__(self, reward: Reward | Sequence[Reward]) -> None:
        self.rewards = list(reward) if isinstance(reward, Sequence) else [reward]
        if not self.rewards or not all(
            callable(x) or isinstance(x, GroupReward) for x in self.rewards
        ):
            raise UsageError(f"reward={reward!r} must be a function of a Reply, or a list of them.")
        for name in rewards.__all__:
            if getattr(rewards, name) in self.rewards:
                raise UsageError(f"rewards.{name} builds a reward. Call it: rewards.{name}().")
        self.rewards = list(map(as_reward, self.rewards))

    def reset(self, task: Task) -> tuple[Any, Prompt]:
        if not task.messages:
            raise UsageError("There is no prompt. Name its column: tasks.prompt=NAME.")
        for reward in self.rewards:
            getattr(reward, "check", bool)(task)
        return None, task.messages

    def step_group(
        self, states: Sequence[Any], replies: Sequence[Reply]
    ) -> Sequence[tuple[Any, TextStep] | Exception]:
        scored = _scored(self.rewards, replies)
        return [x if isinstance(x, Exception) else (None, x) for x in scored]


def call_blocks(text: str, tools: Container[str]) -> list[str]:
    """The text that follows each `<tool_call>`, or all of a reply that is a call to a tool."""
    # Llama's and Mistral's templates teach a call without tags.
    bare = re.sub(r"^\s*(<\|python_tag\|>|\[TOOL_CALLS\])", "", text)
    is_call = any(name in tools for name, _ in parse_calls(bare) or ())
    return [bare] if is_call else text.split("<tool_call>")[1:]


@plain_signature
class ToolUse(SingleTurn):
    """An env in which the model calls functions until it gives its answer.

    A call is `<tool_call>{"name": …, "arguments": {…}}</tool_call>`, or a reply that is only that
    JSON. Arguments are checked against the function's annotations, but the model chose them, so
    treat them as untrusted. The result, or the error, goes back as a `tool` message.

    Args:
        functions: the tools, which may be `async`.
        reward: what scores the first reply without a call, or else the last.
        max_turns: the most replies in an episode.
    """

    def __init__(
        self,
        functions: Sequence[Callable[..., Any]],
        reward: Reward | Sequence[Reward],
        max_turns: int = 5,
    ) -> None:
        super().__init__(reward)
        self.functions, self.max_turns = {f.__name__: f for f in functions}, max_turns
        self._schemas = {name: schemas.of_function(f) for name, f in self.functions.items()}

    def reset(self, task: Task) -> tuple[Any, Prompt]:
        return self.max_turns, super().reset(task)[1]

    def tools(self, task: Task) -> Tools:
        return task.tools or list(self._schemas.values())

    def step_group(
        self, states: Sequence[Any], replies: Sequence[Reply]
    ) -> Sequence[tuple[Any, TextStep] | Exception]:
        blocks = [
            call_blocks(final_text(reply), self.functions)
            if left > 1 and reply.length < reply.limit
            else []
            for left, reply in zip(states, replies, strict=True)
        ]
        final = [reply for reply, calls in zip(replies, blocks, strict=True) if not calls]
        ended = iter(super().step_group(states, final) if final else ())
        return [
            (left - 1, TextStep(self._results(calls))) if calls else next(ended)
            for left, calls in zip(states, blocks, strict=True)
        ]

    def _results(self, blocks: Sequence[str]) -> list[Message]:
        results = []
        for block in blocks:
            calls = parse_calls(block.partition("</tool_call>")[0])
            results += (
                [self._call(*call) for call in calls] if calls else ["Error: not a JSON call."]
            )
        return [{"role": "tool", "content": result} for result in results]

    def _call(self, name: str, arguments: dict[str, Any]) -> str:
        if name not in self.functions:
            return f"Error: the tools are {', '.join(self.functions)}."
        if mistake := schemas.mistake(self.functions[name], arguments):
            return f"Error: {mistake}"
        result = attempt(lambda: self.functions[name](**arguments))
        if isinstance(result, Exception):
            return f"Error: {result}"
        return result if isinstance(result, str) else json.dumps(result, default=str)
