"""What may change when a run goes on in its folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxrl.errors import UsageError
from jaxrl.runs.config.fingerprint import differ, is_placeholder, name_of
from jaxrl.runs.config.options import is_sweep
from jaxrl.runs.config.resolved import RunConfig
from jaxrl.runs.config.settings import Config, show, storable
from jaxrl.runs.storage import folder
from jaxrl.runs.storage.benchmarks import refuse_benchmark
from jaxrl.runs.storage.metrics_file import salvage
from jaxrl.runs.storage.stage_folders import whole_run

# A resumed run may give these anew; left out, they keep their stored values.
_MAY_CHANGE = (
    *("eval_every", "checkpoint_every", "log_every", "keep_checkpoints", "devices"),
    *("env.action_masks", "explorers", "buffer.timeout", "buffer.url", "replies"),
)
# For each setting that names files, their checksum. That is compared, so the files may move.
_CHECKSUMS = {
    "data": "data_checksum",
    "tasks": "checksum",
    **dict.fromkeys(["env.trace", "env.cluster"], "env.jobs_checksum"),
    **dict.fromkeys(["env.nodes", "env.pods"], "env.files_checksum"),
}
_CHANGED = {
    "data_checksum": "The data set has changed since {} trained on it.",
    "env.jobs_checksum": "The jobs in the trace are not those that {} trained on.",
    "env.files_checksum": "The nodes or pods are not those that {} trained on.",
    "checksum": "The tasks are not those that {} trained on.",
}


def continuing(path: Path, config: RunConfig, resolve: Callable[..., RunConfig]) -> RunConfig:
    """The config to run with, given what the folder holds. Only `steps` may differ, by growing."""
    stored = folder.stored_config(path)
    if stored is None:
        return config
    refuse_benchmark(path, stored)
    try:
        return RunConfig(
            _continued(path, resolve([stored]), {**config}, config.asked), config.asked
        )
    except UsageError:
        if any(path.glob("checkpoints/*")) or any(salvage(path / "metrics.csv")):
            raise
    (path / "sweep.json").unlink(missing_ok=True)
    return config  # the stored request never trained, so nothing is lost


def _continued(path: Path, stored: Config, config: Config, asked: Config) -> Config:
    config = config | {k: v for k, v in stored.items() if k in _MAY_CHANGE and k not in asked}
    if "devices" not in asked and stored["devices"] not in range(jax.device_count() + 1):
        config["devices"] = stored["devices"] if stored["devices"] == "all" else None
    if config.get("num_envs") == "auto":
        config["num_envs"] = stored.get("num_envs")
    if config.get("anneal_steps", 0) is None:  # schedules keep the horizon that they began with
        grown = config.get("steps") != stored.get("steps")
        horizon = stored.get("anneal_steps") or (stored.get("steps") if grown else None)
        config["anneal_steps"] = stored["anneal_steps"] = horizon
    for name in stored | config:
        is_new_default = name.startswith("env.") and name not in stored and name not in asked
        if is_new_default or stored.get(_CHECKSUMS.get(name, "")) is not None:
            continue
        before, now = storable(stored.get(name)), storable(config.get(name))
        if name == "learner" and _is_same_function(before, now):
            continue
        is_other = name == "learner" and name_of(before) != name_of(now)
        if not (is_other or differ(before, now)) or (
            name == "init_from" and _moved_along(path, before, now)
        ):
            continue
        grows = name == "steps" and all(type(x) in (int, float) for x in (before, now))
        if name in _CHANGED:
            advice = f"Name a new folder; init_from={path} keeps the weights."
            raise UsageError(f"{_CHANGED[name].format(path)} {advice}")
        if name not in _MAY_CHANGE and not (grows and now > before):
            raise UsageError(
                f"{path} holds a run with {name}={show(before)}, not {name}={show(now)}; of the "
                "settings that shape a run, only steps may change, by growing. Name a new folder, "
                f"or continue that run as it is: jaxrl {'sweep' if is_sweep(stored) else 'train'} "
                f"{whole_run(path)}"
            )
    return config


def _is_same_function(before: str, now: str) -> bool:
    """One that was given as an object may come back by its module's name, and the reverse."""
    names = {name_of(each).rpartition(":")[2] for each in (before, now)}
    return len(names) == 1 and is_placeholder(before) != is_placeholder(now)


def _moved_along(path: Path, before: Any, now: Any) -> bool:
    """Whether two paths name the run beside this one, as a stage's do once their folder moved."""
    beside = path.resolve().parent / Path(str(before)).name
    return before is not None and now is not None and Path(str(now)) == beside
