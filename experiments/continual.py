"""Compare the continual-learning methods on four cart-poles, where fine-tuning forgets.

The push is inverted in every second task, so a policy that refuses to change solves only half. The
readings arrive on shared inputs and again on each task's own, so one network could solve them all.
With `--tasks salina` they are SaLinA's seven cart-poles, where nothing tells one task from another.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from rich.console import Console
from rich.table import Table

import jaxrl
from jaxrl import continual

METHODS = {
    "scratch": continual.scratch(),
    "finetune": continual.finetune(),
    "keep": continual.keep(),
    "l2": continual.l2(10.0),
    "ewc": continual.ewc(10.0),
    "progressive": continual.progressive(),
    "packnet": continual.packnet(),
    "csp": continual.csp(),
}
PPO = {
    "num_envs": 32,
    "rollout_length": 32,
    "hidden": (32, 32),
    "gamma": 0.95,
    "learning_rate": 3e-3,
    "reward_scale": 0.1,
}


class Wired(jaxrl.Wrapper):
    """Shows the observation in some of several rows, and zeros in the others."""

    socket: jax.Array  # 1 for each of those rows

    @property
    def observation_space(self) -> jaxrl.spaces.Space:
        return jaxrl.spaces.Box(-np.inf, np.inf, (len(self.socket), 4))

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        state, obs = self.env.reset(key)
        return state, jnp.outer(self.socket, obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jaxrl.Step]:
        state, step = self.env.step(key, state, action)
        return state, step._replace(obs=jnp.outer(self.socket, step.obs))


def alternating(count: int) -> continual.Tasks:
    poles = continual.cartpoles()
    envs = [
        Wired(env.replace(force=env.force * (-1) ** n), np.append(1.0, np.eye(count)[n]))
        for n, env in enumerate(poles.envs[:count])
    ]
    return continual.Tasks(
        envs, [x + ", inverted" * (n % 2) for n, x in enumerate(poles.names[:count])]
    )


def train(
    tasks: continual.Tasks, method: continual.Method, steps: int, seeds: np.ndarray
) -> continual.Scores:
    course = continual.sequential(jaxrl.ppo, tasks, method, steps=steps, **PPO)
    one_seed = jax.jit(lambda seed: course.train(jax.random.key(seed))[1])
    return jax.tree.map(lambda *x: np.stack(x), *map(one_seed, seeds))


def plot(scores: dict[str, continual.Scores], path: Path) -> None:
    figure, axes = plt.subplots(2, len(scores) // 2, figsize=(11, 5.5), layout="constrained")
    for axis, (name, own) in zip(axes.flat, scores.items(), strict=True):
        ticks = range(len(own.untrained[0]))
        image = axis.imshow(own.matrix.mean(0), vmin=0, vmax=100)
        axis.set_title(name)
        axis.set_xticks(ticks, [n + 1 for n in ticks])
        axis.set_yticks(ticks, [n + 1 for n in ticks])
    figure.colorbar(image, ax=axes, label="return, mean of seeds")
    figure.supxlabel("scored on task")
    figure.supylabel("after training on task")
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/continual"))
    parser.add_argument("--steps", type=int, default=100_000, help="for each task")
    parser.add_argument("--tasks", choices=["alternating", "salina"], default="alternating")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    count, steps, seeds = (2, 2048, 1) if args.quick else (4, args.steps, args.seeds)

    tasks = continual.cartpoles(inverted=False) if args.tasks == "salina" else alternating(count)
    scores, summary = {}, {}
    for name in list(METHODS)[: 2 if args.quick else None]:
        scores[name] = train(tasks, METHODS[name], steps, np.arange(seeds))
        by_seed = scores[name].summary(scores["scratch"])
        summary[name] = {metric: float(x.mean()) for metric, x in by_seed.items()}
        summary[name]["by_seed"] = {metric: x.tolist() for metric, x in by_seed.items()}
        print(name, summary[name], flush=True)

    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2))
    plot(scores, args.out / "scores.png")
    table = Table("Method", *(x.replace("_", " ") for x in by_seed), title=f"Mean of {seeds} seeds")
    for name, row in summary.items():
        table.add_row(name, *(f"{row[metric]:.1f}" for metric in by_seed))
    Console().print(table)
    print(f"The plot is {args.out / 'scores.png'}.")


if __name__ == "__main__":
    main()
