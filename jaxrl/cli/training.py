"""The commands that train."""

import contextlib
import enum
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl import runs
from jaxrl.cli.common import Json, parse, print_json, working
from jaxrl.cli.joining import join
from jaxrl.cli.reports import print_benchmark, print_missed_limits, print_ranking, print_run
from jaxrl.errors import UsageError

_IN_PLACE_OF = {
    "--resume": "The same command with the same --out resumes, as does `jaxrl train FOLDER`.",
    **dict.fromkeys(["--seeds", "--trials", "--search"], "It belongs to `jaxrl sweep`."),
}


class Tracker(enum.StrEnum):
    wandb = "wandb"
    mlflow = "mlflow"


Source = Annotated[
    str,
    typer.Argument(
        metavar="LEARNER|CONFIG",
        help="A learner's name, my.module:algo, a YAML file, my.module:design, or a run to resume.",
    ),
]
Request = Annotated[
    list[str] | None, typer.Argument(metavar="[ENV] [NAME=VALUE]...", show_default=False)
]
Out = Annotated[Path | None, typer.Option(help="The folder; the same one again resumes.")]
TrainingSeed = Annotated[int | None, typer.Option(help="The (first) training seed; 0 by default.")]
EvalEvery = Annotated[int | None, typer.Option(help="Steps between evaluations.")]
CheckpointEvery = Annotated[int | None, typer.Option(help="Steps between checkpoints.")]
Devices = Annotated[str | None, typer.Option(help="How many devices to use, or all.")]
Log = Annotated[list[Tracker] | None, typer.Option(help="Log to this tracker too.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
Distributed = Annotated[
    bool, typer.Option("--distributed", help="Join the other processes of a Slurm or TPU job.")
]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Join by hand: process 0's address.")
]
Processes = Annotated[int | None, typer.Option(min=1, help="With --coordinator: how many.")]
ProcessId = Annotated[int | None, typer.Option(min=0, help="With --coordinator: which this is.")]


def _split_request(words: list[str] | None, **flags: Any) -> tuple[str | None, list[str]]:
    """The env, if one is named, and the overrides, with the flags that were given among them."""
    words = list(words or [])
    if unknown := [word.partition("=")[0] for word in words if word.startswith("--")]:
        setting = unknown[0].lstrip("-").replace("-", "_")
        usual = f"--help lists them. If it is a setting, write {setting}=VALUE."
        raise UsageError(f"There is no option {unknown[0]}. {_IN_PLACE_OF.get(unknown[0], usual)}")
    env = words.pop(0) if words and "=" not in words[0] else None
    if env is not None and any(word.startswith("env=") for word in words):
        raise UsageError("env is given twice. Keep one.")
    return env, words + [f"{name}={value}" for name, value in flags.items() if value is not None]


@contextlib.contextmanager
def _training(trackers: list[Tracker] | None, *joining: Any) -> Iterator[list[Any]]:
    """Set up, and give the callbacks. After Ctrl-C or SIGTERM, exit as the signal would."""
    with working():
        join(*joining)
        known = {Tracker.wandb: runs.WandbLog, Tracker.mlflow: runs.MlflowLog}
        try:
            yield [known[tracker]() for tracker in set(trackers or ())]
        except runs.Interrupted as stop:
            print(stop, file=sys.stderr)
            raise typer.Exit(128 + stop.signal_number) from None


def _is_first_process() -> bool:
    from jaxrl.runs.storage.processes import is_first

    return is_first()


def train(
    source: Source,
    request: Request = None,
    out: Out = None,
    seed: TrainingSeed = None,
    eval_every: EvalEvery = None,
    checkpoint_every: CheckpointEvery = None,
    devices: Devices = None,
    log: Log = None,
    quiet: Quiet = False,
    json: Json = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train a learner on an env, starting from its preset.

    \b
    jaxrl train ppo CartPole-v1 learning_rate=1e-3 hidden=[64,64] env.gravity=5 --out runs/a
    jaxrl train my.module:algo CartPole-v1 weight=0.1
    jaxrl train config.yaml --out runs/a
    jaxrl train my_plant:design --out runs/plant
    """
    cadence = {"eval_every": eval_every, "checkpoint_every": checkpoint_every}
    env, overrides = _split_request(request, seed=seed, devices=devices, **cadence)
    with _training(log, distributed, coordinator, processes, process_id) as callbacks:
        from jaxrl.runs import requests, training

        home, layers = requests.home(source, out), requests.gather(source, env, parse(overrides))
        folder, summary, _ = training.train(layers, home, callbacks, not quiet)
    if json and _is_first_process():
        print_json({"folder": str(folder)} | summary)
    elif _is_first_process():
        print_run(folder, summary)
    if _is_first_process():
        print_missed_limits(summary, json)
    if summary["diverged_at"]:
        raise typer.Exit(1)


def sweep(
    source: Source,
    request: Request = None,
    out: Out = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds for each trial; 1 by default.")] = None,
    trials: Annotated[int | None, typer.Option(help="How many trials a search makes.")] = None,
    search: Annotated[str | None, typer.Option(help="grid, random, optuna or pbt.")] = None,
    seed: TrainingSeed = None,
    eval_every: EvalEvery = None,
    checkpoint_every: CheckpointEvery = None,
    devices: Devices = None,
    log: Log = None,
    quiet: Quiet = False,
    json: Json = False,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train many settings and seeds at once, and rank them; or compare learners over envs.

    \b
    jaxrl sweep ppo CartPole-v1 learning_rate=1e-4,1e-3 env.gravity=5,20 --seeds 4 --out runs/s
    jaxrl sweep ppo CartPole-v1 'learning_rate=log(1e-4,1e-2)' --trials 24 --search optuna
    jaxrl sweep ppo CartPole-v1 'learning_rate=log(1e-4,1e-2)' --trials 16 --search pbt
    jaxrl sweep ppo,dqn CartPole-v1,Acrobot-v1 --seeds 5 --out runs/b
    """
    flags = {"seeds": seeds, "trials": trials, "search": search, "seed": seed, "devices": devices}
    cadence = {"eval_every": eval_every, "checkpoint_every": checkpoint_every}
    env, overrides = _split_request(request, **flags, **cadence)
    with _training(log, distributed, coordinator, processes, process_id) as callbacks:
        from jaxrl.runs import requests
        from jaxrl.runs.sweeps import starting
        from jaxrl.runs.sweeps.search import parse_sweep

        home = requests.home(source, out)
        layers = requests.gather(source, env, parse_sweep(overrides))
        folder, summary = starting.run_request(layers, home, callbacks, not quiet)
    if json and _is_first_process():
        print_json({"folder": str(folder)} | summary)
    elif _is_first_process():
        (print_ranking if "ranking" in summary else print_benchmark)(folder, summary)
    if _is_first_process():
        print_missed_limits(summary, json)
    if "members" in summary and all(member["diverged_at"] for member in summary["members"]):
        raise typer.Exit(1)
