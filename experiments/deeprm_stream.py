"""Train a scheduler with `es` on an endless stream, and compare it with Tetris tuned for it."""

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
from jaxrl.envs.cluster import heuristics, tetris

# On episodes much shorter than this, starving long jobs pays.
TRAINING = {"rollout_length": 4000, "num_envs": 64, "learning_rate": 0.03, "eval_episodes": 8}
ITERATIONS = 250
# Congestion is rare at the load itself, so a policy trained there drops jobs when it comes.
EXTRA_LOAD = 0.05
TETRIS_WEIGHTS = (0.001, 0.002, 0.003, 0.004, 0.005, 0.007, 0.01, 0.02)


def print_table(results: dict[str, dict[str, float]], title: str) -> None:
    table = Table("Scheduler", "Slowdown", "Wait, ticks", "Dropped per stream", title=title)
    for name, x in results.items():
        slowdown = f"{x['slowdown']:.2f} ± {x['standard_error']:.2f}"
        table.add_row(name, slowdown, f"{x['wait']:.1f}", f"{x['dropped']:.2f}")
    Console().print(table)


def plot(results: dict[str, dict[str, float]], title: str, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    bars = axes.barh(list(results), [x["slowdown"] for x in results.values()], log=True)
    labels = [f"{x['slowdown']:.2f}, {x['dropped']:.0f} dropped" for x in results.values()]
    axes.bar_label(bars, labels, padding=3)
    axes.set(title=title, xlabel="mean slowdown (lower is better)")
    axes.set_xlim(1, 30 * axes.get_xlim()[1])
    axes.invert_yaxis()
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/deeprm_stream"))
    parser.add_argument("--load", type=float, default=0.6)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    iterations, seeds, steps = (1, 1, 500) if args.quick else (ITERATIONS, args.seeds, 66_000)

    env = jaxrl.make(
        "cluster/deeprm", load=args.load, ticks=None, drop_penalty=50, book_ahead=False
    )

    def measure(policy: Any, key: int) -> dict[str, float]:
        figures = jaxrl.evaluate(env, policy, jax.random.key(key), 32, steps=steps).figures
        error = float(figures["slowdown"].std()) / 32**0.5
        return {name: float(x.mean()) for name, x in figures.items()} | {"standard_error": error}

    budget = iterations * TRAINING["num_envs"] * TRAINING["rollout_length"]
    busier = env.replace(load=args.load + EXTRA_LOAD)
    policies: dict[str, Any] = {}
    for seed in range(seeds):
        run = jaxrl.run("es", busier, seed=seed, out=args.out / str(seed), steps=budget, **TRAINING)
        policies[f"es, seed {seed}"] = run.policy
    weight = min(TETRIS_WEIGHTS, key=lambda w: measure(tetris(env, w), key=1)["slowdown"])
    policies[f"tetris, weight {weight}"] = tetris(env, weight)
    policies |= {name: heuristics(env)[name] for name in ("sjf", "packer")}

    results = {name: measure(policy, key=2016) for name, policy in policies.items()}
    title = f"32 unseen streams of {steps:,} steps, load {args.load}"
    (args.out / "summary.json").write_text(json.dumps(results, indent=2))
    plot(results, title, args.out / "slowdown.png")
    print_table(results, title)
    slowdowns = [x["slowdown"] for x in results.values()]
    gain = np.median(slowdowns[:seeds]) / slowdowns[seeds] - 1
    print(f"The median of es is {gain:+.1%} against Tetris. The files are in {args.out}.")


if __name__ == "__main__":
    main()
