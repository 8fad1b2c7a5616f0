"""Which kind a request or a folder is."""

import importlib
from pathlib import Path
from typing import NamedTuple

from jaxrl.runs.config.naming import LEARNERS
from jaxrl.runs.config.settings import Config, joined
from jaxrl.runs.kinds.kind import Loaded, RunKind, Saved
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.plan import split_member
from jaxrl.runs.storage.stage_folders import last_stage


class _Entry(NamedTuple):
    """A kind matches a request that has one of its `settings`, or names one of its `learners`."""

    package: str
    settings: tuple[str, ...] = ()
    learners: tuple[str, ...] = ()

    def matches(self, asked: Config) -> bool:
        return any(name in asked for name in self.settings) or asked.get("learner") in self.learners

    def load(self) -> RunKind:
        return importlib.import_module(f"{__package__}.{self.package}.kind").KIND


_STANDARD = _Entry("standard", learners=tuple(LEARNERS))
_OTHERS = (
    _Entry("teaching", ("design",)),
    _Entry("continual", ("sequence", "method")),
    _Entry("language", ("model", "tasks"), ("sft", "dpo")),
)
LEARNER_NAMES = [name for entry in (_STANDARD, *_OTHERS) for name in entry.learners]
OBJECT_SETTING = "design"  # what a request's first argument is, if it is an object or names one


def all_kinds() -> list[RunKind]:
    return [entry.load() for entry in (_STANDARD, *_OTHERS)]


def kind_of(layers: list[Config]) -> RunKind:
    asked = joined(layers)
    return next((entry for entry in _OTHERS if entry.matches(asked)), _STANDARD).load()


def kind_at(path: Path) -> RunKind:
    """A folder of stages is of its last stage's kind, unless it has one of its own."""
    path = split_member(path)[0]
    return kind_of([folder.require_run(x) for x in (path, last_stage(path)) if folder.is_run(x)])


def open_run(saved: Saved) -> Loaded:
    return kind_at(saved.path).open(saved)
