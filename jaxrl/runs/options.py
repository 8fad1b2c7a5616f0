"""The settings that every run has."""

import dataclasses
from typing import Annotated, Literal

from jaxrl.core.settings import Count, Range
from jaxrl.core.struct import Struct
from jaxrl.runs.config import Config

Seed = Annotated[int, Range(0, 2**31 - 1)]


class Options(Struct):
    """The settings of a run that are not the learner's or the env's; see docs/runs.md."""

    seed: Seed = 0
    eval_episodes: Count = 128
    eval_steps: Count | None = None
    eval_every: Count | None = None
    checkpoint_every: Count | None = None
    log_every: Count | None = None
    keep_checkpoints: Annotated[int, Range(2)] = 3
    init_from: str | None = None
    devices: Count | Literal["all"] | None = None

    @staticmethod
    def of(config: Config) -> "Options":
        return Options(**{name: config[name] for name in OPTIONS if name in config})


OPTIONS = {field.name: field.default for field in dataclasses.fields(Options)}
