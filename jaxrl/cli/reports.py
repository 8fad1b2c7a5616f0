"""The tables that `jaxrl sweep` ends with."""

import itertools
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
