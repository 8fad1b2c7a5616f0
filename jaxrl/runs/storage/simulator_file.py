"""`simulator.json`: the interface of a run's outside simulator, so that its policy opens alone."""

import contextlib
from pathlib import Path

from jaxrl.core import Env
from jaxrl.core.stepping.simulator import simulator_of
from jaxrl.envs.simulators import description
from jaxrl.errors import logger
from jaxrl.runs.storage import folder, processes
from jaxrl.runs.storage.stage_folders import last_stage

_NAME = "simulator.json"


def write(path: Path, env: Env, *, replace: bool = True) -> None:
    simulator = simulator_of(env)
    if simulator and processes.is_first() and (replace or not (path / _NAME).exists()):
        folder.write_json(path / _NAME, description.to_store(simulator))


def standing_in(path: Path) -> contextlib.AbstractContextManager[None]:
    """Within this, the run's simulator is not reached, if its interface was stored."""
    stored = None
    for file in [x / _NAME for x in (path, last_stage(path)) if (x / _NAME).is_file()][:1]:
        try:
            stored = description.from_stored(folder.read_json(file), str(file))
        except (KeyError, TypeError, ValueError) as error:
            logger.warning("%s cannot be used, so the simulator itself is asked: %s", file, error)
    return description.standing_in(stored)
