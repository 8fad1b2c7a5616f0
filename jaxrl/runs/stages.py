"""Runs one after another in one folder, each building on those before."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrl.core.errors import UsageError
from jaxrl.core.policy import Policy
from jaxrl.runs import build, folder, language_build, language_settings
from jaxrl.runs.config import Config, section, storable, to_yaml, without_replaced
from jaxrl.runs.fingerprint import is_placeholder
from jaxrl.runs.plan import split_member
from jaxrl.runs.resolve import LEARNER_NAMES, resolve


class Run(NamedTuple):
    """A finished run: where it is, its `summary.json`, and its last policy."""

    folder: Path
    summary: dict[str, Any]
    policy: Policy


class Course:
    """How stages follow one another. In this one, each starts from the last one's weights."""

    def __init__(self, config: Config) -> None:
        self.config, self.names = config, _names(config)

    def check(self, stored: Config | None) -> None:
        """Refuse, before anything trains, what does not fit the config that the folder holds."""

    def layers(self, stage: str, done: dict[str, Run] | None) -> list[Config]:
        """A stage's request, given the runs before it; or given None, one to check."""
        last = [*(done or {}).values()][-1:]
        return [*self.asked(stage), *({"init_from": str(run.folder.resolve())} for run in last)]

    def asked(self, stage: str, *, but: tuple[str, ...] = ()) -> list[Config]:
        """The shared settings, but for some sections, and then the stage's own."""
        left_out = ("stages", "format", *but)
        shared = {k: v for k, v in self.config.items() if k.partition(".")[0] not in left_out}
        own = section(self.config, f"stages.{stage}")
        return [without_replaced(shared, own), own]

    def conclude(self, path: Path, done: dict[str, Run]) -> Run:
        """The whole folder's result, once every stage has trained."""
        return done[self.names[-1]]


def totals(done: dict[str, Run]) -> dict[str, Any]:
    """The part of a summary that the stages' own add up to."""
    names = ("steps", "train_seconds", "compile_seconds")
    sums = {name: sum(run.summary[name] for run in done.values()) for name in names}
    return sums | {"diverged_at": None, "device": jax.devices()[0].device_kind}


def are_staged(layers: list[Config]) -> bool:
    return any(section(layer, "stages") for layer in layers)


def merged(layers: list[Config]) -> Config:
    config: Config = {}
    for layer in layers:  # a later layer's shared setting also overrides the stages' own
        config = {
            k: layer.get(k.split(".", 2)[-1], v) if k.startswith("stages.") else v
            for k, v in config.items()
        } | layer
    return config | language_settings.files_of(config)


def _names(config: Config) -> list[str]:
    names = list(dict.fromkeys(name.partition(".")[0] for name in section(config, "stages")))
    for name in names:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or not section(config, f"stages.{name}"):
            raise UsageError(
                f"The stage {name!r} needs a plain lower-case name, and settings under it."
            )
    return names


def _begun(path: Path, config: Config) -> list[str]:
    names = config.get("order") or _names(config)
    return [name for name in names if (path / name / "checkpoints").is_dir()]


def folders(path: Path) -> list[Path]:
    """The folders of the stages that have begun; for any other run, the path alone."""
    begun = _begun(path, folder.require_run(path)) if (path / "config.yaml").is_file() else []
    return [path / name for name in begun] or [path]


def last_stage(path: Path) -> Path:
    return folders(path)[-1]


def whole_run(path: Path) -> Path:
    """The run of which a folder is a stage or a sweep's member; any other path as it is."""
    with contextlib.suppress(UsageError):  # a config.yaml above may be anyone's
        if path in folders(path.parent):
            return path.parent
    return split_member(path)[0]


def home(source: Any, out: str | os.PathLike[str] | None) -> str | os.PathLike[str] | None:
    """Where a request trains: in `out`, or else in the run's folder that it names."""
    if out is not None or not isinstance(source, str | os.PathLike) or source in LEARNER_NAMES:
        return out
    path = Path(source)
    if (whole := whole_run(path)) != path:
        raise UsageError(f"{path} is a part of {whole}. Name that folder to continue it.")
    is_run = (path / "config.yaml").is_file() and "format" in folder.require_run(path)
    return path if is_run else None


def train(
    course: Course,
    out: str | os.PathLike[str] | None,
    train_one: Callable[[list[Config], Path], Run],
) -> Run:
    kept = {name: _as_begun(course, out, name) for name in course.names}
    configs = {name: resolve([*kept[name], *course.layers(name, None)]) for name in course.names}
    _check(configs)
    with folder.claimed(out, course.config) as path:
        _require_same_past(path, configs)
        begun = [name for name in course.names if (path / name / "checkpoints").is_dir()]
        course.check(folder.stored_config(path) if begun else None)
        before = (path / "config.yaml").read_bytes() if begun else b""
        folder.replace_file(path / "config.yaml", to_yaml(course.config))
        done: dict[str, Run] = {}
        for name in course.names:
            try:
                layers = [*kept[name], *course.layers(name, done)]
                result = done[name] = train_one(layers, path / name)
            except UsageError:
                if name in begun:  # it has refused the request, so the folder keeps the old one
                    folder.replace_file(path / "config.yaml", before)
                raise
            if result.summary["diverged_at"]:
                break
        else:
            result = course.conclude(path, done)
        summary = result.summary | {"stages": {name: run.summary for name, run in done.items()}}
        folder.write_json(path / "summary.json", summary)
    return Run(path, summary, result.policy)


def _as_begun(course: Course, out: str | os.PathLike[str] | None, stage: str) -> list[Config]:
    """Under a stored config a stage keeps the preset that it began with, though that is retuned."""
    if "format" not in course.config or out is None or not Path(out, stage, "checkpoints").is_dir():
        return []
    stored = folder.require_run(Path(out, stage))
    has_presets = "model" not in stored and not is_placeholder(stored["env"])
    return [{k: v for k, v in stored.items() if k != "devices"}] if has_presets else []


def _check(configs: dict[str, Config]) -> None:
    """Name a later stage's mistake before the first one trains."""
    for name, config in configs.items():
        try:
            if "model" in config:
                language_build.check(config)
                language_build.require_same_base(
                    next(iter(configs.values())), config, "The first stage"
                )
            elif config.get("num_envs") != "auto":
                build.make_learner(config, build.make_env(config))
        except UsageError as error:
            raise UsageError(f"In the stage {name}: {error}") from error


def _require_same_past(path: Path, configs: dict[str, Config]) -> None:
    """Each stage checks its own settings, but cannot know that another has built on it."""
    stored = folder.stored_config(path)
    if stored is None:
        return
    if "order" not in stored and not _names(stored):
        raise UsageError(f"{path} holds a run without stages. Name a new folder.")
    begun = _begun(path, stored)
    if begun != list(configs)[: len(begun)]:
        raise UsageError(f"{path} has begun the stages {', '.join(begun)}: keep those first.")
    for name in begun[:-1]:
        before, now = folder.require_run(path / name)["steps"], configs[name].get("steps")
        if now is not None and before != storable(now):
            raise UsageError(f"The stage {name} cannot grow: the next one has started from it.")
