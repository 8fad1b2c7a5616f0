"""The commands that read runs, or describe what there is."""

import re
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from jaxrl import runs
from jaxrl.cli.common import (
    Json,
    Overrides,
    Seed,
    parse,
    print_json,
    print_table,
    show_interval,
    working,
)
from jaxrl.cli.reports import print_control, print_missed_limits, show_scenarios

Best = Annotated[bool, typer.Option("--best", help="Use the best weights, not the last.")]
Member = Annotated[int | None, typer.Option(help="A sweep's member; the best by default.")]
Entries = Annotated[list[str], typer.Argument(metavar="RUN|HEURISTIC... [NAME=VALUE]...")]
Sample = Annotated[bool, typer.Option("--sample", help="Sample actions, not greedy.")]
Episodes = Annotated[int, typer.Option(min=1, max=1_000_000)]


def saved_at(folder: Path, member: int | None, best: bool, overrides: list[str] | None) -> Any:
    """A folder's kind of run, and the policy that is meant."""
    from jaxrl.runs.kinds.kind import Saved
    from jaxrl.runs.kinds.registry import kind_at

    return kind_at(folder), Saved(folder, member, best, parse(overrides))


def evaluate(
    folder: Path,
    overrides: Overrides = None,
    episodes: Episodes = 128,
    seed: Seed = 0,
    sample: Sample = False,
    best: Best = False,
    member: Member = None,
    json: Json = False,
) -> None:
    """Score a run's policy, in its env or a changed one.

    \b
    jaxrl eval runs/a env.gravity=5 --episodes 256 --json
    """
    with working():
        from jaxrl.runs.engine.scoring import report

        kind, saved = saved_at(folder, member, best, overrides)
        result = report(kind.evaluate(saved, seed, episodes, not sample))
    if json:
        print_json(result)
    else:
        print_table(["", ""], [item for item in result.items() if not isinstance(item[1], list)])


def assess(
    folder: Path,
    overrides: Overrides = None,
    episodes: Annotated[int, typer.Option(min=1, max=10_000)] = 16,
    skill: Annotated[str | None, typer.Option(help="By default the top one.")] = None,
    out: Annotated[Path | None, typer.Option(help="By default assessment/ there.")] = None,
    seed: Seed = 0,
    best: Best = False,
    json: Json = False,
) -> None:
    """Run a trained design in each scenario: control metrics, statistics by sensor, and traces.

    \b
    jaxrl assess runs/plant --skill warm_up env.noise=0.05
    """
    with working():
        options: Any = {"episodes": episodes, "seed": seed, "skill": skill, "best": best}
        result = runs.assess(folder, **parse(overrides) | options | {"out": out})
        from jaxrl.runs.findings import assessed_limits

    rows = [
        [scenario, sensor, *statistics.values()]
        for scenario, summary in result.items()
        for sensor, statistics in summary["sensors"].items()
    ]
    if json:
        print_json(result)
    else:
        print_table(["scenario", "sensor", "mean", "median", "std", "min", "max"], rows)
        print_control(result)
    print_missed_limits({"limits": assessed_limits(result)}, json)


def compare(
    entries: Entries,
    episodes: Episodes = 128,
    seed: Seed = 1,
    best: Best = False,
    json: Json = False,
) -> None:
    """Score runs and heuristics on the same episodes, and compare each with the first.

    \b
    jaxrl compare runs/a runs/b sjf env.load=0.9
    """
    names, settings = _names_and_settings(entries)
    with working():
        from jaxrl.runs.analysis.comparing import compare_with

        result = compare_with(names, episodes, seed, best, parse(settings))
    if json:
        print_json(result)
        return
    rows = []
    for figure in result["entries"][names[0]]:
        for name, figures in result["entries"].items():
            own = figures[figure]
            paired = own["difference"], show_interval(own["difference_interval"])
            shown = own["mean"], show_interval(own["interval"])
            is_first = name == names[0]
            rows.append([figure, name, *shown, "", ""] if is_first else ["", name, *shown, *paired])
    print_table(["", "", "mean", "95% interval", f"minus {names[0]}", "95% interval"], rows)
    print(f"\n{episodes:,} episodes. Scenarios: {show_scenarios(result['scenarios'])}.")


