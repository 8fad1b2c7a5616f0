"""Runs one after another in one folder, each from the weights of the one before."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.core.errors import UsageError
from jaxrl.core.policy import Policy
from jaxrl.runs import build, folder, language_build, language_settings
from jaxrl.runs.config import Config, section, storable, to_yaml, without_replaced
from jaxrl.runs.resolve import resolve

Result = tuple[Path, dict[str, Any], Policy]


def are_staged(layers: list[Config]) -> bool:
    return any(section(layer, "stages") for layer in layers)


def _names(config: Config) -> list[str]:
    names = list(dict.fromkeys(name.partition(".")[0] for name in section(config, "stages")))
    for name in names:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or not section(config, f"stages.{name}"):
            raise UsageError(
                f"The stage {name!r} needs a plain lower-case name, and settings under it."
            )
    return names


def _layers(config: Config, stage: str) -> list[Config]:
    shared = {k: v for k, v in config.items() if not k.startswith("stages.") and k != "format"}
    own = section(config, f"stages.{stage}")
    return [without_replaced(shared, own), own]


def last_stage(path: Path) -> Path:
    """The folder of the last stage that has begun; for any other run, the path as it is."""
    names = _names(folder.require_run(path)) if (path / "config.yaml").is_file() else []
    return next((path / x for x in reversed(names) if (path / x / "checkpoints").is_dir()), path)


def train(
    layers: list[Config],
    out: str | os.PathLike[str] | None,
    train_one: Callable[[list[Config], Path], Result],
) -> Result:
    config: Config = {}
    for layer in layers:  # a later layer's shared setting also overrides the stages' own
        config = {
            k: v
            for k, v in config.items()
            if not (k.startswith("stages.") and k.split(".", 2)[-1] in layer)
        } | layer
    config |= language_settings.files_of(config)
    names = _names(config)
    _check([resolve(_layers(config, name)) for name in names])
    with folder.claimed(out, config) as path:
        _require_same_past(path, config)
        folder.replace_file(path / "config.yaml", to_yaml(config))
        summaries: dict[str, Any] = {}
        start: Config = {}
        for name in names:
            _, summaries[name], policy = train_one([*_layers(config, name), start], path / name)
            start = {"init_from": str((path / name).resolve())}
            if summaries[name]["diverged_at"]:
                break
        summary = summaries[name] | {"stages": summaries}
        folder.write_json(path / "summary.json", summary)
    return path, summary, policy


def _check(configs: list[Config]) -> None:
    """Name a later stage's mistake before the first one trains."""
    for config in configs:
        if "model" in config:
            language_build.check(config)
            language_build.require_same_base(configs[0], config, "The first stage")
        elif config["num_envs"] != "auto":
            build.make_learner(config, build.make_env(config))


def _require_same_past(path: Path, config: Config) -> None:
    """Each stage checks its own settings, but cannot know that another has built on it."""
    stored = folder.stored_config(path)
    if stored is None:
        return
    if not _names(stored):
        raise UsageError(f"{path} holds a run without stages. Name a new folder.")
    begun = [name for name in _names(stored) if (path / name / "checkpoints").is_dir()]
    if begun != _names(config)[: len(begun)]:
        raise UsageError(f"{path} has begun the stages {', '.join(begun)}: keep those first.")
    for name in begun[:-1]:
        before, now = (resolve(_layers(each, name)).get("steps") for each in (stored, config))
        if storable(before) != storable(now):
            raise UsageError(f"The stage {name} cannot grow: the next one has started from it.")
