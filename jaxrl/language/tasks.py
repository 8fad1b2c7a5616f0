"""Tasks: a prompt with its answer, or with a preferred and a rejected reply."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.core.settings import checked
from jaxrl.errors import UsageError, blaming
from jaxrl.language.models.images import is_inline, reference
from jaxrl.language.models.messages import (
    IMAGE_MARK,
    IMAGES,
    Message,
    are_messages,
    images_in,
    implicit_prompt,
    messages_in,
    transcript,
)
from jaxrl.language.models.vision import IMAGE_TOKEN
from jaxrl.tables.records import Cells, column_key, decoded, read_rows

# The columns that each part is looked for in, unless one is named.
_USUAL = {
    "prompt": (
        "messages",
        "prompt",
        "question",
        "problem",
        "message",
        "instruction",
        "conversations",
        "conversation",
    ),
    "answer": (
        "answer",
        "response",
        "completion",
        "solution",
        "output",
        "reward_model.ground_truth",
        "ground_truth",
    ),
    "tools": ("tools", "functions"),
    "images": ("images", "image"),
    **{name: (name,) for name in ("system", "chosen", "rejected", "text")},
}
_MOST_NESTING = 32


class Task(NamedTuple):
    """One row of a task file.

    Attributes:
        messages: the conversation before the reply that is asked for.
        answer: the right reply, or what a reward compares with. None if there is none.
        chosen: the messages that follow in an example, or on the preferred side of a pair.
        rejected: those on the other side.
        tools: JSON schemas for the chat template.
        text: raw text to learn, if the row has nothing else.
        row: all its cells, by column name in any letter case. `column.field` reaches into one.
        place: where it stands, such as `train.jsonl, line 3`.
        seed: a number of its own, for an env to draw from.
        images: its column of images. A model with a vision tower is shown them.
    """

    messages: tuple[Message, ...] = ()
    answer: Any = None
    chosen: tuple[Message, ...] = ()
    rejected: tuple[Message, ...] = ()
    tools: list[dict[str, Any]] | None = None
    text: str | None = None
    row: Mapping[str, Any] = {}
    place: str = "a task"
    seed: int = 0
    images: tuple[Any, ...] = ()


@checked()
def read_tasks(
    source: str | os.PathLike | Iterable[Mapping[str, Any]],
    *,
    prompt: str | None = None,
    answer: str | None = None,
    system: str | None = None,
    chosen: str | None = None,
    rejected: str | None = None,
    tools: str | None = None,
    text: str | None = None,
    system_prompt: str | None = None,
    images: str | None = None,
) -> list[Task]:
    """Read tasks from a file or from dicts.

    Columns with the usual names are found by themselves. `column.field` names a nested one.

    Args:
        source: a `.jsonl`, `.json`, `.csv`, `.tsv` or `.parquet` file, or rows that are dicts.
        prompt: the column of prompts, each text or a list of messages. If those end with the
            assistant's, that is the answer.
        answer: the column that a reward compares with, and that `sft` learns.
        system: the column of system messages.
        chosen: the column of preferred replies.
        rejected: the column of rejected replies.
        tools: the column of tools' JSON schemas.
        text: the column of raw text, for rows without a prompt.
        system_prompt: a system message for every row that has none.
        images: the column of images. A path is relative to the file.

    Returns:
        A task for each row.

    Examples:
        >>> jaxrl.language.read_tasks([{"question": "2 + 3?", "answer": 5}])[0].answer
        5
    """
    given = {"prompt": prompt, "answer": answer, "system": system, "chosen": chosen}
    given |= {"rejected": rejected, "tools": tools, "text": text, "images": images}
    named = {part: column_key(name) for part, name in given.items() if name is not None}
    rows: Iterator[tuple[str, Cells]]
    folder = Path(source).expanduser().parent if isinstance(source, str | os.PathLike) else Path()
    if isinstance(source, str | os.PathLike):
        known = {*named.values(), *(x for names in _USUAL.values() for x in names)} - {
            "image",
            "images",
        }
        known |= {name.partition(".")[0] for name in known}
        label, rows = os.fspath(source), read_rows(Path(source).expanduser(), known)
    else:
        label, rows = "the tasks", ((f"row {n}", Cells.of(x)) for n, x in enumerate(source, 1))
    tasks: list[Task] = []
    with blaming(label, ", "):
        for place, row in rows:
            with blaming(place):
                parts = _parts(row, named)
                task = _with_paths(_task(parts, system_prompt), parts.get("images"), folder)
            tasks.append(task._replace(row=row, place=f"{label}, {place}", seed=len(tasks)))
    if not tasks:
        raise UsageError(f"{label} holds no rows.")
    return tasks


def numbered_tasks(count: int, first: int = 0) -> list[Task]:
    """Make tasks that are nothing but a seed, for an env that generates its own.

    Args:
        count: the number of tasks.
        first: the first seed.

    Returns:
        The tasks.
    """
    return [Task(place=f"task {seed}", seed=seed) for seed in range(first, first + count)]


def _with_paths(task: Task, cell: Any, folder: Path) -> Task:
    """With the images of a cell, and with every image's path made whole."""

    def located(image: Any) -> Any:
        image = image.get("bytes") or image.get("path") if isinstance(image, dict) else image
        is_path = isinstance(image, str) and not is_inline(image) and "://" not in image
        return os.path.abspath(folder / os.path.expanduser(image.strip())) if is_path else image

    messages = [
        x | {IMAGES: list(map(located, x[IMAGES]))} if IMAGES in x else x for x in task.messages
    ]
    cell = [] if cell is None else decoded(cell, objects=True)
    is_list = isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1)
    images = tuple(map(located, cell if is_list else [cell]))
    return task._replace(messages=tuple(messages), images=images)