def _names_and_settings(entries: list[str]) -> tuple[list[str], list[str]]:
    settings = [word for word in entries if re.match(r"[\w.]+=", word) and not Path(word).exists()]
    return [word for word in entries if word not in settings], settings


def collect(
    entries: Entries,
    out: Annotated[Path, typer.Option(help="A new folder for the data set.")],
    episodes: Episodes = 128,
    seed: Seed = 0,
    sample: Sample = False,
    best: Best = False,
    json: Json = False,
) -> None:
    """Record episodes of each run or heuristic, as one Minari data set.

    \b
    jaxrl collect runs/a random --episodes 50 --out data/mixed-v0
    jaxrl collect sjf env=cluster/deeprm --out data/sjf-v0
    """
    names, settings = _names_and_settings(entries)
    with working():
        options: Any = {"episodes": episodes, "seed": seed, "greedy": not sample, "best": best}
        data = runs.collect(*names, **parse(settings) | options | {"out": out})
        result = {
            "folder": data.source,
            "episodes": data.episodes,
            "steps": data.steps,
            "terminated": int(data.terminated.sum()),
            "mean_return": float(data.returns.mean()),
        }
    if json:
        print_json(result)
    else:
        print_table(["", ""], result.items())


def plot(
    folders: list[Path],
    kind: Annotated[
        str, typer.Option(help="curves, heatmap, parallel, lineage or benchmark.")
    ] = "curves",
    metric: Annotated[str, typer.Option(help="A column of metrics.csv.")] = "episode_return",
    axis: Annotated[list[str] | None, typer.Option(help="A swept setting to show.")] = None,
    out: Annotated[Path | None, typer.Option(help="By default <first folder>/<kind>.png.")] = None,
    label: Annotated[list[str] | None, typer.Option(help="For each folder in turn.")] = None,
    smooth: Annotated[int, typer.Option(min=1, help="Average this many logged points.")] = 1,
) -> None:
    """Draw learning curves with bands over seeds, or a sweep's returns by setting.

    \b
    jaxrl plot runs/a runs/b --label PPO --label SAC --smooth 5
    jaxrl plot runs/s --kind heatmap
    """
    out = out or folders[0] / f"{kind}.png"
    with working():
        options: Any = {"metric": metric, "axes": axis or (), "labels": label or ()}
        runs.plot(*folders, kind=cast(Any, kind), out=out, smooth=smooth, **options)
    print(out)


def render(
    folder: Path,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="By default episode.<format> there.")] = None,
    steps: Annotated[int, typer.Option(help="The most steps to show.")] = 500,
    fps: Annotated[float, typer.Option(min=0.1, max=50, help="A GIF's speed.")] = 25,
    seed: Seed = 0,
    best: Best = False,
    member: Member = None,
) -> None:
    """Write one episode of a run's policy as a GIF, a web page for Brax, or an SVG for Pgx.

    \b
    jaxrl render runs/a --out pole.gif
    """
    with working():
        from jaxrl.runs.analysis import rendering

        kind, saved = saved_at(folder, member, best, overrides)
        _, env, policy = kind.open(saved)
        out = out or inside(folder, member) / f"episode{rendering.suffix(env)}"
        rendering.render(env, policy, out, seed=seed, steps=steps, fps=fps)
    print(out)


def inside(folder: Path, member: int | None) -> Path:
    return folder if member is None else folder / str(member)


def list_names(
    name: Annotated[
        str | None, typer.Argument(help="A learner, an env, objective=NAME, or SUITE/.")
    ] = None,
    env: Annotated[
        str | None, typer.Argument(help="After a learner: show its preset for this env.")
    ] = None,
    json: Json = False,
) -> None:
    """List the learners, objectives, agents, envs and presets, or the settings of one.

    \b
    jaxrl list ppo
    jaxrl list ppo CartPole-v1
    jaxrl list cluster/deeprm
    jaxrl list jumanji/
    """
    with working():
        from jaxrl.runs.catalogue import catalogue, defaults
        from jaxrl.runs.config.settings import show

        are_names = name is None or name.endswith("/")
        found: dict[str, Any] = catalogue(name) if are_names else defaults(str(name), env)
    if json:
        print_json(found)
    elif are_names:
        for kind, names in found.items():
            print(f"{kind}:", *(f"  {entry}" for entry in names), sep="\n")
    else:
        print_table(["setting", "default"], [(key, show(value)) for key, value in found.items()])
