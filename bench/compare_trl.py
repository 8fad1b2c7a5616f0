"""GRPO steps per second and peak memory beside TRL, on experiments/language_addition.py's task.

The sides take turns, each in a process of its own. TRL gets its own virtual environment.
"""

import argparse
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
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=4, help="of a reply; over 4, one group of 8")
    parser.add_argument("--remat", nargs="+", choices=["False", "True"], default=["False", "True"])
    parser.add_argument("--out", type=Path, default=Path("runs/bench/trl.json"))
    args = parser.parse_args()

    pythons = {"jaxrl": sys.executable, "trl": peers.hugging_face()}
    columns = "Rematerialising", "Steps/s", "Ratio", "Peak MiB", "First step, s", "Reward"
    table, results = Table(*columns, title="jaxrl / TRL"), {}
    for remat in args.remat:
        commands = {
            x: [python, HERE / "language_worker.py", x, remat, str(args.tokens)]
            for x, python in pythons.items()
        }
        results[f"remat={remat}"] = sides = peers.take_turns(commands, args.repeats)
        ours, theirs = (
            # Memory and the first step are those of a process's first run, which compiles.
            runs[0]
            | {x: statistics.median(run[x] for run in runs) for x in ("steps_per_second", "reward")}
            for runs in (sides["jaxrl"]["runs"], sides["trl"]["runs"])
        )
        table.add_row(
            remat,
            f"{ours['steps_per_second']:.3f} / {theirs['steps_per_second']:.3f}",
            f"{ours['steps_per_second'] / theirs['steps_per_second']:.2f}×",
            f"{ours['peak_mib']:,.0f} / {theirs['peak_mib']:,.0f}",
            f"{ours['first_step_seconds']:.1f} / {theirs['first_step_seconds']:.1f}",
            f"{ours['reward']:.2f} / {theirs['reward']:.2f}",
        )
    Console(width=110).print(table)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
