"""PPO's steps per second on Gymnasium's CartPole-v1, beside Stable-Baselines3 at its defaults.

The sides take turns, each in a process of its own. Stable-Baselines3 gets its own virtual
environment. Both step the same Gymnasium on the CPU, and neither's setup or compiling is timed.
"""

import argparse
import importlib.metadata
import json
import statistics
import sys
from pathlib import Path

import peers
from rich.console import Console
from rich.table import Table

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=65_536)
    parser.add_argument("--envs", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/bench/sb3.json"))
    args = parser.parse_args()

    gymnasium = f"gymnasium=={importlib.metadata.version('gymnasium')}"
    pinned = ["torch==2.13.0", "stable-baselines3==2.9.2", gymnasium]
    pythons = {"jaxrl": sys.executable, "sb3": peers.install(HERE.parent / ".venv-sb3", pinned)}
    columns = "Envs", "Steps/s", "Ratio", "Return", "Warm-up, s"
    table, results = Table(*columns, title="jaxrl / Stable-Baselines3"), {}
    for envs in args.envs:
        commands = {
            side: [python, HERE / "simulator_worker.py", side, str(envs), str(args.steps)]
            for side, python in pythons.items()
        }
        results[f"envs={envs}"] = sides = peers.take_turns(commands, args.repeats)
        ours, theirs = (
            side | {x: statistics.median(run[x] for run in side["runs"]) for x in side["runs"][0]}
            for side in (sides["jaxrl"], sides["sb3"])
        )
        table.add_row(
            str(envs),
            f"{ours['steps_per_second']:,.0f} / {theirs['steps_per_second']:,.0f}",
            f"{ours['steps_per_second'] / theirs['steps_per_second']:.2f}×",
            f"{ours['return']:.0f} / {theirs['return']:.0f}",
            f"{ours['warmup_seconds']:.1f} / {theirs['warmup_seconds']:.1f}",
        )
    Console(width=110).print(table)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
