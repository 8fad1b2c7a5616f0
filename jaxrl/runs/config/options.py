"""The settings that every run has, and those of a sweep."""

import dataclasses
from typing import Annotated, Literal

from jaxrl.core import Struct
from jaxrl.core.settings import Count, Range
from jaxrl.runs.config.settings import Config

Seed = Annotated[int, Range(0, 2**31 - 1)]


class Options(Struct):
    """The settings of a run that are not the learner's or the env's."""

    seed: Seed = 0
    eval_episodes: Count = 128
    eval_steps: Count | None = None
    eval_every: Count | None = None
    checkpoint_every: Count | None = None
    log_every: Count | None = None
    keep_checkpoints: Annotated[int, Range(2)] = 3
    init_from: str | None = None
    devices: Count | Literal["all"] | None = None


class SweepOptions(Struct):
    """The settings of a sweep, besides the `sweep.<name>` entries that say what it varies."""

    seeds: Count | tuple[Seed, ...] = 1
    search: Literal["grid", "random", "optuna", "pbt"] | None = None
    trials: Count | None = None
    trials_at_once: Count = 8
    members_at_once: Count | None = None
    pbt_fraction: Annotated[float, Range(0, 0.5, open_low=True)] = 0.25
    pbt_step: Annotated[float, Range(0, 1)] = 0.1
    pbt_resample: Annotated[float, Range(0, 1)] = 0.25


OPTIONS = {field.name: field.default for field in dataclasses.fields(Options)}
SWEEP_OPTIONS = {field.name: field.default for field in dataclasses.fields(SweepOptions)}


def options_of(config: Config) -> Options:
    return Options(**{name: config[name] for name in OPTIONS if name in config})


def sweep_options_of(config: Config) -> SweepOptions:
    return SweepOptions(**{name: config[name] for name in SWEEP_OPTIONS if name in config})


def is_sweep(config: Config) -> bool:
    return any(name in SWEEP_OPTIONS or name.startswith("sweep.") for name in config)
