"""Start or continue one run."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrl.core.env import Env
from jaxrl.core.errors import UsageError
from jaxrl.core.policy import Policy
from jaxrl.runs import build, folder, loading
from jaxrl.runs.callbacks import Callback, CsvLog, TensorBoardLog
from jaxrl.runs.checkpoints import Checkpoints
from jaxrl.runs.config import Config, storable, to_yaml
from jaxrl.runs.loop import Host, Loop
from jaxrl.runs.member import Member, show
from jaxrl.runs.program import Program
from jaxrl.runs.progress_bar import ProgressBar
from jaxrl.runs.resolve import gather, resolve, with_env_defaults

PathLike = str | os.PathLike[str]
# These change no weight, so a resumed run may give them anew; left out, they keep their values.
_CADENCE = ("eval_every", "checkpoint_every", "log_every", "keep_checkpoints")


class Run(NamedTuple):
    """A finished run: where it is, its `summary.json`, and its last policy."""

    folder: Path
    summary: dict[str, Any]
    policy: Policy


def run(
    learner: PathLike,
    env: str | Mapping[str, Any] | Env | None = None,
    *,
    out: PathLike | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> Run:
    """`jaxrl train` from Python: train from the preset, with logs and checkpoints in a folder.

    Args:
        learner: a name such as `"ppo"`, or the path of a YAML config.
        env: a name, a dict such as `{"name": "CartPole-v1", "gravity": 5}`, or an `Env`.
        out: the folder; by default a new one under `runs/`. If it holds this run already, the run
            continues from its last checkpoint.
        callbacks: further places for the logs.
        progress: show a progress bar on standard error.
        **settings: the learner's, and a run's own such as `seed`; see docs/runs.md.
    """
    return train(gather(learner, env, settings), out, callbacks, progress)


def train(
    layers: list[Config], out: PathLike | None, callbacks: Sequence[Callback], progress: bool
) -> Run:
    config = resolve(layers)
    env = build.make_env(config)
    config = with_env_defaults(config, env)
    with folder.claimed(out, config) as path:
        config = continuing(path, config, layers)
        member = Member(0, config, env)
        program, checkpoints = Program([member]), Checkpoints(path / "checkpoints")
        prepare = loading.initial_weights(program, checkpoints)
        steps = program.learner.iterations * program.learner.steps_per_iteration
        with hosting(path, config, callbacks, steps if progress else None) as host:
            loop = Loop(program, [member], checkpoints, host)
            (result,) = loop.run(prepare)
        summary = write_summary(path, result | loop.seconds)
    variables = program.fetch(loop.progress.state.networks["actor"].variables)
    return Run(path, summary, Policy(program.learner.actor, jax.device_put(variables)))


def continuing(path: Path, config: Config, layers: list[Config]) -> Config:
    """The config to run with, given what the folder holds. Only `steps` may differ, by growing."""
    stored = folder.stored_config(path)
    if stored is None:
        return config
    stored = resolve([stored])
    asked = {name for layer in layers for name in layer}
    config = config | {name: stored[name] for name in _CADENCE if name not in asked}
    if config.get("anneal_steps", 0) is None:
        grown = config["steps"] != stored["steps"]
        config["anneal_steps"] = stored.get("anneal_steps") or (stored["steps"] if grown else None)
    expected = stored | {"anneal_steps": stored.get("anneal_steps") or stored["steps"]}
    given = config | {"anneal_steps": config.get("anneal_steps") or config["steps"]}
    if "anneal_steps" not in config:
        given["anneal_steps"] = expected["anneal_steps"]
    for name in expected | given:
        before, now = (storable(side.get(name)) for side in (expected, given))
        if before != now and name not in _CADENCE and not (name == "steps" and now > before):
            raise UsageError(
                f"{path} holds a run with {name}={show(before)}, not {name}={show(now)}; only "
                f"steps may change, by growing. Name a new folder, or continue that run with its "
                f"own config, {path / 'config.yaml'}."
            )
    return config


@contextlib.contextmanager
def hosting(
    path: Path, config: Config, callbacks: Sequence[Callback], bar_steps: int | None
) -> Iterator[Host]:
    """Store the config, and open the logs and, given its length, the progress bar."""
    folder.replace_file(path / "config.yaml", to_yaml(config))
    (path / "summary.json").unlink(missing_ok=True)
    host = Host([CsvLog(path / "metrics.csv"), TensorBoardLog(path / "tensorboard"), *callbacks])
    with contextlib.ExitStack() as stack:
        if bar_steps is not None:
            bar = stack.enter_context(ProgressBar(folder.title(config), bar_steps))
            host.callbacks, host.show_speed = [*host.callbacks, bar], bar.show
        stack.enter_context(host.deferring_signals())
        yield host


def write_summary(path: Path, results: dict[str, Any]) -> dict[str, Any]:
    summary = results | {"device": jax.devices()[0].device_kind}
    folder.replace_file(path / "summary.json", folder.to_json(summary) + "\n")
    return summary
