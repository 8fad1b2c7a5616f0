"""A config in memory is one flat dict, whose keys are those of the command line.

Examples are `learner`, `env`, `env.gravity`, `learning_rate` and `seed`.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UsageError
from jaxrl.runs.config.fingerprint import is_placeholder, placeholder

Config = dict[str, Any]

# Each of these, like `env`, may have settings of its own: `objective=dapo objective.high=0.3`.
OBJECT_SETTINGS = ("agent", "critic", "objective", "optimizer")
FILE_SETTINGS = ("model", "tasks", "eval_tasks", "expert")  # whose settings also fit another file
NAMED_SETTINGS = (
    *("env", "design", "limit", "transform", "sequence", "method", "reward", "selector", "buffer"),
    *OBJECT_SETTINGS,
    *FILE_SETTINGS,
)
_PATHS = (*FILE_SETTINGS, "experience", "objective.teacher")


def section(config: Config, name: str) -> Config:
    """The `name.…` entries, without that prefix."""
    return {k.removeprefix(f"{name}."): v for k, v in config.items() if k.startswith(f"{name}.")}


def flatten(nested: Mapping[str, Any]) -> Config:
    """`{"env": {"name": n, "gravity": g}}` as `{"env": n, "env.gravity": g}`."""
    flat: Config = {}
    for name, value in nested.items():
        entries = {str(name): value}
        if isinstance(value, Mapping):
            entries = {f"{name}.{inner}": x for inner, x in flatten(value).items()}
        for key, entry in entries.items():
            put(flat, unnamed(key), entry)
    return flat


def unnamed(key: str) -> str:
    """`env.name` is how a file writes `env`, once that has settings of its own."""
    setting, _, last = key.rpartition(".")
    return setting if last == "name" and setting.rpartition(".")[2] in NAMED_SETTINGS else key


def put(config: Config, name: str, value: Any) -> None:
    if name in config:
        raise UsageError(f"{name} is given twice, as {config[name]!r} and {value!r}. Keep one.")
    config[name] = value


def without_replaced(base: Config, given: Config) -> Config:
    """`base`, without the settings of an env, objective or the like that `given` replaces."""
    given_before = [n for n in NAMED_SETTINGS if base.get(n) and not is_placeholder(base[n])]
    named = [name for name in given_before if name not in FILE_SETTINGS]
    stale = tuple(f"{name}." for name in named if given.get(name, base[name]) != base[name])
    return {name: value for name, value in base.items() if not name.startswith(stale)}


def whole_paths(config: Config, names: Iterable[str]) -> Config:
    """Those of the settings that name a file or folder, so that a run resumes from anywhere."""
    given = {
        name: config[name] for name in names if isinstance(config.get(name), str | os.PathLike)
    }
    paths = {name: Path(value).expanduser() for name, value in given.items()}
    return {name: str(path.resolve()) for name, path in paths.items() if os.path.exists(path)}


def with_whole_paths(config: Config) -> Config:
    """The config with the whole path of each model, task file, expert and teacher in it."""
    return config | whole_paths(config, [name for name in config if name.endswith(_PATHS)])


def joined(layers: Iterable[Config]) -> Config:
    """All that the layers of a request say. Later layers win."""
    return {name: value for layer in layers for name, value in layer.items()}


def storable(value: Any) -> Any:
    """A value as YAML holds it."""
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    if isinstance(value, dict):
        return {name: storable(item) for name, item in value.items()}
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    return value if isinstance(value, bool | int | float | str | None) else placeholder(value)


def label_words(settings: Config) -> list[str]:
    return [f"{name}={show(value)}" for name, value in settings.items()]


def show(value: object) -> str:
    """A setting's value, short, and as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(show, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
