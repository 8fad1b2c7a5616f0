"""DeepRM's load curve: a scheduler trained with `es` at each load, beside five heuristics."""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from rich.console import Console
from rich.table import Table

import jaxrl
from jaxrl.envs.cluster import heuristics

Results = dict[float, dict[str, dict[str, float]]]  # by load, scheduler and figure


def measure(env: jaxrl.Env, policies: list[Any], job_sets: int) -> dict[str, float]:
    """Medians over the policies. One key gives them all the same job sets."""
    each = [jaxrl.evaluate(env, p, jax.random.key(2016), job_sets).figures for p in policies]
    means = {name: [float(figures[name].mean()) for figures in each] for name in each[0]}
    extremes = {"best": min(means["slowdown"]), "worst": max(means["slowdown"])}
    return {name: float(np.median(values)) for name, values in means.items()} | extremes


def print_table(results: Results, job_sets: int) -> None:
    title = f"Mean slowdown (mean wait in ticks) over {job_sets:,} unseen job sets"
    table = Table("Scheduler", *(f"Load {load}" for load in results), title=title)
    for name in next(iter(results.values())):
        row = [by_name[name] for by_name in results.values()]
        table.add_row(name, *(f"{x['slowdown']:.2f} ({x['wait']:.0f})" for x in row))
    Console().print(table)
    left = max(row["es"]["dropped"] + row["es"]["unfinished"] for row in results.values())
    print(f"es dropped or left unfinished at most {left:.2f} jobs per set.")


def plot(results: Results, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    for name in next(iter(results.values())):
        slowdowns = [row[name]["slowdown"] for row in results.values()]
        axes.plot(list(results), slowdowns, "o-" if name == "es" else ".--", label=name)
    axes.set(xlabel="load", ylabel="mean slowdown (lower is better)", ylim=(1, None))
    axes.set_title("cluster/deeprm, 50 ticks, 10 units of each resource")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/deeprm_load"))
    parser.add_argument("--loads", type=float, nargs="+", default=[0.3, 0.7, 1.1, 1.5])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()

    budget, job_sets = ({"steps": 1, "seeds": 1}, 16) if args.quick else ({}, 2048)
    over, budget = {"env.load": args.loads}, {"seeds": args.seeds} | budget
    sweep = jaxrl.sweep("es", "cluster/deeprm", over, out=args.out / "sweep", **budget)

    results = {}
    for load in args.loads:
        env = jaxrl.make("cluster/deeprm", load=load)
        members = enumerate(sweep.summary["members"])
        learned = [sweep.policy(n) for n, one in members if one["settings"]["env.load"] == load]
        entries = {"es": learned} | {name: [agent] for name, agent in heuristics(env).items()}
        results[load] = {name: measure(env, each, job_sets) for name, each in entries.items()}

    (args.out / "summary.json").write_text(json.dumps(results, indent=2))
    plot(results, args.out / "slowdown.png")
    print_table(results, job_sets)
    print(f"The runs, the summary and the plot are in {args.out}.")


if __name__ == "__main__":
    main()
