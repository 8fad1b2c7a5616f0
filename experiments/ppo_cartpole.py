"""Train PPO on CartPole for several seeds at once, as one vmapped program."""

import argparse
import json
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/ppo_cartpole"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()

    env = jaxrl.make("CartPole-v1")
    learner = jaxrl.ppo(env, steps=8_192 if args.quick else 200_000, anneal_to=0.1)

    def experiment(key: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        train_key, eval_key = jax.random.split(key)
        state, metrics = learner.train(train_key)
        return metrics, jaxrl.evaluate(env, learner.policy(state), eval_key).returns.mean()

    keys = jax.random.split(jax.random.key(0), args.seeds)
    metrics, returns = jax.device_get(jax.jit(jax.vmap(experiment))(keys))

    args.out.mkdir(parents=True, exist_ok=True)
    summary = {"eval_return": float(np.median(returns)), "by_seed": returns.tolist()}
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2))
    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    for steps, curve in zip(metrics["steps"], metrics["episode_return"], strict=True):
        ended = ~np.isnan(curve)  # a row in which no episode ended has no return
        axes.plot(steps[ended], curve[ended], linewidth=1)
    axes.set(xlabel="steps", ylabel="return in training", title="PPO on CartPole-v1, by seed")
    figure.savefig(args.out / "returns.png", dpi=150)
    print(f"Median greedy return {summary['eval_return']:.1f}. Results are in {args.out}.")


if __name__ == "__main__":
    main()
