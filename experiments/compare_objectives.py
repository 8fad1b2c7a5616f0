"""Rank GRPO and its relatives on one task, with the same network, steps and seeds for each.

The score is the mean return during training, so it rewards learning early as well as ending high.
"""

import argparse
import json
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from rich.console import Console
from rich.table import Table

import jaxrl
from jaxrl.objectives import Objective, recipes

# No KL term, which only some have by default. One round keeps DAPO's steps equal to the others'.
OBJECTIVES = {
    "GRPO": recipes.grpo(kl_weight=None),
    "DAPO": recipes.dapo(rounds=1),
    "Dr. GRPO": recipes.dr_grpo(),
    "GSPO": recipes.gspo(kl_weight=None),
    "CISPO": recipes.cispo(kl_weight=None),
    "SAPO": recipes.sapo(kl_weight=None),
    "RLOO": recipes.rloo(kl_weight=None),
    "REINFORCE++": recipes.reinforce_plus_plus(kl_weight=None),
    "OPMD": recipes.opmd(kl_weight=None),
}


def train(env: jaxrl.Env, objective: Objective, steps: int, seeds: int) -> dict[str, np.ndarray]:
    """For each seed, the `steps` and returns of its `curve`, and its `final` greedy return."""
    learner = jaxrl.grpo(env, objective=objective, steps=steps, num_epochs=2, anneal_to=0.1)

    def one_seed(seed: jax.Array) -> dict[str, jax.Array]:
        state, metrics = learner.train(jax.random.key(seed))
        final = jaxrl.evaluate(env, learner.policy(state), jax.random.key(2024)).returns.mean()
        return {"steps": metrics["steps"], "curve": metrics["episode_return"], "final": final}

    return jax.device_get(jax.jit(jax.vmap(one_seed))(np.arange(seeds)))


def summarize(name: str, result: dict[str, np.ndarray]) -> dict[str, float | str]:
    scores = result["curve"].mean(1)
    return {
        "objective": name,
        "score": float(scores.mean()),
        "standard_error": float(scores.std(ddof=1) / np.sqrt(len(scores))),
        "final_median": float(np.median(result["final"])),
        "final_worst": float(result["final"].min()),
    }


def plot(
    results: dict[str, dict[str, np.ndarray]], ranking: list[dict], title: str, path: Path
) -> None:
    figure, (curves, scores) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for place, row in enumerate(ranking):
        result, colour = results[row["objective"]], f"C{place}"
        curves.plot(result["steps"][0], result["curve"].mean(0), color=colour)
        scores.errorbar(
            row["score"], row["objective"], xerr=row["standard_error"], fmt="o", color=colour
        )
    curves.set(xlabel="steps", ylabel="return in training, mean of seeds")
    scores.set(xlabel="mean over training ± standard error")
    scores.invert_yaxis()
    figure.suptitle(title)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/compare_objectives"))
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--steps", type=int, default=800_000)
    parser.add_argument("--seeds", type=int, default=10, help="at least 2")
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    if args.seeds < 2:
        parser.error("--seeds must be at least 2, to give an error bar")

    steps, seeds = (32_000, 2) if args.quick else (args.steps, args.seeds)
    chosen = list(OBJECTIVES)[:2] if args.quick else OBJECTIVES
    env = jaxrl.make(args.env)
    results = {name: train(env, OBJECTIVES[name], steps, seeds) for name in chosen}
    ranking = sorted((summarize(*item) for item in results.items()), key=lambda row: -row["score"])

    args.out.mkdir(parents=True, exist_ok=True)
    summary = {"env": args.env, "steps": steps, "seeds": seeds, "ranking": ranking}
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2))
    title = f"{args.env}, {seeds} seeds"
    plot(results, ranking, title, args.out / "objectives.png")
    table = Table("Objective", "In training", "Final, median", "Final, worst", title=title)
    for row in ranking:
        score = f"{row['score']:.1f} ± {row['standard_error']:.1f}"
        table.add_row(
            row["objective"], score, f"{row['final_median']:.1f}", f"{row['final_worst']:.1f}"
        )
    Console().print(table)
    print(f"The plot is {args.out / 'objectives.png'}.")


if __name__ == "__main__":
    main()
