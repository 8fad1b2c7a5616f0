"""The text that a language run leaves: sample replies, and collected experience."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxrl.errors import logger
from jaxrl.language.episodes import FORMAT, Group
from jaxrl.language.evaluation import readable
from jaxrl.language.learner import LanguageLearner
from jaxrl.language.models.chat import Chat
from jaxrl.language.models.model import model_of
from jaxrl.language.sources import Examples
from jaxrl.runs.config.settings import Config
from jaxrl.runs.logs.callbacks import Callback
from jaxrl.runs.logs.member import Member

_SAMPLES = "samples.jsonl"
Records = Callable[[list[Group]], Iterable[dict[str, Any]]]


class LinesLog(Callback):
    """A JSON Lines file, which a resumed run cuts back to its checkpoint."""

    def __init__(self, path: Path, records: Records, steps_per_iteration: int) -> None:
        self._path, self._records, self._per_iteration = path, records, steps_per_iteration

    def start(self, member: Member, steps: int) -> None:
        with self._tolerant(), self._path.open("a+b") as file:
            file.seek(0)
            end = 0
            for line in file:
                if not line.endswith(b"\n") or self._steps_at(line) > steps:
                    break
                end += len(line)
            file.truncate(end)

    def _steps_at(self, line: bytes) -> int:
        try:
            return int(json.loads(line)["iteration"]) * self._per_iteration
        except (KeyError, TypeError, ValueError):
            logger.warning("%s has a damaged line, which is left as it is.", self._path)
            return 0

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        """Samples are only a log, whereas experience is what its run is for."""
        try:
            yield
        except OSError as error:
            if self._path.name != _SAMPLES:
                raise
            logger.warning("%s has a gap, as it cannot be written: %s", self._path, error.strerror)

    def write(self, iteration: int, groups: list[Group]) -> None:
        with self._tolerant(), self._path.open("a", encoding="utf-8") as file:
            for record in self._records(groups):
                print(json.dumps({"iteration": iteration} | record, default=vars), file=file)


def samples(chat: Chat, count: int) -> Records:
    """The first episodes of the first groups, and the first failure."""

    def records(groups: list[Group]) -> Iterable[dict[str, Any]]:
        episodes = [x for members in itertools.zip_longest(*groups) for x in members if x]
        failures = [episode for episode in episodes[count:] if episode.error][: min(count, 1)]
        for episode in episodes[:count] + failures:
            yield readable(chat, episode)

    return records


def experience(chat: Chat) -> Records:
    return lambda groups: (
        {"format": FORMAT, "group": number} | readable(chat, episode) | vars(episode)
        for number, group in enumerate(groups)
        for episode in group
    )


def logs_for(path: Path, config: Config, learner: LanguageLearner) -> list[LinesLog]:
    chat, files = model_of(learner.model).chat, {}
    if not isinstance(learner.env, Examples) and config["mode"] != "evaluate":
        files[_SAMPLES] = samples(chat, config["samples_logged"])
    if config["mode"] == "collect":
        files["experience.jsonl"] = experience(chat)
    return [
        LinesLog(path / name, records, learner.steps_per_iteration)
        for name, records in files.items()
    ]