def illustrated(task: Task) -> Task:
    """With its images in its messages: at the parts that hold their places, or else at `<image>`
    tags, or else before the first user's text."""
    messages, images = list(task.messages), list(task.images)
    if images and not images_in(messages):
        tags = [(x.get("content") or "").count(IMAGE_TOKEN) for x in messages]
        first = next((n for n, x in enumerate(messages) if x["role"] == "user"), None)
        for n, message in enumerate(messages):
            leading = len(images) * (n == first and not any(tags))
            if count := leading + tags[n]:
                text = IMAGE_MARK * leading + message["content"].replace(IMAGE_TOKEN, IMAGE_MARK)
                messages[n] = message | {"content": text, IMAGES: [None] * count}
    places = sum(image is None for image in images_in(messages))
    if places != len(images):
        raise UsageError(
            f"The prompt has places for {places} images, but the row has {len(images)}. If they "
            "are in another column, set tasks.images=NAME."
        )
    for n, message in enumerate(messages):
        if IMAGES in message:
            own = [reference(images.pop(0) if x is None else x) for x in message[IMAGES]]
            messages[n] = message | {IMAGES: own}
    return task._replace(messages=tuple(messages), images=())


def _parts(row: Cells, named: Mapping[str, Any]) -> dict[str, Any]:
    _check_cell(row, 0)
    parts = {}
    for part, usual in _USUAL.items():
        if part in named and named[part] not in row:
            raise UsageError(f"There is no column {named[part]!r}, only {', '.join(row)}.")
        free = [name for name in usual if name in row and name not in named.values()]
        if part == "prompt" and row.get("text"):  # the conversation, with a template applied
            free = [name for name in free if not name.startswith("conversation")]
        column = named.get(part, free[0] if free else None)
        cell = row.get(column) if column else None
        if _is_filled(cell) or (part == "answer" and isinstance(cell, float)):  # NaN is reported
            parts[part] = cell
        elif column and part == "prompt":
            raise UsageError(f"The {column!r} is empty.")
        if part == "prompt" and column == "instruction":
            parts[part] = _instruction(row)
        if part == "tools" and column == "functions" and part not in named and part in parts:
            parts[part] = _as_tools(parts[part])
        if column == "completion" and "answer" in parts:  # with a label, TRL's unpaired preference
            parts["is_wrong"] = str(row.get("label")).strip().lower() in ("false", "0", "0.0")
    if not parts.keys() & {"prompt", "text", "chosen"}:
        raise UsageError(
            f"There is no prompt among the columns {', '.join(row)}. Name the one that holds it: "
            "prompt=NAME, or tasks.prompt=NAME in a run."
        )
    return parts


