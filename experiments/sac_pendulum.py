"""Train SAC on Pendulum with a loss term of your own, and see what its weight trades away."""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxrl
from jaxrl import objectives as obj

WEIGHTS = (0.0, 1.0, 10.0)


@obj.term("actor")
def effort(batch: obj.Batch, nets: obj.Networks, key: jax.Array) -> jax.Array:
    """The squared torque of the greedy action."""
    dist = nets["actor"](batch)["dist"]
    return jnp.square(dist.to_action(dist.mode())).sum(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/sac_pendulum"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()

    env = jaxrl.make("Pendulum-v1")
    critic = obj.soft_bootstrap(), obj.n_step_returns(), obj.q_loss()
    soft = obj.chain(*critic, obj.soft_actor_loss(), obj.temperature_loss())
    settings = {"steps": 1_200 if args.quick else 20_000, "batch_size": 128, "gamma": 0.98}

    @jax.jit  # the weight is traced, so this compiles once
    def experiment(weight: float) -> tuple[dict[str, jax.Array], jax.Array]:
        train_key, eval_key = jax.random.split(jax.random.key(args.seed))
        objective = obj.chain(soft, effort.replace(weight=weight))
        learner = jaxrl.sac(env, objective=objective, **settings)
        state, metrics = learner.train(train_key)
        return metrics, jaxrl.evaluate(env, learner.policy(state), eval_key).returns.mean()

    figure, panels = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    results = []
    for weight in WEIGHTS:
        metrics, score = jax.device_get(experiment(weight))
        torque = float(metrics["loss/effort"][-1])
        results.append({"weight": weight, "eval_return": float(score), "effort": torque})
        print(f"weight {weight:g}: greedy return {score:.0f}, mean squared torque {torque:.2f}")
        for axes, name in zip(panels, ("episode_return", "loss/effort"), strict=True):
            known = ~np.isnan(metrics[name])
            axes.plot(metrics["steps"][known], metrics[name][known], label=f"weight {weight:g}")
            axes.set(xlabel="steps", ylabel=name)
    panels[1].legend(frameon=False)

    args.out.mkdir(parents=True, exist_ok=True)
    summary = {"eval_return": results[0]["eval_return"], "by_weight": results}
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2))
    figure.savefig(args.out / "returns.png", dpi=150)


if __name__ == "__main__":
    main()
