"""All that differs between the kinds of run."""

import abc
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.core import Env, Policy
from jaxrl.core.stepping.evaluation import Evaluation
from jaxrl.errors import UsageError
from jaxrl.runs.config.resolved import RunConfig
from jaxrl.runs.config.settings import Config
from jaxrl.runs.engine import scoring
from jaxrl.runs.engine.layout import Layout
from jaxrl.runs.engine.program import Program
from jaxrl.runs.exporting import graphs
from jaxrl.runs.kinds.stage_plan import StagePlan, are_staged, merged
from jaxrl.runs.storage import simulator_file


class Saved(NamedTuple):
    """Which policy of a folder is meant, with settings to change and stored ones to leave out."""

    path: Path
    member: int | None = None
    best: bool = False
    overrides: Config = {}  # noqa: RUF012
    without: Collection[str] = ()

    def refuse_member(self) -> None:
        if self.member:
            raise UsageError(f"{self.path} is no sweep, so it has no member {self.member}.")


class Loaded(NamedTuple):
    config: Config
    env: Env
    policy: Policy


class RunKind(abc.ABC):
    """A request goes through `stage_plan` or else through `resolve`, `build` and `program`."""

    can_sweep = False
    sweeps_in_turn = False  # as runs of their own, one after another

    def catalogue(self) -> dict[str, list[str]]:
        """The names that this kind adds to `jaxrl list`."""
        return {}

    def defaults(self, name: str) -> Config | None:
        """The settings of one of those."""
        return None

    @abc.abstractmethod
    def title(self, config: Config) -> str:
        """For a new folder's name, the progress bar and plots."""

    def stage_plan(self, layers: list[Config]) -> StagePlan | None:
        """The stages of a request that trains several runs, one after another."""
        return StagePlan(merged(layers)) if are_staged(layers) else None

    def begun_with(self, stored: Config) -> list[Config]:
        """The layers that hold a stage to what it began with."""
        return []

    @abc.abstractmethod
    def resolve(self, layers: list[Config]) -> RunConfig:
        """Merge the layers over the defaults. Nothing is built."""

    @abc.abstractmethod
    def check_stage(self, config: RunConfig, first: RunConfig) -> None:
        """Name a stage's mistake before the first stage trains."""

    @abc.abstractmethod
    def build(self, config: RunConfig) -> tuple[RunConfig, Any]:
        """The config with its files pinned, and the objects that `program` needs."""

    @abc.abstractmethod
    def program(self, config: RunConfig, built: Any, path: Path, layout: Layout) -> Program:
        """What trains the run. Its member's config is the one to store."""

    @abc.abstractmethod
    def env_config(self, path: Path) -> Config:
        """A config that names the env of a stored run."""

    @abc.abstractmethod
    def open(self, saved: Saved) -> Loaded:
        """A stored policy, with its env."""

    def load_policy(self, saved: Saved) -> Policy:
        return self._open_alone(saved).policy

    def _open_alone(self, saved: Saved) -> Loaded:
        """Without reaching any outside simulator, unless the env is to change."""
        if any(name.startswith("env") for name in saved.overrides):
            return self.open(saved)
        with simulator_file.standing_in(saved.path):
            return self.open(saved)

    def evaluate(self, saved: Saved, seed: int, episodes: int, greedy: bool) -> Evaluation:
        return scoring.score(*self.open(saved), seed, episodes, greedy=greedy)

    def export(self, saved: Saved, out: Path, formats: Any, guard: Any = False) -> list[Path]:
        _, env, policy = self._open_alone(saved)
        return graphs.export(env, policy, out, formats or graphs.FORMATS, guard=guard)
