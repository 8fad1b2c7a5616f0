"""Reward functions as TRL's GRPOTrainer calls them: `reward(prompts, completions, **columns)`."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from jaxrl.language.models.messages import are_messages
from jaxrl.language.rewards import GroupReward, Parts, Reply, Reward
from jaxrl.tables.records import column_key

_PROMPT_COLUMNS = ("prompt", "question", "problem", "instruction")


class _Logged(dict[str, float]):
    """Parts, with what the function has logged."""

    info: dict[str, float]


def as_reward(function: Any) -> Reward:
    """A function with an argument `completions` is TRL's kind. Any other is left as it is."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return function
    if not parameters.keys() & {"completions", "completion_ids"}:
        return function
    named = function.func if isinstance(function, functools.partial) else function
    name = getattr(named, "__name__", type(named).__name__)
    takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())

    def score(replies: Sequence[Reply]) -> Any:
        info: dict[str, float] = {}
        given = _arguments(replies, info.__setitem__)
        # Column names have lost their letter case.
        given |= {x: given[column_key(x)] for x in parameters if column_key(x) in given}
        rewards = function(**{x: given[x] for x in given if takes_any or x in parameters})

        def as_parts(rewards: Any) -> list[Parts]:
            if len(rewards) != len(replies):
                raise ValueError(f"{name} gave {len(rewards)} rewards for {len(replies)} replies.")
            label = name if name.isidentifier() else "reward"
            parts = [_Logged({} if x is None else {label: x}) for x in rewards]
            for own in parts:
                own.info = info
            return list(parts)

        async def later(rewards: Awaitable[Any]) -> list[Parts]:
            return as_parts(await rewards)

        return later(rewards) if inspect.isawaitable(rewards) else as_parts(rewards)

    return GroupReward(score)


def _arguments(replies: Sequence[Reply], log: Callable[[str, float], None]) -> dict[str, Any]:
    """Replies are messages if the file's prompt is, and otherwise text."""
    task, count = replies[0].task, len(replies)
    is_chat = any(map(are_messages, task.row.values())) or not task.row
    text = next(filter(None, map(task.row.get, _PROMPT_COLUMNS)), task.messages[-1].get("content"))
    return {name: [cell] * count for name, cell in task.row.items() if name != "prompt"} | {
        "prompts": [list(task.messages) if is_chat else text] * count,
        "completions": [
            [{"role": "assistant", "content": x.text}] if is_chat else x.text for x in replies
        ],
        "completion_ids": [list(reply.tokens) for reply in replies],
        "trainer_state": None,
        "log_metric": log,
        "log_extra": lambda column, values: None,
    }
