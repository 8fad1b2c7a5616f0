"""`jaxrl serve`, `jaxrl chat` and `jaxrl explore`."""

import contextlib
import dataclasses
import queue
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl import language
from jaxrl.core import Policy
from jaxrl.errors import UsageError, import_extra, unknown_name
from jaxrl.language.buffers import SqlBuffer
from jaxrl.language.episodes import Turn
from jaxrl.language.models.chat import as_messages, images_of
from jaxrl.language.models.messages import Message
from jaxrl.language.models.model import model_of
from jaxrl.language.serving.completion import Completion, Progress
from jaxrl.language.serving.engine import Engine
from jaxrl.runs.config.settings import Config, section
from jaxrl.runs.kinds.kind import Saved
from jaxrl.runs.kinds.language import build
from jaxrl.runs.kinds.language.explorers import buffer_url
from jaxrl.runs.kinds.language.kind import KIND, stored_config
from jaxrl.runs.kinds.registry import kind_at
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.plan import run_folder
from jaxrl.runs.storage.stage_folders import last_stage

_MODEL_SETTINGS = ("dtype", "revision", "chat_template", "thinking", "image_size")


def _language_run(path: Path, overrides: Config) -> Saved:
    folder.require_run(path)
    if kind_at(path) is not KIND:
        raise UsageError(f"{path} does not train a language model.")
    return Saved(last_stage(run_folder(path)), overrides=overrides)


def open_policy(source: str, overrides: Config) -> tuple[Policy, str]:
    """Of a run or a model, with the SQL buffer that it has by default."""
    if folder.is_run(Path(source)):
        saved = _language_run(Path(source), overrides)
        config = stored_config(saved)
        has_begun = any(saved.path.glob("checkpoints/[0-9]*"))
        policy = KIND.load_policy(saved) if has_begun else _model(config["model"], config)
        return policy, buffer_url(saved.path, config)
    for name in overrides.keys() - {f"model.{x}" for x in _MODEL_SETTINGS}:
        raise unknown_name("setting", name, [f"model.{x}" for x in _MODEL_SETTINGS])
    return _model(source, overrides), str(Path("runs", f"{Path(source).resolve().name}.db"))


def _model(name: str, config: Config) -> Policy:
    return language.load_model(name, **section(config, "model"))


def serve(
    source: str,
    overrides: Config,
    address: tuple[str, int],
    api_key: str | None,
    buffer: str | None,
    sizes: tuple[int, int, int],
    announce: Callable[[str, str], object],
) -> None:
    """`sizes` are the slots, context and usual reply. `announce` is told the URL and buffer."""
    web, server = (import_extra(f"jaxrl.{x}", "serve") for x in ("web", "language.serving.server"))
    web.require_key(address[0], api_key)
    with web.listening(*address) as listener:
        policy, usual = open_policy(source, overrides)
        model, (slots, context, reply) = model_of(policy), sizes
        database = server.Database(buffer or usual, model)
        lengths = server.Lengths(min(context, model.architecture.positions), reply)
        with server.recording_server(policy, database, lengths, slots, api_key) as app:
            announce(web.url_of(listener), database.name)
            web.serve(app, listener)


@contextlib.contextmanager
def conversation(source: str, overrides: Config, **settings: Any) -> Iterator["Conversation"]:
    with Engine(open_policy(source, overrides)[0], slots=1) as engine:
        yield Conversation(engine, **settings)


class Conversation:
    """The turns of `jaxrl chat`."""

    def __init__(
        self, engine: Engine, system: str | None, seed: int | None, **sampling: Any
    ) -> None:
        self._engine, self._sampling = engine, sampling
        self._first = [{"role": "system", "content": system}] if system else []
        self._seed = secrets.randbits(32) if seed is None else seed
        self.clear()

    def clear(self) -> None:
        self._messages: list[Message] = list(self._first)

    def reply(self, text: str, images: Sequence[str] = ()) -> Iterator[str]:
        """In pieces, as they are drawn."""
        parts = [*({"type": "image", "path": x} for x in images), {"type": "text", "text": text}]
        messages = as_messages([*self._messages, {"role": "user", "content": parts}])
        prompt, opening = self._engine.chat.begin(messages, None, "")
        positions = model_of(self._engine.policy).architecture.positions
        if len(prompt) + self._sampling["max_tokens"] > positions:
            raise UsageError(
                f"A reply might pass the model's {positions:,} positions. Type /clear."
            )
        news: queue.SimpleQueue[Progress | Exception] = queue.SimpleQueue()
        turn = Turn(prompt, [], [], images=images_of(messages), **self._sampling)
        self._engine.submit([Completion(turn, self._seed, news.put)])
        progress, shown = Progress("", 0, None), 0
        while not progress.finish:
            if isinstance(latest := news.get(), Exception):
                raise latest
            progress, whole = latest, opening + latest.text
            yield whole[shown:]
            shown = len(whole)
        self._messages = [*messages, {"role": "assistant", "content": whole}]


def explore(path: Path, overrides: Config, explorers: int) -> None:
    saved = _language_run(path, overrides)
    config = stored_config(saved)
    built = build.check(config)
    if not isinstance(built.learner.buffer, SqlBuffer):
        raise UsageError(f"{path} has no SQL buffer. Train it with buffer=sql.")
    learner: Any = build.loaded(config, built._replace(teacher=None), None)
    buffer = dataclasses.replace(learner.buffer, url=buffer_url(saved.path, config))
    dataclasses.replace(learner, buffer=buffer).explore(
        jax.random.key(config.options.seed), explorers
    )
