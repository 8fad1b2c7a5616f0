"""A run's SQL buffer, and the explorer processes that it keeps going on its own machine."""

import dataclasses
import os
import secrets
import subprocess
import sys
from pathlib import Path
from typing import Any

from jaxrl.errors import SimulatorError, UsageError, logger
from jaxrl.language.buffers import SqlBuffer
from jaxrl.language.learner import LanguageLearner
from jaxrl.language.sources import Rollouts
from jaxrl.runs.config.fingerprint import is_placeholder
from jaxrl.runs.config.settings import Config, storable
from jaxrl.runs.logs.callbacks import Callback, Row
from jaxrl.runs.logs.member import Member
from jaxrl.runs.storage import folder

_MOST_RESTARTS = 3  # of each explorer, while no batch arrives


def buffer_url(path: Path, config: Config) -> str:
    return config.get("buffer.url") or str(path.absolute() / "buffer.db")


def explorers_for(
    path: Path, config: Config, learner: LanguageLearner
) -> tuple[LanguageLearner, list[Callback]]:
    """The learner with the run's own buffer, and the callback that starts its explorers."""
    if not isinstance(learner.buffer, SqlBuffer):
        return learner, []
    count = config.get("explorers")
    count = int(isinstance(learner.env, Rollouts)) if count is None else count
    objects = [name for name, x in config.items() if "<" in str(x) and _is_object(storable(x))]
    if count and objects:
        raise UsageError(
            f"An explorer is another process, so give {objects[0]} by name, as my.module:name."
        )
    identity = path / "buffer.json"
    owner = folder.read_json(identity, "run")["run"] if identity.exists() else secrets.token_hex(8)
    explorers = Explorers(path, count, owner)
    buffer = dataclasses.replace(learner.buffer, url=buffer_url(path, config), owner=owner)
    changes: Any = {"buffer": buffer, "while_waiting": explorers.tend}
    return dataclasses.replace(learner, **changes), [explorers]


def _is_object(value: Any) -> bool:
    return any(map(is_placeholder, value if isinstance(value, list) else [value]))


class Explorers(Callback):
    """They start when the trainer first waits. One that is killed is started again."""

    def __init__(self, path: Path, count: int, owner: str) -> None:
        self._path, self._owner, self._restarts = path, owner, 0
        self._processes: list[subprocess.Popen[bytes] | None] = [None] * count

    def start(self, member: Member, steps: int) -> None:
        folder.write_json(self._path / "buffer.json", {"run": self._owner})

    def log(self, member: Member, row: Row) -> None:
        self._restarts = 0

    def tend(self) -> None:
        for number, process in enumerate(self._processes):
            if process is None or process.poll() is not None:
                if process is not None:
                    self._note_end(process)
                self._processes[number] = self._launch()

    def _note_end(self, process: subprocess.Popen[bytes]) -> None:
        process.communicate()
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS * len(self._processes):
            raise SimulatorError(
                f"The explorers keep failing, with exit code {process.returncode}."
            )
        logger.warning("An explorer ended with code %d, and is started again.", process.returncode)

    def _launch(self) -> subprocess.Popen[bytes]:
        count = f"--of={len(self._processes)}"
        command = [sys.executable, "-m", "jaxrl", "explore", str(self._path), count, "--attached"]
        # They share the accelerator, and find the modules that this process finds.
        own = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, env=os.environ | own, start_new_session=True
        )

    def close(self) -> None:
        for process in filter(None, self._processes):
            process.kill()
            process.communicate()
