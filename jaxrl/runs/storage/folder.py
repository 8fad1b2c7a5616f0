"""A run's folder: who may write to it, and files that are replaced whole or not at all."""

import contextlib
import datetime
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax

from jaxrl.core import Policy
from jaxrl.errors import UsageError, writing
from jaxrl.runs.config.settings import Config
from jaxrl.runs.config.syntax import read_config
from jaxrl.runs.storage import processes

_LOCK = ".lock"
_PARTIAL = ".partial"


class Run(NamedTuple):
    """A finished run.

    Attributes:
        folder: where it is stored.
        summary: its `summary.json`, with `eval_return`.
        policy: its last policy.
    """

    folder: Path
    summary: dict[str, Any]
    policy: Policy


def _fresh_folder(title: str) -> Path:
    """A new folder under `runs/`, named for the run's title and the time."""
    name = re.sub(r"[^\w.-]+", "-", f"{title} {datetime.datetime.now():%Y%m%d-%H%M%S}")
    folder, count = Path("runs", name), 1
    while True:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
        count += 1
        folder = Path("runs", f"{name}-{count}")


def stored_config(folder: Path) -> Config | None:
    """The config of the run in a folder, or None if the folder is free for a new one."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Name a folder.")
    if (folder / "config.yaml").exists():
        config = read_config(folder / "config.yaml")
        if "format" in config:
            return config
    others = [p.name for p in folder.glob("*") if p.name != _LOCK and p.suffix != _PARTIAL]
    if others:
        raise UsageError(
            f"{folder} holds {min(others)!r} but is not a jaxrl run. Name a new or empty folder."
        )
    return None


def is_run(folder: Path) -> bool:
    return (folder / "config.yaml").is_file()


def require_run(folder: Path) -> Config:
    if not is_run(folder):
        raise UsageError(f"{folder} is not a run: it has no config.yaml.")
    return read_config(folder / "config.yaml")


@contextlib.contextmanager
def claimed(out: str | os.PathLike[str] | None, title: str) -> Iterator[Path]:
    """Hold a folder for this process. The system lets go of it if the process is killed."""
    if out is None and jax.process_count() > 1:
        raise UsageError("Several processes need a folder that all of them see: give --out.")
    with contextlib.ExitStack() as stack:
        with processes.together():
            folder = (
                stack.enter_context(_locked(out, title)) if processes.is_first() else Path(str(out))
            )
        yield folder


@contextlib.contextmanager
def _locked(out: str | os.PathLike[str] | None, title: str) -> Iterator[Path]:
    is_new = out is None or not Path(out).exists()
    try:
        folder = _fresh_folder(title) if out is None else Path(out)
        stored_config(folder)  # a folder that is not ours gets no lock file
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / _LOCK)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(
            f"Another process is writing to {folder}. Wait for it, or name another folder."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write to {error.filename}: {error.strerror}.") from error
    try:
        yield folder
    finally:
        if is_new and not (folder / "config.yaml").exists():  # the request was refused
            (folder / _LOCK).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
        lock.release()


def replace_file(path: Path, content: str | bytes) -> None:
    partial = path.with_name(path.name + _PARTIAL)
    with writing(path, "Free some space, and try again."), partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def write_json(path: Path, value: Any) -> None:
    if processes.is_first():
        replace_file(path, to_json(value) + "\n")


def read_json(path: Path, *needed: str) -> dict[str, Any]:
    """A JSON object that has these entries."""
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}.") from error
    stored = stored if isinstance(stored, dict) else {}
    if lacking := [name for name in needed if stored.get(name) is None]:
        advice = " Delete it, and continue the run to write it again." * (path.stem == "summary")
        raise UsageError(f"{path} is damaged: it has no {lacking[0]}.{advice}")
    return stored


def to_json(value: Any) -> str:
    """Strict JSON: NaN and infinities become null."""

    def finite(x: Any) -> Any:
        if isinstance(x, dict):
            return {name: finite(entry) for name, entry in x.items()}
        if isinstance(x, list | tuple):
            return [finite(entry) for entry in x]
        return None if isinstance(x, float) and not math.isfinite(x) else x

    return json.dumps(finite(value), indent=2, allow_nan=False)
