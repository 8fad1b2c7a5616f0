"""One training within a folder: a run has one member, and a sweep has many."""

import dataclasses
from pathlib import Path
from typing import Any

from jaxrl.runs.config.settings import Config, label_words


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """What a callback is told about the training that a row belongs to.

    Attributes:
        index: its number in the sweep; 0 for a single run.
        config: everything that it runs with, as one flat dict.
        env: its `Env`; None for a language model.
        folder: the run's or the sweep's.
        settings: the part of `config` that the sweep varies.
    """

    index: int
    config: Config
    env: Any
    folder: Path
    settings: Config = dataclasses.field(default_factory=dict)

    @property
    def seed(self) -> int:
        """Its training seed."""
        return self.config["seed"]

    @property
    def label(self) -> str:
        """Such as `learning_rate=0.001 seed=2`."""
        return " ".join([*label_words(self.settings), f"seed={self.seed}"])
