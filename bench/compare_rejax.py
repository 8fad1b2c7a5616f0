"""Steps per second beside Rejax: the same work, one side at a time, interleaved.

Rejax needs an older gymnax, so it is installed in a virtual environment of its own, with the same
JAX as this one.
"""

import argparse
import json
import statistics
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import peers
from cases import CASES
from rich.console import Console
from rich.table import Table

HERE = Path(__file__).parent
REJAX = ["rejax==0.1.3", "gymnax==0.0.9", "six"]


def measure(case: str, pythons: dict[str, Path], repeats: int) -> dict[str, dict[str, Any]]:
    """Each side's medians."""
    commands = {side: [python, HERE / "worker.py", side, case] for side, python in pythons.items()}
    results = peers.take_turns(commands, repeats)
    for result in results.values():
        seconds = statistics.median(run["seconds"] for run in result["runs"])
        result["steps_per_second"] = CASES[case]["steps"] * CASES[case].get("seeds", 1) / seconds
        result["return"] = statistics.median(run["return"] for run in result["runs"])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--venv", type=Path, default=HERE.parent / ".venv-rejax")
    parser.add_argument("--out", type=Path, default=Path("runs/bench/rejax.json"))
    args = parser.parse_args()

    shared = [f"{name}=={version(name)}" for name in ("jax", "jaxlib", "flax", "optax")]
    pythons = {"jaxrl": Path(sys.executable), "rejax": peers.install(args.venv, REJAX + shared)}
    results = {case: measure(case, pythons, args.repeats) for case in CASES if args.only in case}
    table = Table("Work", "Steps/s", "Ratio", "Compile s", "Return", title="jaxrl / Rejax")
    for case, sides in results.items():
        ours, theirs = sides["jaxrl"], sides["rejax"]
        table.add_row(
            case,
            f"{ours['steps_per_second']:,.0f} / {theirs['steps_per_second']:,.0f}",
            f"{ours['steps_per_second'] / theirs['steps_per_second']:.2f}×",
            f"{ours['compile_seconds']:.1f} / {theirs['compile_seconds']:.1f}",
            f"{ours['return']:.0f} / {theirs['return']:.0f}",
        )
        table.caption = f"{ours['device']}, jax {ours['jax']}, medians of {args.repeats} seeds"
    Console(width=110).print(table)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
