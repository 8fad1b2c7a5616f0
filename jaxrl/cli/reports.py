"""The tables that training and assessing end with."""

import itertools
import math
import sys
from pathlib import Path
from typing import Any

from jaxrl.cli.common import format_cell, print_table, show_interval

_RANKS_SHOWN = 20


def print_ranking(folder: Path, summary: dict[str, Any]) -> None:
    from jaxrl.runs.config.settings import show

    ranking = summary["ranking"]
    columns = "rank", *ranking[0]["settings"], "return (IQM)", "95% interval", "diverged", "best"
    rows = [
        [
            *(place, *map(show, trial["settings"].values())),
            *(trial["iqm"], show_interval(trial["interval"]), trial["diverged"]),
            folder / str(trial["best_member"]),
        ]
        for place, trial in enumerate(ranking[:_RANKS_SHOWN], 1)
    ]
    print_table(columns, rows)
    if len(ranking) > _RANKS_SHOWN:
        print(f"{folder / 'summary.json'} ranks all {len(ranking):,} trials.")


def print_benchmark(folder: Path, summary: dict[str, Any]) -> None:
    from jaxrl.runs.statistics import interquartile_mean

    def shown(estimate: dict[str, Any]) -> str:
        return f"{format_cell(estimate['value'])} ({show_interval(estimate['interval'])})"

    learners, returns = summary["learners"], summary["returns"]
    by_env = [
        [env, *ends, *(float(interquartile_mean(returns[x][env])) for x in learners)]
        for env, ends in summary["scale"].items()
    ]
    print_table(["return (IQM)", "scores 0", "scores 1", *learners], by_env)
    print()
    scores = [
        [x, *map(shown, summary["aggregates"][x].values()), summary["diverged"][x]]
        for x in learners
    ]
    print_table(["score (95%)", "IQM", "median", "mean", "optimality gap", "diverged"], scores)
    if pairs := list(itertools.combinations(learners, 2)):
        print()
        chances = [[f"{a} > {b}", shown(summary["improvement"][a][b])] for a, b in pairs]
        print_table(["improvement", "probability (95%)"], chances)
    print(f"\n{folder} has summary.json, curves.png and benchmark.png.")


def print_run(folder: Path, summary: dict[str, Any]) -> None:
    from jaxrl.runs.config.settings import flatten

    names = "steps", "eval_return", "compile_seconds", "train_seconds", "device"
    shown = {"folder": folder} | {name: summary[name] for name in names}
    if summary.get("eval_scenarios") or summary.get("scenarios"):
        shown["eval_scenarios"] = show_scenarios(summary["eval_scenarios"])
    tuned = flatten({"tuned": summary.get("tuned", {})})
    print_table(["", ""], [*shown.items(), *summary["eval_figures"].items(), *tuned.items()])
    print_control(summary.get("scenarios", {}))


def show_scenarios(names: list[str]) -> str:
    return ", ".join(names) or "none (the env's own settings)"


def print_control(by_scenario: dict[str, Any]) -> None:
    """A design's control metrics."""
    tracking, actions, limits = [], [], []
    for scenario, own in by_scenario.items():
        for sensor, x in own["tracking"].items():
            time = (
                f"{format_cell(x['settling_time'])} {own['time_unit']}" if x["settled"] else "never"
            )
            share = (
                "" if math.isnan(x["overshoot_percent"]) else f" ({x['overshoot_percent']:.1f}%)"
            )
            overshoot = format_cell(x["overshoot"]) + share
            tracking.append(
                [scenario, sensor, overshoot, time, f"{x['settled']:.0%}", x["integrated_error"]]
            )
        actions += [[scenario, own["mean_return"], *item] for item in own["travel"].items()]
        limits += [
            [scenario, sensor, f"{x['episodes']} of {own['episodes']}", x["steps"]]
            for sensor, x in own["violations"].items()
        ]
    for columns, rows in (
        (["sensor", "overshoot", "settling time", "settled", "integrated error"], tracking),
        (["return", "actuator", "travel"], actions),
        (["limit on", "episodes beyond", "steps beyond"], limits),
    ):
        if rows:
            print()
            print_table(["scenario", *columns], rows)


def print_missed_limits(summary: dict[str, Any], json: bool) -> None:
    """As the last line, where it cannot be overlooked."""
    from jaxrl.runs.findings import missed_limits

    if missed := missed_limits(summary):
        print(
            *([] if json else [""]),
            format_cell(missed),
            sep="\n",
            file=sys.stderr if json else None,
        )
