"""Sweep PPO's learning rate against CartPole's gravity, as one vmapped program on every device."""

import argparse
import os
from pathlib import Path

import jax

import jaxrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/sweep"))
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", os.cpu_count() or 1)  # a CPU is one device by default

    over = {"learning_rate": [1e-4, 3e-4, 1e-3, 3e-3], "env.gravity": [5.0, 20.0, 60.0]}
    budget = {"steps": 4_096, "seeds": 1} if args.quick else {"steps": 100_000, "seeds": 4}
    sweep = jaxrl.sweep("ppo", "CartPole-v1", over, out=args.out, **budget)

    for trial in sweep.summary["ranking"]:
        low, high = trial["interval"]
        print(f"{trial['iqm']:5.0f}  ({low:.0f} to {high:.0f})  {trial['settings']}")
    for kind in ("heatmap", "curves"):
        jaxrl.runs.plot(sweep.folder, kind=kind, out=args.out / f"{kind}.png")
    print(f"The summary and the plots are in {args.out}.")


if __name__ == "__main__":
    main()