def _is_filled(cell: Any) -> bool:
    """pandas fills an empty cell with NaN."""
    is_nan = np.ndim(same := cell == cell) == 0 and not same
    return cell is not None and not is_nan and not (isinstance(cell, str) and not cell.strip())


def _instruction(row: Cells) -> Any:
    """Alpaca's and Dolly's prompt: earlier turns, then the instruction with what it is about."""
    about = [row[name] for name in ("input", "context") if _is_filled(row.get(name))]
    prompt = f"{row['instruction']}\n\n{about[0]}" if about else row["instruction"]
    history = decoded(row.get("history"), objects=True)
    if not isinstance(history, list) or not history:
        return prompt
    if not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise UsageError("The history must be a list of pairs, each a question and its reply.")
    turns = [*(text for turn in history for text in turn), prompt]
    return [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(turns)]


def _as_tools(functions: Any) -> list[dict[str, Any]] | None:
    """OpenAI's older form. A column of that name may hold anything else, too."""
    listed = decoded(functions)
    if isinstance(listed, list) and all(isinstance(x, dict) and "name" in x for x in listed):
        return [{"type": "function", "function": function} for function in listed] or None
    return None


def _check_cell(value: Any, depth: int) -> None:
    if depth > _MOST_NESTING:
        raise UsageError(f"It nests deeper than {_MOST_NESTING} levels.")
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_cell(inner, depth + 1)
    elif isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise UsageError("It holds half of a surrogate pair, which is not text.") from None


def _preference(parts: dict[str, Any]) -> tuple[list[Message], list[Message], list[Message]]:
    """The prompt, and the messages that follow it on each side."""
    messages = messages_in(parts["prompt"], "user") if "prompt" in parts else []
    sides = [parts.get(name, []) for name in ("chosen", "rejected")]
    chosen, rejected = (messages_in(side, "assistant") for side in sides)
    if all(isinstance(side, str) and not are_messages(side) for side in sides):
        if all(talks := [transcript(side) for side in sides]):
            chosen, rejected = talks
        elif not messages:
            messages = messages_in(prompt := implicit_prompt(*sides), "user")
            chosen, rejected = (messages_in(x[len(prompt) :], "assistant") for x in sides)
    # A preference may spell out the conversation that both its sides share.
    shared = 0
    while shared + 1 < min(len(chosen), len(rejected)) and chosen[shared] == rejected[shared]:
        shared += 1
    if shared:
        lacks_system = chosen[0]["role"] != "system"
        system = [x for x in messages[:1] if lacks_system and x["role"] == "system"]
        messages = [*system, *chosen[:shared]]
    return messages, chosen[shared:], rejected[shared:]


def _task(parts: dict[str, Any], system_prompt: str | None) -> Task:
    if not parts.keys() & {"prompt", "chosen"}:
        if isinstance(parts["text"], dict | list):
            raise UsageError("The text is a list or an object. For messages, set prompt=text.")
        return Task(text=str(parts["text"]))
    (messages, chosen, rejected), answer = _preference(parts), parts.get("answer")
    if are_messages(answer):
        chosen = chosen or messages_in(answer, "assistant")
        answer = chosen[-1].get("content")
    if messages and messages[-1]["role"] == "assistant":
        *messages, last = messages
        chosen, answer = chosen or [last], last.get("content") if answer is None else answer
    if not messages:
        raise UsageError("There is no message before the assistant's reply.")
    if not chosen and answer is not None:
        chosen = [{"role": "assistant", "content": _as_text(answer)}]
    if parts.get("is_wrong"):
        chosen, rejected = [], chosen
    system = parts.get("system", system_prompt)
    if system is not None and messages[0]["role"] != "system":
        messages = [*messages_in(system, "system"), *messages]
    tools = decoded(parts.get("tools"), objects=True)
    if not isinstance(tools, list | None):
        raise UsageError("The tools must be a list of JSON schemas.")
    return Task(tuple(messages), answer, tuple(chosen), tuple(rejected), tools)


def _as_text(value: Any) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
