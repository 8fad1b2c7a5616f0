"""A benchmark's folder: its request, and a sweep in `<learner>/<env>` for each pair."""

import re
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.runs.config.fingerprint import name_of
from jaxrl.runs.config.settings import Config

AXES = ("learner", "env")


def is_benchmark(config: Config) -> bool:
    return any(isinstance(config.get(x), list | tuple) or f"sweep.{x}" in config for x in AXES)


def by_name(config: Config, axis: str) -> dict[str, Any]:
    """The learners or envs of a request, under the names that reports give them."""
    given = config.get(f"sweep.{axis}", config.get(axis))
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or any(entry is None or entry == "" for entry in listed):
        raise UsageError(f"A benchmark needs each {axis} by name, not {axis}={given!r}.")
    names = [name_of(entry) for entry in listed]
    if len({_slug(name).lower() for name in names}) < len(names):
        raise UsageError(f"{axis} lists two entries of one name: {', '.join(names)}.")
    return dict(zip(names, listed, strict=True))


def cell_path(path: Path, learner: str, env: str) -> Path:
    return path / _slug(learner) / _slug(env)


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name)


def refuse_benchmark(path: Path, config: Config) -> None:
    if is_benchmark(config):
        example = cell_path(path, *(next(iter(by_name(config, axis))) for axis in AXES))
        raise UsageError(
            f"{path} is a benchmark. Name one of its sweeps, such as {example}, or continue it "
            f"with: jaxrl sweep {path}"
        )
