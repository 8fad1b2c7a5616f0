"""The commands that train."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl.cli.common import Json, print_json, print_table, working
from jaxrl.core.errors import UsageError

Source = Annotated[
    str, typer.Argument(metavar="LEARNER|CONFIG", help="A learner's name, or a YAML file.")
]
Request = Annotated[
    list[str] | None, typer.Argument(metavar="[ENV] [NAME=VALUE]...", show_default=False)
]
Out = Annotated[Path | None, typer.Option(help="The run's folder; the same one again resumes.")]
TrainingSeed = Annotated[int | None, typer.Option(help="The training seed.  [default: 0]")]
EvalEvery = Annotated[int | None, typer.Option(help="Steps between evaluations.")]
CheckpointEvery = Annotated[int | None, typer.Option(help="Steps between checkpoints.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]


def split_request(words: list[str] | None, **flags: Any) -> tuple[str | None, list[str]]:
    """The env, if one is named, and the overrides, with the flags that were given among them."""
    words = list(words or [])
    env = words.pop(0) if words and "=" not in words[0] else None
    if env is not None and any(word.startswith("env=") for word in words):
        raise UsageError("env is given twice. Keep one.")
    return env, words + [f"{name}={value}" for name, value in flags.items() if value is not None]


def train(
    source: Source,
    request: Request = None,
    out: Out = None,
    seed: TrainingSeed = None,
    eval_every: EvalEvery = None,
    checkpoint_every: CheckpointEvery = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Train a learner on an env, starting from its preset.

    \b
    jaxrl train ppo CartPole-v1 learning_rate=1e-3 hidden=[64,64] env.gravity=5 --out runs/a
    jaxrl train config.yaml --out runs/a
    """
    flags = {"seed": seed, "eval_every": eval_every, "checkpoint_every": checkpoint_every}
    env, overrides = split_request(request, **flags)
    with working():
        from jaxrl.runs import Interrupted, config, resolve, training

        layers = resolve.gather(source, env, config.parse_overrides(overrides))
        try:
            folder, summary, _ = training.train(layers, out, (), not quiet)
        except Interrupted as stop:
            print(stop, file=sys.stderr)
            raise typer.Exit(128 + stop.signal_number) from None
    if json:
        print_json({"folder": str(folder)} | summary)
    else:
        names = "steps", "eval_return", "compile_seconds", "train_seconds", "device"
        shown = {"folder": folder} | {name: summary[name] for name in names}
        print_table(["", ""], (shown | summary["eval_figures"]).items())
    if summary["diverged_at"]:
        raise typer.Exit(1)
