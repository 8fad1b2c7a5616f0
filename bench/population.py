"""Population-based training beside random search: the same trials, seeds and steps for both.

Each repetition draws its own trials. The member that a search ranks first is then scored on
episodes that chose nothing.
"""

import argparse
import tempfile

import jax
import numpy as np

import jaxrl
from jaxrl.runs import statistics

OVER = {
    "learning_rate": "log(1e-4, 3e-2)",
    "gamma": "uniform(0.8, 0.999)",
    "entropy_weight": "log(1e-4, 1e-1)",
}
SHARED = {"trials": 8, "steps": 150_000, "hidden": [32, 32], "eval_episodes": 32}


def best_return(search: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        where = {"out": f"{folder}/sweep", "progress": False}
        sweep = jaxrl.sweep("ppo", "Pendulum-v1", OVER, search=search, seed=seed, **where, **SHARED)
        scores = jaxrl.evaluate(jaxrl.make("Pendulum-v1"), sweep.policy(), jax.random.key(1), 256)
    return float(scores.returns.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        seeds = range(args.first_seed, args.first_seed + args.repeats)
        pairs = np.array([[best_return(x, seed) for x in ("pbt", "random")] for seed in seeds])
    rows = {"`pbt`": pairs[:, 0], "`random`": pairs[:, 1], "Difference": pairs[:, 0] - pairs[:, 1]}
    print("| Search | Median | 95% interval |\n|---|---|---|")
    for name, returns in rows.items():
        low, high = statistics.bootstrap_interval(returns, lambda x: np.median(x, axis=-1))
        print(f"| {name} | {np.median(returns):.0f} | {low:.0f} to {high:.0f} |")
    print(f"pbt is ahead in {(rows['Difference'] > 0).sum()} of {args.repeats} repetitions.")


if __name__ == "__main__":
    main()
