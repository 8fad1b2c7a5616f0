"""The commands that read runs, or describe what there is."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl.cli.common import Json, Overrides, Seed, print_json, print_table, working

Best = Annotated[bool, typer.Option("--best", help="Use the best weights, not the last.")]
Episodes = Annotated[int, typer.Option(min=1, max=1_000_000)]


def evaluate(
    folder: Path,
    overrides: Overrides = None,
    episodes: Episodes = 128,
    seed: Seed = 0,
    sample: Annotated[bool, typer.Option("--sample", help="Sample actions, not greedy.")] = False,
    best: Best = False,
    json: Json = False,
) -> None:
    """Score a run's policy on fresh episodes. Overrides such as env.gravity=5 change the env."""
    with working():
        from jaxrl.runs import config, loading, scoring

        loaded = loading.open_run(
            folder, best=best, overrides=config.parse_overrides(overrides or [])
        )
        result = scoring.report(scoring.score(*loaded, seed, episodes, greedy=not sample))
    if json:
        print_json(result)
    else:
        print_table(["", ""], [item for item in result.items() if not isinstance(item[1], list)])


def list_names(
    name: Annotated[
        str | None, typer.Argument(help="A learner or an env, to list its settings.")
    ] = None,
    json: Json = False,
) -> None:
    """List the learners, agents, envs and presets, or the settings of one learner or env."""
    with working():
        from jaxrl.runs import resolve
        from jaxrl.runs.member import show

        found: dict[str, Any] = resolve.catalogue() if name is None else resolve.defaults(name)
    if json:
        print_json(found)
    elif name is None:
        for kind, names in found.items():
            print(f"{kind}:", *(f"  {entry}" for entry in names), sep="\n")
    else:
        print_table(["setting", "default"], [(key, show(value)) for key, value in found.items()])
