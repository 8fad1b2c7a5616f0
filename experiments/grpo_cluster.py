"""Train a cluster scheduler with GRPO, and compare it with five heuristics on unseen job sets."""

import argparse
import json
from pathlib import Path

import jax
import matplotlib.pyplot as plt
from rich.console import Console
from rich.table import Table

import jaxrl
from jaxrl.envs.cluster import heuristics


class Curve(jaxrl.runs.Callback):
    """Collects the slowdown of the training episodes."""

    def __init__(self) -> None:
        self.points: dict[float, float] = {}

    def log(self, member: jaxrl.runs.Member, row: dict[str, float]) -> None:
        self.points[row["steps"]] = row["slowdown"]


def print_table(results: dict[str, dict[str, float]], job_sets: int) -> None:
    table = Table("Scheduler", title=f"Means over {job_sets:,} unseen job sets, load 0.7")
    for heading in ("Slowdown", "Against SJF", "Wait, ticks", "Jobs left"):
        table.add_column(heading, justify="right")
    for name, result in sorted(results.items(), key=lambda item: item[1]["slowdown"]):
        table.add_row(
            name,
            f"{result['slowdown']:.2f} ± {result['standard_error']:.2f}",
            f"{result['slowdown'] / results['sjf']['slowdown'] - 1:+.0%}",
            f"{result['wait']:.1f}",
            f"{result['dropped'] + result['unfinished']:.2f}",
            style="bold" if name == "grpo" else None,
        )
    Console().print(table)


def plot(curve: dict[float, float], results: dict[str, dict[str, float]], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    axes.plot(*zip(*curve.items(), strict=True), color="C0", alpha=0.5, label="grpo, in training")
    for index, (name, result) in enumerate(results.items()):
        style = {"color": f"C{index}", "linestyle": "-" if name == "grpo" else "--"}
        axes.axhline(result["slowdown"], label=f"{name}: {result['slowdown']:.2f}", **style)
    axes.set(xlabel="steps", ylabel="mean slowdown (lower is better)", ylim=(1, None))
    axes.set_title("GRPO on cluster/deeprm, load 0.7")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/grpo_cluster"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()

    env, curve = jaxrl.make("cluster/deeprm", load=0.7), Curve()
    budget = {"steps": 16_384} if args.quick else {}
    run = jaxrl.run("grpo", env, seed=args.seed, callbacks=[curve], **budget)

    # One key gives every scheduler the same job sets.
    job_sets, key = 16 if args.quick else 1024, jax.random.key(2016)
    results = {}
    for name, policy in {"grpo": run.policy, **heuristics(env)}.items():
        figures = jaxrl.evaluate(env, policy, key, episodes=job_sets).figures
        results[name] = {figure: float(values.mean()) for figure, values in figures.items()}
        results[name]["standard_error"] = float(figures["slowdown"].std()) / job_sets**0.5

    args.out.mkdir(parents=True, exist_ok=True)
    summary = run.summary | {"run": str(run.folder), "schedulers": results}
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2))
    plot(curve.points, results, args.out / "slowdown.png")
    print_table(results, job_sets)
    print(f"Trained for {run.summary['train_seconds']:.0f} s. The run is in {run.folder}.")
    print(f"The plot is {args.out / 'slowdown.png'}.")


if __name__ == "__main__":
    main()
